//! Opens a repository only if all that git would read of it is inside the thread's directories.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use git2::{Config, Repository, RepositoryOpenFlags};
use omp_acp_policy::confinement::{Confinement, Files, normalize};
use omp_acp_policy::refusal::Refusal;
use walkdir::WalkDir;

use crate::disk::Disk;

/// Also returns `path`, or else the working directory, from the top of the repository.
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
#[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
fn admit_folders(git: &Path, confinement: &Confinement, disk: Disk) -> Result<(), Refusal> {
    let (mut seen, mut unexplored) = (HashSet::new(), vec![git.to_owned()]);
    while let Some(path) = unexplored.pop() {
        confinement.admit_search(&path, &disk)?;
        let real = disk.resolve(&path);
        if !seen.insert(real.clone()) {
            continue;
        }
        let named_in = |file: PathBuf, base: &Path| {
            let text = disk.text(&file).unwrap_or_default();
            text.lines()
                .map(|line| base.join(line.trim_start_matches("gitdir:").trim()))
                .collect::<Vec<_>>()
        };
        if path.ends_with(".git") {
            unexplored.extend(named_in(path.clone(), &path.with_file_name("")));
        }
        unexplored.extend(named_in(real.join("commondir"), &real));
        for objects in [real.join("objects"), real.clone()] {
            unexplored.extend(named_in(objects.join("info/alternates"), &disk.resolve(&objects)));
        }
        // Hooks are often links, and are never read.
        let entries = WalkDir::new(&real)
            .min_depth(1)
            .into_iter()
            .filter_entry(|entry| entry.path() != real.join("hooks"));
        unexplored.extend(
            entries
                .flatten()
                .filter(walkdir::DirEntry::path_is_symlink)
                .map(walkdir::DirEntry::into_path),
        );
    }
    Ok(())
}
