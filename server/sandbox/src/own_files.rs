//! A sandbox's folder in the store: its home, its temporary files, and its layer over each cache.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use omp_acp_base::disk::Disk;
use omp_acp_base::store::{Store, create_private};

/// One sandbox has it, because two overlays cannot share a layer.
pub struct OwnFiles {
    pub path: PathBuf,
}

impl OwnFiles {
    /// It is never under `sandboxes/`, which may hold commits that an earlier release did not carry out.
    pub fn new(store: &Store, disk: Disk) -> io::Result<Self> {
        let name = format!("sandbox-{}", uuid::Uuid::now_v7());
        let path = store.path().join("tmp").join(name);
        create_private(&path, disk)?;
        Ok(Self { path })
    }

    /// No sandbox may be using it any more. No link is followed.
    pub fn delete(self, _: Disk) {
        // An overlay and Go both leave folders that may not be changed.
        let mut unopened = vec![self.path.clone()];
        while let Some(folder) = unopened.pop() {
            let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    unopened.push(entry.path());
                }
            }
        }
        if let Err(error) = fs::remove_dir_all(&self.path) {
            tracing::warn!(%error, "cannot delete {}", self.path.display());
        }
    }
}
