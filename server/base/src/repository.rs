//! Finds the git repository that a folder is in. It starts no program.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::Files;
use omp_acp_policy::trust::is_too_broad;

use crate::disk::Disk;

/// A work tree whose git directory is its own. Its paths are real.
#[derive(Clone)]
pub struct Repository {
    pub top: PathBuf,
    /// It has `HEAD` and the index.
    pub git_directory: PathBuf,
    /// It has the objects, the refs and the settings. Only in a linked worktree is it another folder.
    pub common: PathBuf,
}

/// A `.git` leads to a repository that does not name its work tree in turn. It may be any repository of the user's.
pub struct Unconfirmed {
    pub common: PathBuf,
}

/// The top of the work tree that `directory` is in. One that holds the home, as for dotfiles, counts as none.
pub fn top_of<'a>(directory: &'a Path, home: &Path, disk: Disk) -> Option<&'a Path> {
    let top = nearest_top(directory, disk)?;
    if is_too_broad(top, &disk.resolve(home)) {
        return None;
    }
    Some(top)
}

/// The same place in the main checkout, if `directory` is in a linked worktree.
pub fn in_main_checkout(directory: &Path, disk: Disk) -> Option<PathBuf> {
    let top = nearest_top(directory, disk)?;
    let repository = Repository::at(top, disk).ok()?;
    if !repository.is_linked_worktree() {
        return None;
    }
    let mut main_checkout = repository.common;
    // A bare repository stands for itself.
    if main_checkout.ends_with(".git") {
        main_checkout.pop();
    }
    Some(main_checkout.join(directory.strip_prefix(top).ok()?))
}

/// The `core.worktree` that git writes for a submodule.
pub fn named_work_tree(git_directory: &Path, disk: Disk) -> Option<PathBuf> {
    let config = disk.text(&git_directory.join("config"))?;
    let named = config
        .lines()
        .find_map(|line| line.trim().strip_prefix("worktree = "))?;
    Some(disk.resolve(&git_directory.join(named.trim_matches('"'))))
}

/// Whatever its name is.
pub fn is_git_directory(folder: &Path, _: Disk) -> bool {
    let has = |name| folder.join(name).symlink_metadata().is_ok();
    has("HEAD") && has("objects") && has("refs")
}

impl Repository {
    /// Anyone can write a `.git` file, so a git directory that is elsewhere must name `top` too.
    pub fn at(top: &Path, disk: Disk) -> Result<Self, Unconfirmed> {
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
        let is_confirmed = if git_directory == entry {
            common == entry && entry.is_dir()
        } else if entry.is_symlink() {
            false
        } else if common == git_directory {
            named_work_tree(&git_directory, disk).is_some_and(|named| named == top)
        } else {
            linked_work_tree(&git_directory, &common, disk).is_some_and(|named| named == top)
        };
        if !is_confirmed {
            return Err(Unconfirmed { common });
        }
        Ok(Self {
            top: top.to_owned(),
            git_directory,
            common,
        })
    }

    pub fn is_linked_worktree(&self) -> bool {
        self.git_directory != self.common
    }
}

fn nearest_top(directory: &Path, disk: Disk) -> Option<&Path> {
    let top = directory.ancestors().find(|folder| is_top(folder, disk))?;
    // Anyone can put a `.git` in a shared folder above the project.
    let owner = top.join(".git").symlink_metadata().ok()?.uid();
    let is_ours = owner == rustix::process::geteuid().as_raw() || owner == directory.metadata().ok()?.uid();
    (is_ours || top == directory).then_some(top)
}

fn is_top(folder: &Path, disk: Disk) -> bool {
    let entry = folder.join(".git");
    entry.is_file() || disk.exists(&entry.join("HEAD"))
}

/// The work tree that `COMMON/worktrees/NAME` names.
fn linked_work_tree(git_directory: &Path, common: &Path, disk: Disk) -> Option<PathBuf> {
    // A mere folder that is called `worktrees` does not make its parent a repository.
    if git_directory.parent()? != common.join("worktrees") || !disk.exists(&common.join("HEAD")) {
        return None;
    }
    let named = disk.text(&git_directory.join("gitdir"))?;
    disk.canonical(git_directory.join(named.trim()).parent()?)
}
