//! The files in `locks/`, by which our processes take turns.
//!
//! A lock with a fixed name, such as `records`, stays for good. A thread's lock is named by [`short_name`], and
//! goes with the thread. Only its holder removes it, and whoever takes it checks afterwards that it is still there.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::files::{is_short_name, remove};
use super::{Store, short_name};
use crate::disk::{Disk, about};

const FOLDER: &str = "locks";
/// The ending of the named pipe beside a thread's lock, which a runtime reads while it has the thread open.
const PIPE: &str = "open";

/// The right to run a turn on one thread, until it is dropped.
pub struct TurnLock(File);

impl Drop for TurnLock {
    fn drop(&mut self) {
        // Closing is not enough: a child that is just being started shares the descriptor for a moment.
        let _ = self.0.unlock();
    }
}

pub fn wait_for(store: &Store, name: &str, disk: Disk) -> io::Result<File> {
    let file = open(&path(store, name, disk)?)?;
    file.lock()?;
    Ok(file)
}

/// `None` while another has it.
pub fn try_thread(store: &Store, thread: &str, disk: Disk) -> io::Result<Option<TurnLock>> {
    try_lock(&path(store, &short_name(thread), disk)?)
}

/// The short names of the threads that have a file here.
pub fn thread_names(store: &Store, disk: Disk) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for path in disk.children(&store.path().join(FOLDER)) {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        if is_short_name(&name) {
            names.insert(name.into_owned());
        }
    }
    names
}

/// Removes the files of the thread with this short name, except those that are in use.
pub fn remove_thread(store: &Store, name: &str, disk: Disk) -> io::Result<()> {
    let path = path(store, name, disk)?;
    let Some(_lock) = try_lock(&path)? else {
        return Ok(());
    };
    // A runtime removes its own pipe, unless its process was killed.
    let pipe = path.with_extension(PIPE);
    if has_no_reader(&pipe) {
        remove(&pipe)?;
    }
    remove(&path)
}

fn path(store: &Store, name: &str, disk: Disk) -> io::Result<PathBuf> {
    Ok(store.folder(FOLDER, disk)?.join(name))
}

fn open(path: &Path) -> io::Result<File> {
    File::create(path).map_err(about(path))
}

fn try_lock(path: &Path) -> io::Result<Option<TurnLock>> {
    loop {
        let file = open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(about(path)(error)),
        }
        // The last holder may have removed the file after we opened it. A lock on that one keeps nobody out.
        if is_at(&file, path).map_err(about(path))? {
            return Ok(Some(TurnLock(file)));
        }
    }
}

fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    match path.metadata() {
        Ok(found) => Ok(found.ino() == file.metadata()?.ino()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

fn has_no_reader(pipe: &Path) -> bool {
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    matches!(rustix::fs::open(pipe, flags, Mode::empty()), Err(Errno::NXIO))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    #[test]
    fn a_lock_that_is_removed_all_the_time_never_has_two_holders() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::at(folder.path(), Disk::here()).unwrap();
        let is_held = AtomicBool::new(false);
        let contend = || {
            for _ in 0..5000 {
                if let Some(_lock) = try_thread(&store, "thread", Disk::here()).unwrap() {
                    assert!(!is_held.swap(true, SeqCst));
                    std::thread::yield_now();
                    is_held.store(false, SeqCst);
                }
                remove_thread(&store, &short_name("thread"), Disk::here()).unwrap();
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(contend);
            }
        });
    }
}
