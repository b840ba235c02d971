//! Opens a repository only if all that git would read of it is its own, or is inside the thread's directories.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::git_program::ScopedSetting;
use omp_acp_base::repository::Repository;
use omp_acp_policy::confinement::{Confinement, Files, normalize};
use omp_acp_policy::refusal::Refusal;
use walkdir::{DirEntry, WalkDir};

use super::{Failure, GitContext};

pub struct AdmittedRepository {
    pub top: PathBuf,
    /// It has the objects, the refs and the settings. It may be outside the thread's directories.
    pub common: PathBuf,
    pub settings: Vec<ScopedSetting>,
}

/// Where `path` is, by default the working directory. Its last part stays as it is, because git tracks a link itself.
pub fn locate(confinement: &Confinement, path: Option<&str>, disk: Disk) -> Result<PathBuf, Failure> {
    let mut path = normalize(&confinement.cwd.join(path.unwrap_or_default()));
    confinement.admit_search(&path, &disk).map_err(Refusal::explained)?;
    if let (Some(folder), Some(name)) = (path.parent(), path.file_name()) {
        path = disk.resolve(folder).join(name);
    }
    admit_name(confinement, &path).map_err(Refusal::explained)?;
    Ok(path)
}

/// Judges by the name alone, as git's history does: what is a link today was perhaps a file once.
pub fn admit_name(confinement: &Confinement, path: &Path) -> Result<(), Refusal> {
    confinement.admit(path, &NoFiles)
}

struct NoFiles;

impl Files for NoFiles {
    fn canonical(&self, _: &Path) -> Option<PathBuf> {
        None
    }

    fn text(&self, _: &Path) -> Option<String> {
        None
    }
}

impl AdmittedRepository {
    pub fn open(top: &Path, context: &GitContext) -> Result<Self, Failure> {
        let disk = context.disk;
        let entry = top.join(".git");
        let mut reach = context.confinement.clone();
        let mut is_linked = false;
        let common = match Repository::at(top, disk) {
            Ok(repository) => {
                is_linked = repository.is_linked_worktree();
                reach.more_directories.push(repository.common.clone());
                reach.more_directories.push(entry.clone());
                repository.common
            }
            Err(unconfirmed) => unconfirmed.common,
        };
        admit_folders(vec![entry.clone(), common.clone()], &reach, disk).map_err(kept_elsewhere)?;

        let settings = context.git.settings(&entry, &context.environment, disk)?;
        reach.more_directories.push(top.to_owned());
        for found in settings.iter().filter(|found| !found.is_users) {
            if reach.admit(&found.file, &disk).is_err() {
                let refusal = Refusal::OutsidePath.explained();
                return Err(format!("{refusal} This repository includes settings that are kept elsewhere.").into());
            }
            // A linked worktree does not go by the main one's `core.worktree`.
            let folder = disk.resolve(&found.file.with_file_name(""));
            let is_ignored = is_linked && folder == common;
            let names_work_tree = found.setting.key == "core.worktree" && !is_ignored;
            if names_work_tree && disk.resolve(&folder.join(&found.setting.value)) != top {
                return Err(kept_elsewhere(Refusal::OutsidePath));
            }
        }
        let repository = Self {
            top: top.to_owned(),
            common,
            settings,
        };
        if !context.has_jail {
            repository.admit_without_jail()?;
        }
        Ok(repository)
    }

    /// Git may write trees to expand a sparse index, and a conditional include may hide a filter from us.
    fn admit_without_jail(&self) -> Result<(), Failure> {
        let mut own = self.settings.iter().filter(|found| !found.is_users);
        if self.has_sparse_index() || own.any(|found| found.setting.parts().0 == "includeif") {
            return Err(
                "Refused: this kernel has no jail, which a sparse index or a repository's includeIf needs.".into(),
            );
        }
        Ok(())
    }

    pub fn has_sparse_index(&self) -> bool {
        self.setting("index.sparse")
            .is_some_and(|found| found.setting.value != "false")
    }

    pub fn is_partial(&self) -> bool {
        let mut keys = self.settings.iter().map(|found| found.setting.parts());
        keys.any(|key| matches!(key, ("remote", _, "promisor") | ("extensions", _, "partialclone")))
    }

    /// The one that wins.
    pub fn setting(&self, key: &str) -> Option<&ScopedSetting> {
        self.settings.iter().rfind(|found| found.setting.key == key)
    }
}

fn kept_elsewhere(refusal: Refusal) -> Failure {
    let refusal = refusal.explained();
    format!("{refusal} This repository is kept elsewhere: add that folder to the thread.").into()
}

/// Follows a `.git` file, `commondir`, alternates and links.
fn admit_folders(mut unexplored: Vec<PathBuf>, reach: &Confinement, disk: Disk) -> Result<(), Refusal> {
    let mut seen = HashSet::new();
    while let Some(path) = unexplored.pop() {
        reach.admit_search(&path, &disk)?;
        let real = disk.resolve(&path);
        if !seen.insert(real.clone()) {
            continue;
        }
        if path.ends_with(".git") {
            unexplored.extend(paths_named_in(&path, "gitdir: ", &path.with_file_name(""), disk)?);
        }
        unexplored.extend(paths_named_in(&real.join("commondir"), "", &real, disk)?);
        // An alternate is itself a folder of objects.
        for objects in [real.join("objects"), real.clone()] {
            let alternates = objects.join("info/alternates");
            unexplored.extend(paths_named_in(&alternates, "", &disk.resolve(&objects), disk)?);
        }
        unexplored.extend(links_below(&real, disk));
    }
    Ok(())
}

/// The path on each line of a file. A relative one starts at `base`. What git might read in another way is refused.
fn paths_named_in(file: &Path, label: &str, base: &Path, disk: Disk) -> Result<Vec<PathBuf>, Refusal> {
    if disk.stamp(file).is_none() {
        return Ok(Vec::new());
    }
    let bytes = disk.read(file).map_err(|_| Refusal::OutsidePath)?;
    let text = String::from_utf8(bytes).map_err(|_| Refusal::OutsidePath)?;
    let mut paths = Vec::new();
    for line in text.split_terminator('\n') {
        let named = line.strip_prefix(label).ok_or(Refusal::OutsidePath)?;
        let is_plain = !named.starts_with('"') && !named.contains(char::is_control) && named.trim() == named;
        if !is_plain {
            return Err(Refusal::OutsidePath);
        }
        paths.push(base.join(named));
    }
    // Only alternates are a list. In the other files, git takes a line break as part of the name.
    if paths.len() > 1 && !file.ends_with("alternates") {
        return Err(Refusal::OutsidePath);
    }
    Ok(paths)
}

/// Without the hooks, which are often links and are never read.
#[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
fn links_below(git: &Path, _: Disk) -> Vec<PathBuf> {
    let hooks = git.join("hooks");
    let walk = WalkDir::new(git).min_depth(1).into_iter();
    let entries = walk.filter_entry(|entry| entry.path() != hooks).flatten();
    entries
        .filter(DirEntry::path_is_symlink)
        .map(DirEntry::into_path)
        .collect()
}
