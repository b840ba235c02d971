//! What the daemon and a sandbox's first process say to each other.

use std::os::fd::RawFd;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Program;

/// The first message. The network's channel comes with it.
#[derive(Serialize, Deserialize)]
pub struct Setup;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// A descriptor comes with it for each of `numbers`.
    Start {
        id: u64,
        program: Program,
        numbers: Vec<RawFd>,
    },
    /// It has no answer.
    Signal {
        id: u64,
        signal: i32,
    },
    /// The answer comes with a descriptor of this folder.
    Open(PathBuf),
    Probe(Probe),
}

/// What the proof has the sandbox try. The daemon looks for the effects itself.
#[derive(Serialize, Deserialize)]
pub struct Probe {
    /// What can be read of it goes into each file that can be written.
    pub hidden: PathBuf,
    pub written: Vec<PathBuf>,
    pub port: u16,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The answer to the setup or a request.
    Done,
    Failed(String),
    Reaped {
        exits: Vec<Exit>,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Exit {
    pub id: u64,
    pub code: i32,
}
