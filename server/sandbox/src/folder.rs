//! A sandbox's folder in the store: its home, its temporary files, and its layer over each cache.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::fs::{
    Permissions, {self},
};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, about};
use omp_acp_base::store::{Store, create_private};

/// One sandbox has it, because two overlays cannot share a layer.
pub struct Folder {
    pub path: PathBuf,
}

impl Folder {
    /// It is never under `sandboxes/`, which may hold commits that an earlier release did not carry out.
    pub fn new(store: &Store, disk: Disk) -> io::Result<Self> {
        let name = format!("sandbox-{}", uuid::Uuid::now_v7());
        let path = store.path().join("tmp").join(name);
        create_private(&path, disk)?;
        Ok(Self { path })
    }

    /// No sandbox may be using it any more.
    pub fn delete(self, disk: Disk) {
        if let Err(error) = remove_all(&self.path, disk) {
            tracing::warn!(%error, "cannot delete a sandbox's folder");
        }
    }
}

/// Removes whatever is there, and follows no link. An overlay and Go both leave folders that may not be changed.
pub fn remove_all(path: &Path, disk: Disk) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Ok(found) if !found.is_dir() => return fs::remove_file(path).map_err(about(path)),
        _ => {}
    }
    let mut unopened = vec![path.to_owned()];
    while let Some(folder) = unopened.pop() {
        let _ = open_up(&folder, disk);
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                unopened.push(entry.path());
            }
        }
    }
    fs::remove_dir_all(path).map_err(about(path))
}

pub fn open_up(folder: &Path, _: Disk) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o700)).map_err(about(folder))
}
