//! The real file system. One OS thread serves every editor and must not block, so files are used from other threads.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::any::Any;
use std::fs::File;
use std::io::{Read, Write};
use std::marker::PhantomData;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use omp_acp_policy::confinement::Files;
use omp_acp_policy::limits;
use rustix::fs::OFlags;

pub use crate::stamp::{FileId, FileTime, Stamp};

/// The permission to make calls that block. It cannot be sent to another thread, so it never gets out of [`blocking`].
#[derive(Clone, Copy)]
pub struct Disk(PhantomData<*const ()>);

pub async fn blocking<T: Send + 'static>(work: impl FnOnce(Disk) -> T + Send + 'static) -> T {
    let result = blocking_boxed(Box::new(|disk| Box::new(work(disk)))).await;
    *result.downcast().expect("it is what the work has returned")
}

/// Not generic, so that the machinery of a task is compiled once and not for every caller.
async fn blocking_boxed(work: Box<dyn FnOnce(Disk) -> Box<dyn Any + Send> + Send>) -> Box<dyn Any + Send> {
    match tokio::task::spawn_blocking(|| work(Disk(PhantomData))).await {
        Ok(result) => result,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}

#[expect(
    clippy::unused_self,
    reason = "`self` holds nothing: it shows that the caller may block"
)]
impl Disk {
    /// For a command that serves no editor.
    pub fn here() -> Self {
        Self(PhantomData)
    }

    /// `None` unless it is a plain file.
    pub fn stamp(self, path: &Path) -> Option<Stamp> {
        let found = path.metadata().ok()?;
        if !found.is_file() {
            return None;
        }
        Some(Stamp::from(&found))
    }

    /// `None` unless it is a folder.
    pub fn folder_inode(self, path: &Path) -> Option<u64> {
        let found = path.metadata().ok()?;
        if !found.is_dir() {
            return None;
        }
        Some(found.ino())
    }

    /// `None` unless it is a plain file, and no link to one.
    pub fn plain_size(self, path: &Path) -> Option<u64> {
        let file = path.symlink_metadata().ok()?;
        file.is_file().then_some(file.len())
    }

    /// The path with no link among its folders. Its last name stays, though it may be a link.
    pub fn resolve_folders(self, path: &Path) -> PathBuf {
        match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) => self.resolve(folder).join(name),
            _ => path.to_owned(),
        }
    }

    pub fn exists(self, path: &Path) -> bool {
        path.exists()
    }

    /// A folder that we may not list.
    pub fn is_closed(self, folder: &Path) -> bool {
        fs::read_dir(folder).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    }

    /// Nothing where the folder cannot be listed.
    pub fn children(self, folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = fs::read_dir(folder).into_iter().flatten();
        let readable = entries.filter_map(Result::ok);
        readable.map(|entry| entry.path())
    }

    pub fn read(self, path: &Path) -> io::Result<Vec<u8>> {
        let file = open_plain(path, File::options().read(true))?;
        read_at_most(&file, limits::TEXT_FILE_BYTES)
    }

    /// In place, so that a user's file keeps its mode and its links.
    pub fn write(self, path: &Path, content: &[u8]) -> io::Result<()> {
        fs::create_dir_all(path.with_file_name(""))?;
        let mut file = open_plain(path, File::options().write(true).create(true).truncate(true))?;
        file.write_all(content)
    }
}

/// The size that a file states can be false, so the limit is on what is read.
pub(crate) fn read_at_most(file: &File, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("it is larger than {limit} bytes")));
    }
    Ok(bytes)
}

/// Opening or reading a pipe or a device might never end.
fn open_plain(path: &Path, options: &mut fs::OpenOptions) -> io::Result<File> {
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a plain file"));
    }
    options.custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(path)
}

/// For `map_err`: names the file that an error is about.
pub fn about(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
