//! The daemon's own files, in the platform's state directory.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

mod backup;
mod choice;
mod history_folders;
mod project_rules;
mod record;
pub mod trust;

pub use self::backup::{Backup, FileChange, Version};
pub use self::choice::Choice;
pub use self::record::{Directories, Record, short_name};
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use omp_acp_policy::limits;
use omp_acp_policy::proof::Secret;
use omp_acp_shim::state;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::disk::{Disk, about};

#[derive(Clone)]
pub struct Store(PathBuf);

impl Store {
    pub fn open(disk: Disk) -> io::Result<Self> {
        Self::at(&state::directory()?, disk)
    }

    pub fn at(directory: &Path, disk: Disk) -> io::Result<Self> {
        create_private(directory, disk)
            .and_then(|()| directory.canonicalize())
            .map(Self)
            .map_err(|error| {
                io::Error::other(format!(
                    "cannot use the state directory {}: {error}",
                    directory.display()
                ))
            })
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn folder(&self, name: &str, disk: Disk) -> io::Result<PathBuf> {
        let folder = self.0.join(name);
        create_private(&folder, disk).map(|()| folder)
    }

    pub fn temporary(&self, parent: &str, disk: Disk) -> io::Result<tempfile::TempDir> {
        tempfile::tempdir_in(self.folder(parent, disk)?)
    }

    /// Waits for any other holder, also in another process. It is held until the file is dropped.
    pub fn lock(&self, name: &str, disk: Disk) -> io::Result<File> {
        let file = self.lock_file(name, disk)?;
        file.lock().map(|()| file)
    }

    /// Writes embedded files to a folder that is named by their content, so that two releases can run side by side.
    pub fn install(&self, files: &[(&str, &str)], disk: Disk) -> io::Result<PathBuf> {
        let digest = files
            .iter()
            .fold(Sha256::new(), |digest, (_, source)| digest.chain_update(source))
            .finalize();
        let folder = self.0.join("guard").join(hex::encode(&digest[..8]));
        for (name, source) in files {
            let path = folder.join(name);
            if std::fs::read_to_string(&path).ok().as_deref() != Some(source) {
                write_whole(&path, source.as_bytes(), disk)?;
            }
        }
        Ok(folder)
    }

    pub fn secret_path(&self) -> PathBuf {
        state::secret_path(&self.0)
    }

    /// Reads the secret, making it first if there is none. Two daemons that race get the same one.
    pub fn secret(&self, _: Disk) -> io::Result<Secret> {
        let path = self.secret_path();
        if !path.exists() {
            let file = staged(&path, state::secret_text(&Secret(state::random()?)).as_bytes())?;
            file.as_file().sync_all()?;
            if let Err(lost) = file.persist_noclobber(&path)
                && lost.error.kind() != io::ErrorKind::AlreadyExists
            {
                return Err(lost.error);
            }
        }
        state::read_secret(&path)
            .map_err(|error| io::Error::other(format!("cannot use the secret file {}: {error}", path.display())))
    }
}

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
    staged(path, content)
        .and_then(|file| file.persist(path).map(drop).map_err(|lost| lost.error))
        .map_err(about(path))
}

/// Writes a result that can be found again, and drops the oldest of its folder.
pub fn remember(path: &Path, json: &[u8], disk: Disk) -> io::Result<()> {
    write_whole(path, json, disk)?;
    let mut entries: Vec<_> = std::fs::read_dir(path.with_file_name(""))?.flatten().collect();
    entries.sort_by_cached_key(|entry| entry.metadata().and_then(|file| file.modified()).ok());
    for old in entries.iter().rev().skip(limits::PROOFS) {
        // A folder is a trial that was killed.
        std::fs::remove_file(old.path()).or_else(|_| std::fs::remove_dir_all(old.path()))?;
    }
    Ok(())
}

fn staged(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(path.with_file_name(""))?;
    file.write_all(content)?;
    Ok(file)
}
