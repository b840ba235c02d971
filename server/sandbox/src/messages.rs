//! What the daemon and a sandbox's first process say to each other.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::PathBuf;

use omp_acp_base::disk::FileId;
use serde::{Deserialize, Serialize};

use super::Program;

/// The first message. The network's channel comes with it.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    /// The mounts that another sandbox could have led astray while they were made, and what each must show.
    pub expected: Vec<(OsString, FileId)>,
}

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
    /// The answer to the setup, a start or a probe.
    Done,
    Failed {
        is_missing: bool,
        cause: String,
    },
    Reaped {
        exits: Vec<Exit>,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Exit {
    pub id: u64,
    pub code: i32,
}
