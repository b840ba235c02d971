//! The folders that the user trusts, in `trust.json`.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::Files;
use omp_acp_policy::trust::{
    Folders, Trust, {self},
};
use serde::{Deserialize, Serialize};

use super::{Store, versioned, write_whole};
use crate::disk::{Disk, about};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    folders: Folders,
}

fn file_path(store: &Store) -> PathBuf {
    store.path().join("trust.json")
}

pub fn folders(store: &Store, disk: Disk) -> io::Result<Folders> {
    let path = file_path(store);
    match versioned::read::<Stored>(&path, VERSION, disk) {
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
    let stored = Stored {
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
    let in_main_checkout = in_repository(cwd, disk);
    folders.decide(cwd, in_main_checkout.as_deref(), answer.as_ref())
}

/// The same place in the main checkout, if `cwd` is in a git worktree.
pub fn in_repository(cwd: &Path, disk: Disk) -> Option<PathBuf> {
    let top = cwd.ancestors().find(|folder| disk.exists(&folder.join(".git")))?;

    // A worktree's `.git` is a file that names `COMMON/worktrees/NAME`.
    let git_file = disk.text(&top.join(".git"))?;
    let named_folder = git_file.trim().strip_prefix("gitdir: ")?;
    let own_folder = disk.canonical(&top.join(named_folder))?;
    let worktrees = own_folder.parent()?;
    let common = worktrees.parent()?;
    // A mere folder that is called `worktrees` does not make its parent a repository.
    if !worktrees.ends_with("worktrees") || !disk.exists(&common.join("HEAD")) {
        return None;
    }

    // Anyone can write a `.git` file, so the repository must name this worktree too.
    let back_reference = disk.text(&own_folder.join("gitdir"))?;
    let named_git_file = own_folder.join(back_reference.trim());
    if disk.canonical(named_git_file.parent()?)? != top {
        return None;
    }

    let repository = if common.ends_with(".git") {
        common.parent()?
    } else {
        common
    };
    let below_top = cwd.strip_prefix(top).ok()?;
    Some(repository.join(below_top))
}
