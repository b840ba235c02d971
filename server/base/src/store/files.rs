//! How a file of our own is named, written and removed.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use omp_acp_policy::limits;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::disk::{Disk, about};

/// How much of a hash a short name holds.
const NAME_BYTES: usize = 16;

/// A file name for any text, such as an id that an agent chose.
pub fn short_name(text: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(text)[..NAME_BYTES])
}

pub fn is_short_name(name: &str) -> bool {
    hex::decode(name).is_ok_and(|bytes| bytes.len() == NAME_BYTES)
}

/// Makes a folder and its parents, for this account alone.
pub fn create_private(directory: &Path, _: Disk) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)
        .map_err(about(directory))
}

/// Replaces a file in one step, so that a reader or a crash never sees half of it. Its mode is 0600.
pub fn write_whole(path: &Path, content: &[u8], disk: Disk) -> io::Result<()> {
    create_private(&path.with_file_name(""), disk)?;
    let file = write_beside(path, content).map_err(about(path))?;
    file.persist(path).map_err(|failure| about(path)(failure.error))?;
    Ok(())
}

/// Writes a file in one step, and leaves one that is there already as it is.
pub fn write_once(path: &Path, content: &[u8], _: Disk) -> io::Result<()> {
    let file = write_beside(path, content)?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

/// Stores a result that could be worked out again, and removes the oldest ones in its folder.
pub fn remember(path: &Path, json: &[u8], disk: Disk) -> io::Result<()> {
    write_whole(path, json, disk)?;
    let mut entries: Vec<_> = fs::read_dir(path.with_file_name(""))?.flatten().collect();
    entries.sort_by_cached_key(|entry| entry.metadata().and_then(|file| file.modified()).ok());
    for old in entries.iter().rev().skip(limits::PROOFS) {
        if fs::remove_file(old.path()).is_err() {
            // A trial that was killed leaves a folder.
            fs::remove_dir_all(old.path())?;
        }
    }
    Ok(())
}

/// It is no error if the file is gone already.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.map_err(about(path)),
    }
}

/// A temporary file in the same folder, from where it can be renamed to `path`.
fn write_beside(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(path.with_file_name(""))?;
    file.write_all(content)?;
    Ok(file)
}
