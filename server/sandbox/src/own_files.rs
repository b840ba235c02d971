//! A sandbox's folder in the store: its home, its copy of the project, and its layer over each cache.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::folder::Folder;
use omp_acp_base::store::{create_private, short_name};

/// One sandbox at a time has it, because two overlays cannot share a layer.
#[derive(Clone)]
pub struct OwnFiles {
    pub path: PathBuf,
}

impl OwnFiles {
    /// Where the copy keeps what is at this absolute path.
    pub fn in_tree(&self, path: &Path) -> PathBuf {
        self.path.join("tree").join(path.strip_prefix("/").unwrap_or(path))
    }

    /// The copy of a root as it is stored, which is without what only shows through an overlay.
    pub fn tree(&self, root: &Path, disk: Disk) -> io::Result<Folder> {
        Folder::open(&self.in_tree(root), disk)
    }

    pub fn home(&self) -> PathBuf {
        self.path.join("home")
    }

    pub fn lent(&self) -> PathBuf {
        self.path.join("lent")
    }

    /// Where the sandbox keeps one kind of thing for the mount at a path.
    pub fn for_mount(&self, kind: &str, at: &Path) -> PathBuf {
        self.path.join(kind).join(short_name(at.as_os_str().as_encoded_bytes()))
    }

    pub fn create(&self, disk: Disk) -> io::Result<()> {
        create_private(&self.home(), disk)?;
        create_private(&self.lent(), disk)
    }

    /// No sandbox may be using it any more.
    pub fn delete(&self, disk: Disk) {
        if let Err(error) = remove_tree(&self.path, disk) {
            tracing::warn!(%error, "cannot delete {}", self.path.display());
        }
    }
}

/// No link is followed. It is no error if the folder is gone already.
pub fn remove_tree(top: &Path, disk: Disk) -> io::Result<()> {
    if !disk.exists(top) {
        return Ok(());
    }
    // An overlay and Go both leave folders that may not be changed.
    let mut unopened = vec![top.to_owned()];
    while let Some(folder) = unopened.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                unopened.push(entry.path());
            }
        }
    }
    fs::remove_dir_all(top)
}
