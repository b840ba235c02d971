//! Opens a repository only if all that git would read of it is inside the thread's directories.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use git2::{Config, Repository, RepositoryOpenFlags};
use omp_acp_policy::confinement::{Confinement, Files, normalize};
use omp_acp_policy::refusal::Refusal;
use walkdir::{DirEntry, WalkDir};

use crate::disk::Disk;

/// Returns the repository, and `path` (by default the working directory) relative to its top.
pub fn open(confinement: &Confinement, path: Option<&str>, disk: Disk) -> Result<(Repository, PathBuf), String> {
    let path = normalize(&confinement.cwd.join(path.unwrap_or_default()));
    confinement.admit(&path, &disk).map_err(Refusal::explained)?;
    let outside = |refusal: Refusal| {
        format!(
            "{} This repository is kept elsewhere: add that folder to the thread.",
            refusal.explained()
        )
    };
    let top = path
        .ancestors()
        .find(|folder| disk.exists(&folder.join(".git")))
        .ok_or("This is no git repository.")?;
    confinement.admit_search(top, &disk).map_err(outside)?;
    admit_folders(&top.join(".git"), confinement, disk).map_err(outside)?;
    let failed = |error: git2::Error| error.message().to_owned();
    let repository = Repository::open_ext(top, RepositoryOpenFlags::NO_SEARCH, None::<&Path>).map_err(failed)?;
    if repository
        .workdir()
        .is_none_or(|workdir| disk.resolve(workdir) != disk.resolve(top))
    {
        return Err(outside(Refusal::OutsidePath));
    }
    // A repository's own settings can name files, and change how a link is read.
    repository.set_config(&Config::new().map_err(failed)?).map_err(failed)?;
    Ok((repository, path.strip_prefix(top).unwrap_or(&path).to_owned()))
}

/// Follows a `.git` file, `commondir`, alternates and links.
fn admit_folders(git: &Path, confinement: &Confinement, disk: Disk) -> Result<(), Refusal> {
    let mut seen = HashSet::new();
    let mut unexplored = vec![git.to_owned()];
    while let Some(path) = unexplored.pop() {
        confinement.admit_search(&path, &disk)?;
        let real = disk.resolve(&path);
        if !seen.insert(real.clone()) {
            continue;
        }
        if path.ends_with(".git") {
            unexplored.extend(paths_named_in(&path, &path.with_file_name(""), disk));
        }
        unexplored.extend(paths_named_in(&real.join("commondir"), &real, disk));
        // An alternate is itself a folder of objects.
        for objects in [real.join("objects"), real.clone()] {
            let alternates = objects.join("info/alternates");
            unexplored.extend(paths_named_in(&alternates, &disk.resolve(&objects), disk));
        }
        unexplored.extend(links_below(&real, disk));
    }
    Ok(())
}

/// The path on each line of a file. A relative one starts at `base`.
fn paths_named_in(file: &Path, base: &Path, disk: Disk) -> Vec<PathBuf> {
    let text = disk.text(file).unwrap_or_default();
    text.lines()
        .map(|line| base.join(line.trim_start_matches("gitdir:").trim()))
        .collect()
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
