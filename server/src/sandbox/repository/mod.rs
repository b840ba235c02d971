//! A git directory of the sandbox's own, and the data that passes between it and the user's.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_policy::environment::Environment;

use super::mount::Mount;
use crate::disk::Disk;

pub struct Repository;

impl Repository {
    /// The repositories that these directories are in, each once. Their copies are kept under `folder`.
    pub fn find_all(
        directories: &[PathBuf],
        folder: &Path,
        environment: &Environment,
        disk: Disk,
    ) -> io::Result<Vec<Self>> {
        Ok(Vec::new())
    }

    /// The top of the work tree that `directory` is in. A sandbox may read it. It starts no program.
    pub fn top_of(directory: &Path, home: &Path, disk: Disk) -> Option<PathBuf> {
        None
    }

    /// They go over the thread's directories.
    pub fn mounts(&self) -> Vec<Mount> {
        Vec::new()
    }

    /// The files and folders that the user's git runs or obeys under other names, whether or not they exist.
    pub fn obeyed_paths(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The user's git directories, which the sandbox cannot see.
    pub fn covered_paths(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Gives each side what the other has changed. Returns what the user and the model are to be told.
    pub fn exchange(&mut self, disk: Disk) -> Vec<String> {
        Vec::new()
    }
}
