//! The daemon's own files, in the platform's state directory.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

mod choice;
mod files;
pub mod history_folders;
mod locks;
pub mod project_rules;
mod record;
pub mod trust;
pub mod versioned;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use omp_acp_policy::proof::Secret;
use omp_acp_shim::state;
use sha2::{Digest, Sha256};

pub use self::choice::Choice;
pub use self::files::{create_private, remember, remove, short_name, write_whole};
pub use self::locks::TurnLock;
pub use self::record::{Directories, Record, Spent, Unseen};
use crate::disk::Disk;

#[derive(Clone)]
pub struct Store(PathBuf);

impl Store {
    pub fn open(disk: Disk) -> io::Result<Self> {
        Self::at(&state::directory()?, disk)
    }

    pub fn at(directory: &Path, disk: Disk) -> io::Result<Self> {
        let real = create_private(directory, disk).and_then(|()| directory.canonicalize());
        match real {
            Ok(real) => Ok(Self(real)),
            Err(error) => Err(io::Error::other(format!(
                "cannot use the state directory {}: {error}",
                directory.display()
            ))),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn folder(&self, name: &str, disk: Disk) -> io::Result<PathBuf> {
        let folder = self.0.join(name);
        create_private(&folder, disk)?;
        Ok(folder)
    }

    pub fn temporary(&self, parent: &str, disk: Disk) -> io::Result<tempfile::TempDir> {
        tempfile::tempdir_in(self.folder(parent, disk)?)
    }

    /// Waits for any other holder, also in another process. It is held until the file is dropped.
    pub fn lock(&self, name: &str, disk: Disk) -> io::Result<File> {
        locks::wait_for(self, name, disk)
    }

    /// The right to run a turn on the thread. `None` while another process has it.
    pub fn try_lock_turn(&self, thread: &str, disk: Disk) -> io::Result<Option<TurnLock>> {
        locks::try_thread(self, thread, disk)
    }

    /// Writes embedded files to a folder that is named by their content, so that two releases can run side by side.
    pub fn install(&self, files: &[(&str, &str)], disk: Disk) -> io::Result<PathBuf> {
        let mut hasher = Sha256::new();
        for (_, source) in files {
            hasher.update(source);
        }
        let digest = hasher.finalize();
        let folder = self.0.join("guard").join(hex::encode(&digest[..8]));
        for (name, source) in files {
            let path = folder.join(name);
            let is_intact = std::fs::read_to_string(&path).is_ok_and(|found| found == *source);
            if !is_intact {
                write_whole(&path, source.as_bytes(), disk)?;
            }
        }
        Ok(folder)
    }

    pub fn secret_path(&self) -> PathBuf {
        state::secret_path(&self.0)
    }

    /// Reads the secret, making it first if there is none. Two daemons that race get the same one.
    pub fn secret(&self, disk: Disk) -> io::Result<Secret> {
        let path = self.secret_path();
        if !path.exists() {
            let secret = Secret(state::random()?);
            files::write_once(&path, state::secret_text(&secret).as_bytes(), disk)?;
        }
        state::read_secret(&path)
            .map_err(|error| io::Error::other(format!("cannot use the secret file {}: {error}", path.display())))
    }
}
