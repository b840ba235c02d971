//! A thread's folder in the store: its home, its temporary files, and its layer over each cache.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use omp_acp_policy::limits;

use crate::disk::{Disk, about};
use crate::store::{Store, TurnLock, short_name, write_whole};

const PARENT: &str = "sandboxes";
/// It is written at each use, so its age says how long the folder has lain unused.
const VERSION_FILE: &str = "version";
const VERSION: &[u8] = b"1\n";
const LONGEST_NAME: usize = 64;

/// One sandbox at a time has it, because two overlays cannot share a layer.
pub struct Folder {
    pub path: PathBuf,
    is_throwaway: bool,
    _lock: TurnLock,
}

impl Folder {
    /// A throwaway one if the thread's is in use, or is a later release's.
    pub fn of_thread(store: &Store, thread: &str, disk: Disk) -> io::Result<Self> {
        match Self::take(store, &name_of(thread), disk)? {
            Some(folder) if !folder.has_other_version(disk) => {
                folder.mark_used(disk)?;
                Ok(folder)
            }
            _ => Self::throwaway(store, disk),
        }
    }

    pub fn throwaway(store: &Store, disk: Disk) -> io::Result<Self> {
        let name = format!("throwaway-{}", uuid::Uuid::now_v7());
        let mut folder = Self::take(store, &name, disk)?.ok_or(io::ErrorKind::ResourceBusy)?;
        folder.is_throwaway = true;
        folder.mark_used(disk)?;
        Ok(folder)
    }

    fn take(store: &Store, name: &str, disk: Disk) -> io::Result<Option<Self>> {
        let Some(lock) = store.try_lock_turn(&format!("{PARENT}/{name}"), disk)? else {
            return Ok(None);
        };
        Ok(Some(Self {
            path: store.path().join(PARENT).join(name),
            is_throwaway: false,
            _lock: lock,
        }))
    }

    fn has_other_version(&self, disk: Disk) -> bool {
        let version = disk.read(&self.path.join(VERSION_FILE));
        version.is_ok_and(|version| version != VERSION)
    }

    fn mark_used(&self, disk: Disk) -> io::Result<()> {
        write_whole(&self.path.join(VERSION_FILE), VERSION, disk)
    }

    /// No sandbox may be using it any more.
    pub fn release(self, disk: Disk) {
        if self.is_throwaway {
            self.delete(disk);
        } else {
            let _ = self.mark_used(disk);
        }
    }

    fn delete(self, disk: Disk) {
        if let Err(error) = remove_all(&self.path, disk) {
            tracing::warn!(%error, "cannot delete a sandbox's folder");
        }
    }
}

/// A thread's id, if that is fit for the name of a folder.
pub fn name_of(thread: &str) -> String {
    let is_plain = thread.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if is_plain && (1..=LONGEST_NAME).contains(&thread.len()) {
        thread.to_owned()
    } else {
        short_name(thread)
    }
}

/// One that is in use stays.
pub fn remove(store: &Store, name: &str, disk: Disk) {
    if disk.exists(&store.path().join(PARENT).join(name))
        && let Ok(Some(folder)) = Folder::take(store, name, disk)
    {
        folder.delete(disk);
    }
}

pub fn prune(store: &Store, disk: Disk) {
    for path in disk.children(&store.path().join(PARENT)) {
        let marked = path.join(VERSION_FILE).metadata().or_else(|_| path.metadata());
        let age = marked.and_then(|file| file.modified()).map(|time| time.elapsed());
        if matches!(age, Ok(Ok(age)) if age > limits::UNUSED_SANDBOX) {
            remove(store, &path.file_name().unwrap_or_default().to_string_lossy(), disk);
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
