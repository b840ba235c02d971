//! What differs between operating systems. Each has one folder or file with the same functions.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

mod files;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod system;

use std::path::{Path, PathBuf};

use omp_acp_policy::jail::Grants;
use omp_acp_policy::loopback::LoopbackHost;
pub use system::{
    HIDDEN_BY_NAME, PendingConnect, adopt_orphans, first_process, inherited_listener, is_wsl, jail, listeners,
    marked_processes, new_children, notification, open_socket_table, own_executable, peer_account, process_ids,
    processes, refuse_ways_out, return_free_memory, spawn_confined, spawn_confined_piped, watch_socket_calls,
};

use self::system::real_path;
use crate::disk::Disk;

/// The type of the host allows only loopback.
pub fn listen(host: LoopbackHost, port: u16) -> std::io::Result<std::net::TcpListener> {
    std::net::TcpListener::bind(host.with_port(port))
}

/// The folders that a jail made now can read. A folder that is made later may be closed to it.
#[derive(Clone)]
pub struct Readable {
    /// Each with its inode, because a new folder at the same path is not readable.
    folders: Vec<(PathBuf, u64)>,
    /// Those that are granted one by one, because they lie beside a closed folder.
    files: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
}

impl Readable {
    pub fn now(grants: &Grants, disk: Disk) -> Self {
        let mut folders = Vec::new();
        let mut files = Vec::new();
        for path in system::readable(grants) {
            if let Some(inode) = disk.folder_inode(&path) {
                folders.push((path, inode));
            } else {
                files.push(path);
            }
        }
        Self {
            folders,
            files,
            hidden: grants.hidden.clone(),
        }
    }

    /// Whether this real path of a file or a folder can be read now.
    pub fn opens(&self, path: &Path, disk: Disk) -> bool {
        let with_inode = |folder: &Path| Some((folder.to_owned(), disk.folder_inode(folder)?));
        let inodes: Vec<_> = path.ancestors().filter_map(with_inode).collect();
        self.files.iter().any(|file| file == path) || self.covers(path, &inodes)
    }

    /// `inodes` are those of the directory and its parents as they are now.
    pub fn covers(&self, directory: &Path, inodes: &[(PathBuf, u64)]) -> bool {
        let hidden = self.hidden.iter().find(|hidden| directory.starts_with(hidden));
        self.folders.iter().any(|granted| {
            let (folder, _) = granted;
            // A grant above a hidden folder does not reach into it.
            let reaches = directory.starts_with(folder) && hidden.is_none_or(|hidden| folder.starts_with(hidden));
            reaches && inodes.contains(granted)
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
    // The table is not read in one instant, so it may hold a circle.
    while next < found.len() && found.len() <= table.len() {
        let parent = found[next].pid;
        found.extend(children(parent));
        next += 1;
    }
    found
}
