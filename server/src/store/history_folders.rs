//! Folders of threads that only the agent knew of, in `history-folders.json`.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_policy::limits;
use serde::{Deserialize, Serialize};

use super::versioned::{self, Unusable};
use super::{Store, write_whole};
use crate::disk::{Disk, about};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// The oldest is first.
    #[serde(default)]
    folders: Vec<Noted>,
}

#[derive(Serialize, Deserialize, PartialEq)]
struct Noted {
    /// The default folder of whoever noted it, which keeps the threads of two profiles apart.
    default: PathBuf,
    folder: PathBuf,
}

impl Store {
    /// The folders that have been used in the place of `default`.
    pub fn history_folders(&self, default: &Path, disk: Disk) -> Vec<PathBuf> {
        let noted = self.noted_folders(disk).unwrap_or_else(|error| {
            tracing::warn!(%error, "threads outside the usual folders are not listed");
            Vec::new()
        });
        noted
            .into_iter()
            .filter(|noted| noted.default == default)
            .map(|noted| noted.folder)
            .collect()
    }

    pub fn add_history_folder(&self, default: &Path, folder: &Path, disk: Disk) -> io::Result<()> {
        let _lock = self.lock("history-folders", disk)?;
        let mut folders = self.noted_folders(disk)?;
        let new = Noted {
            default: default.to_owned(),
            folder: folder.to_owned(),
        };
        folders.retain(|noted| *noted != new);
        if folders.len() >= limits::HISTORY_FOLDERS {
            // Make room: forget a folder that no longer exists, or else the oldest.
            let gone = folders.iter().position(|noted| !disk.exists(&noted.folder));
            folders.remove(gone.unwrap_or(0));
        }
        folders.push(new);
        let stored = Stored {
            version: VERSION,
            folders,
        };
        write_whole(&self.history_folders_path(), &serde_json::to_vec_pretty(&stored)?, disk)
    }

    fn history_folders_path(&self) -> PathBuf {
        self.path().join("history-folders.json")
    }

    fn noted_folders(&self, disk: Disk) -> io::Result<Vec<Noted>> {
        let path = self.history_folders_path();
        match versioned::read::<Stored>(&path, VERSION, disk) {
            Ok(Some(stored)) => Ok(stored.folders),
            Ok(None) => Ok(Vec::new()),
            Err(Unusable::Damaged(error)) => {
                // The agent names each folder again at its next start there.
                tracing::warn!(%error, ?path, "a damaged list of history folders counts as empty");
                Ok(Vec::new())
            }
            Err(cause) => Err(about(&path)(io::Error::other(cause))),
        }
    }
}
