//! What differs between operating systems. Each has one folder or file with the same functions.

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod system;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub use system::{
    adopt_orphans, depends_on_process, own_executable, peer_account, processes, return_free_memory, sandbox,
    spawn_confined,
};

/// The folders that a sandbox made now can read. It may not extend to one that is made later.
pub struct Readable(Vec<(PathBuf, u64)>);

impl Readable {
    pub fn now(hidden: Option<&Path>) -> Self {
        let folders = hidden.map_or_else(|| vec!["/".into()], system::readable_beside);
        Self(folders.into_iter().filter_map(|path| inode(&path).map(|inode| (path, inode))).collect())
    }

    pub fn covers(&self, directory: &Path) -> bool {
        self.0.iter().any(|(folder, then)| directory.starts_with(folder) && inode(folder) == Some(*then))
    }
}

fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|metadata| metadata.ino())
}

#[derive(Clone, Copy)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub resident_bytes: u64,
}

/// Everything below `root`, parents before their children.
pub fn descendants(table: &[Process], root: u32) -> Vec<Process> {
    let children = |parent: u32| table.iter().filter(move |process| process.parent == parent).copied();
    let mut found: Vec<Process> = children(root).collect();
    let mut next = 0;
    while let Some(process) = found.get(next).copied().filter(|_| found.len() <= table.len()) {
        found.extend(children(process.pid));
        next += 1;
    }
    found
}
