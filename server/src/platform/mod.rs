//! What differs between operating systems. Each has one folder or file with the same functions.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

mod files;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod system;

use std::path::{Path, PathBuf};

use omp_acp_policy::sandbox::Grants;

use crate::disk::Disk;

pub use system::{
    HIDDEN_BY_NAME, adopt_orphans, inherited_listener, marked_processes, notification, only_read, own_executable,
    peer_account, processes, real_path, return_free_memory, sandbox, spawn_confined,
};

/// The folders that a sandbox made now can read. It may not extend to one that is made later.
pub struct Readable {
    folders: Vec<(PathBuf, u64)>,
    hidden: Vec<PathBuf>,
}

impl Readable {
    pub fn now(grants: &Grants, disk: Disk) -> Self {
        let folders = system::readable(grants);
        Self {
            folders: folders
                .into_iter()
                .filter_map(|path| disk.folder_inode(&path).map(|inode| (path, inode)))
                .collect(),
            hidden: grants.hidden.clone(),
        }
    }

    /// `inodes` are those of the directory and its parents as they are now.
    pub fn covers(&self, directory: &Path, inodes: &[(PathBuf, u64)]) -> bool {
        let hidden = self.hidden.iter().find(|hidden| directory.starts_with(hidden));
        self.folders.iter().any(|then @ (folder, _)| {
            directory.starts_with(folder)
                && hidden.is_none_or(|hidden| folder.starts_with(hidden))
                && inodes.contains(then)
        })
    }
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
