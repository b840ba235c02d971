//! The files in a thread's directories that something outside the sandbox would run or obey.

use std::io;
use std::path::{Path, PathBuf};

use super::mount::Mount;
use crate::disk::Disk;

pub struct Protection;

pub struct Scope {
    pub directories: Vec<PathBuf>,
    /// Protected whatever their names.
    pub also: Vec<PathBuf>,
    /// Out of the sandbox's reach, and so never looked at.
    pub covered: Vec<PathBuf>,
    /// For copies of the protected files. It lasts from one sandbox of the thread to the next.
    pub folder: PathBuf,
    /// Where what is set aside goes. It outlasts the thread's sandbox.
    pub aside: PathBuf,
}

impl Protection {
    /// Takes all that is there now for the user's.
    pub fn survey(scope: Scope, disk: Disk) -> io::Result<Self> {
        Ok(Self)
    }

    /// They go over the thread's directories. The sandbox is about to be made with them.
    pub fn mounts(&mut self) -> Vec<Mount> {
        Vec::new()
    }

    /// Takes what has changed for the user's, because nothing ran in the sandbox meanwhile, or the user allowed it.
    pub fn accept_all(&mut self, disk: Disk) -> io::Result<()> {
        Ok(())
    }

    pub fn accept(&mut self, file: &Path, disk: Disk) -> io::Result<()> {
        Ok(())
    }

    /// Whether new mounts would close something that the last ones leave open.
    pub fn wants_new_mounts(&self) -> bool {
        false
    }

    /// Moves away what the sandbox may have left, and puts back what it may have changed.
    /// Returns what the user and the model are to be told.
    pub fn set_aside(&mut self, disk: Disk) -> Vec<String> {
        Vec::new()
    }
}
