//! The folders that the user trusts, in `trust.json`.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::Files;
use omp_acp_policy::trust::{self, Folders, Trust};
use serde::{Deserialize, Serialize};

use super::{Store, versioned, write_whole};
use crate::disk::{Disk, about};
use crate::repository;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct StoredTrust {
    version: u32,
    #[serde(flatten)]
    folders: Folders,
}

fn file_path(store: &Store) -> PathBuf {
    store.path().join("trust.json")
}

pub fn folders(store: &Store, disk: Disk) -> io::Result<Folders> {
    let path = file_path(store);
    match versioned::read::<StoredTrust>(&path, VERSION, disk) {
        Ok(Some(stored)) => Ok(stored.folders),
        Ok(None) => Ok(Folders::default()),
        Err(cause) => Err(io::Error::other(format!(
            "{}: {cause}. Nothing is trusted until it is mended or deleted",
            path.display()
        ))),
    }
}

/// `None` forgets the answer. Returns the folders as they are then.
pub fn set(store: &Store, folder: &Path, trusted: Option<bool>, home: &Path, disk: Disk) -> io::Result<Folders> {
    if trusted.is_some() && trust::is_too_broad(folder, &disk.resolve(home)) {
        return Err(about(folder)(io::Error::other(
            "this would cover every project. Name a folder inside your home",
        )));
    }
    let _lock = store.lock("trust", disk)?;
    let mut folders = folders(store, disk)?;
    folders.trusted.remove(folder);
    folders.refused.remove(folder);
    if let Some(is_trusted) = trusted {
        let list = if is_trusted {
            &mut folders.trusted
        } else {
            &mut folders.refused
        };
        list.insert(folder.to_owned());
    }
    let stored = StoredTrust {
        version: VERSION,
        folders,
    };
    write_whole(&file_path(store), &serde_json::to_vec_pretty(&stored)?, disk)?;
    Ok(stored.folders)
}

/// `thread` is `None` for a thread that does not exist yet.
pub fn decide(store: &Store, cwd: &Path, thread: Option<&str>, disk: Disk) -> Trust {
    let answer = thread.and_then(|thread| store.record(thread, disk)?.trust);
    let folders = folders(store, disk).unwrap_or_default();
    let in_main_checkout = repository::in_main_checkout(cwd, disk);
    folders.decide(cwd, in_main_checkout.as_deref(), answer.as_ref())
}
