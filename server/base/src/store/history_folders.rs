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
struct StoredFolders {
    version: u32,
    /// The oldest is first.
    #[serde(default)]
    folders: Vec<NotedFolder>,
}

#[derive(Serialize, Deserialize, PartialEq)]
struct NotedFolder {
    /// The default folder of whoever noted it, which keeps the threads of two profiles apart.
    default: PathBuf,
    folder: PathBuf,
}

/// The folders that have been used in the place of `default`.
pub fn list(store: &Store, default: &Path, disk: Disk) -> Vec<PathBuf> {
    let noted = noted_folders(store, disk).unwrap_or_else(|error| {
        tracing::warn!(%error, "threads outside the usual folders are not listed");
        Vec::new()
    });
    noted
        .into_iter()
        .filter(|noted| noted.default == default)
        .map(|noted| noted.folder)
        .collect()
}

pub fn add(store: &Store, default: &Path, folder: &Path, disk: Disk) -> io::Result<()> {
    let _lock = store.lock("history-folders", disk)?;
    let mut folders = noted_folders(store, disk)?;
    let new = NotedFolder {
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
    let stored = StoredFolders {
        version: VERSION,
        folders,
    };
    write_whole(&file_path(store), &serde_json::to_vec_pretty(&stored)?, disk)
}

fn file_path(store: &Store) -> PathBuf {
    store.path().join("history-folders.json")
}

fn noted_folders(store: &Store, disk: Disk) -> io::Result<Vec<NotedFolder>> {
    let path = file_path(store);
    match versioned::read::<StoredFolders>(&path, VERSION, disk) {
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
