//! One thread's sandbox.

use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::path::PathBuf;
use std::sync::Arc;

use super::Program;
use super::network::Network;

pub struct CommandSandbox;

/// Where a call does its work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Inside,
    /// The user has let it out, so what it changes counts as the user's.
    Outside,
}

/// The time of one tool call. Dropping it ends it too.
pub struct Call;

/// A program in the sandbox. Dropping it before its exit kills its process group.
pub struct Running;

impl CommandSandbox {
    /// Brings in what the user has changed meanwhile, such as a commit.
    pub async fn begin(self: &Arc<Self>, side: Side) -> io::Result<Call> {
        todo!()
    }

    /// Starts a program in a session of its own. Each descriptor becomes the one with that number.
    pub async fn start(self: &Arc<Self>, program: Program, descriptors: Vec<(RawFd, OwnedFd)>) -> io::Result<Running> {
        todo!()
    }

    /// Runs `write`, a change of this file that the user or the mode has allowed, so that it is not set aside.
    pub async fn allowing(
        &self,
        file: PathBuf,
        write: impl FnOnce(crate::disk::Disk) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        todo!()
    }

    /// It is the same for as long as the sandbox is held.
    pub fn network(&self) -> &Arc<Network> {
        todo!()
    }
}

impl Call {
    /// Carries commits back, and sets aside what may not stay. Returns what the model is to be told.
    pub async fn end(self) -> Vec<String> {
        todo!()
    }
}

impl Running {
    /// To its process group.
    pub async fn signal(&self, signal: i32) {
        todo!()
    }

    /// Its exit code, or 128 and its signal. What it has started lives on. It is safe to cancel.
    pub async fn wait(&self) -> io::Result<i32> {
        todo!()
    }
}
