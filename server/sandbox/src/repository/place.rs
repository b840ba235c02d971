//! Finds the git directory that belongs to a folder. It starts no program.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::store::trust::in_repository;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::trust::is_too_broad;

/// Its paths are real.
#[derive(Clone)]
pub struct Place {
    pub top: PathBuf,
    /// It has `HEAD` and the index.
    pub git_directory: PathBuf,
    /// It has the objects, the refs and the settings. Only in a linked worktree is it another folder.
    pub common: PathBuf,
}

pub enum Claim {
    Sound(Place),
    /// `.git` leads to this folder, which does not name the work tree in turn. It may be any repository of the user's.
    Unconfirmed(PathBuf),
}

pub fn top_of(directory: &Path, home: &Path, disk: Disk) -> Option<PathBuf> {
    let top = directory.ancestors().find(|folder| is_top(folder, disk))?;
    if is_too_broad(top, &disk.resolve(home)) {
        return None;
    }
    // Anyone can put a `.git` in a shared folder above the project.
    let owner = top.join(".git").symlink_metadata().ok()?.uid();
    let is_ours = owner == rustix::process::geteuid().as_raw() || owner == directory.metadata().ok()?.uid();
    (is_ours || top == directory).then(|| top.to_owned())
}

fn is_top(folder: &Path, disk: Disk) -> bool {
    let entry = folder.join(".git");
    entry.is_file() || disk.exists(&entry.join("HEAD"))
}

pub fn claim_of(top: &Path, disk: Disk) -> Claim {
    let entry = top.join(".git");
    let text = disk.text(&entry).unwrap_or_default();
    let git_directory = match text.trim_end().strip_prefix("gitdir: ") {
        Some(named) => disk.resolve(&top.join(named)),
        None => disk.resolve(&entry),
    };
    let common = match disk.text(&git_directory.join("commondir")) {
        Some(named) => disk.resolve(&git_directory.join(named.trim_end())),
        None => git_directory.clone(),
    };
    let is_sound = if git_directory == entry {
        common == entry && entry.is_dir()
    } else if entry.is_symlink() {
        false
    } else if common == git_directory {
        named_work_tree(&git_directory, disk).is_some_and(|named| named == top)
    } else {
        git_directory.parent() == Some(&common.join("worktrees")) && in_repository(top, disk).is_some()
    };
    if !is_sound {
        return Claim::Unconfirmed(common);
    }
    Claim::Sound(Place {
        top: top.to_owned(),
        git_directory,
        common,
    })
}

/// The `core.worktree` that git writes for a submodule.
pub fn named_work_tree(git_directory: &Path, disk: Disk) -> Option<PathBuf> {
    let config = disk.text(&git_directory.join("config"))?;
    let named = config
        .lines()
        .find_map(|line| line.trim().strip_prefix("worktree = "))?;
    Some(disk.resolve(&git_directory.join(named.trim_matches('"'))))
}
