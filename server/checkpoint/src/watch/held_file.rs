//! Files that their process removes when it is done with them. One that nobody has locked was left by a kill.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, about};
use omp_acp_base::store::{Store, create_private};
use tempfile::NamedTempFile;

/// Its name has the version of all that is in it.
const FOLDER: &str = "watching/1";

pub fn folder(store: &Store) -> PathBuf {
    store.path().join(FOLDER)
}

pub fn create(store: &Store, ending: &str, disk: Disk) -> io::Result<NamedTempFile> {
    let folder = folder(store);
    create_private(&folder, disk)?;
    loop {
        let mut builder = tempfile::Builder::new();
        let file = builder.prefix("").rand_bytes(16).suffix(ending).tempfile_in(&folder);
        let file = file.map_err(about(&folder))?;
        file.as_file().lock()?;
        // Another process may have taken it for abandoned before it was locked.
        if file.as_file().metadata()?.nlink() > 0 {
            return Ok(file);
        }
    }
}

/// `None` if its process lives. Otherwise it is ours now, and is removed when it is dropped.
pub fn take_over(path: &Path, _: Disk) -> Option<NamedTempFile> {
    let file = File::options().read(true).write(true).open(path).ok()?;
    file.try_lock().ok()?;
    // Its process may have removed it after we opened it.
    if file.metadata().ok()?.nlink() == 0 {
        return None;
    }
    let path = tempfile::TempPath::try_from_path(path).ok()?;
    Some(NamedTempFile::from_parts(file, path))
}
