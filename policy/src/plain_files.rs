//! The files that a rule for writes covers: inside the thread's directories, and run or obeyed by nothing.

use std::ffi::OsStr;
use std::path::{Component, Path};

use crate::agent_files;
use crate::confinement::{Confinement, Files, normalize};

/// Hidden files and folders are where git, agents, editors and shells keep what they run. These few hold nothing of that.
const HARMLESS: &[&str] = &[
    ".gitignore",
    ".gitkeep",
    ".keep",
    ".dockerignore",
    ".prettierignore",
    ".editorconfig",
    ".env.example",
];
/// The same kind of file or folder, under a name that is not hidden. `HEAD` makes its folder a repository.
const VISIBLE: &[&str] = &[
    "head",
    "node_modules",
    "venv",
    "lefthook.yml",
    "lefthook.yaml",
    "mise.toml",
];

pub fn is_plain_file(path: &Path, confinement: &Confinement, files: &impl Files) -> bool {
    if confinement.admit(path, files).is_err() {
        return false;
    }
    let real = files.resolve(path);
    let readings = [normalize(path), files.resolve(&normalize(path)), real.clone()];
    for directory in confinement.directories() {
        if readings
            .iter()
            .any(|reading| is_protected_in(directory, reading, files))
        {
            return false;
        }
    }
    is_new_or_ordinary(&real, files)
}

/// Whether writing there changes one file, which is no program that OMP starts.
pub(crate) fn is_new_or_ordinary(real: &Path, files: &impl Files) -> bool {
    let Some(existing) = files.facts(real) else {
        return true;
    };
    // OMP starts a project's own language servers from there.
    let is_in_bin = real.parent().is_some_and(|folder| folder.ends_with("bin"));
    let is_started_by_omp = existing.is_executable && is_in_bin;
    !existing.is_special && !existing.has_other_names && !is_started_by_omp
}

/// Whether the path goes through a protected name below `directory`.
pub(crate) fn has_protected_name(directory: &Path, path: &Path) -> bool {
    path.strip_prefix(directory)
        .is_ok_and(|inside| inside.iter().any(is_protected))
}

fn is_protected_in(directory: &Path, path: &Path, files: &impl Files) -> bool {
    has_protected_name(directory, path) || is_behind_protected_link(directory, path, files)
}

/// A protected name may be a link to a plain one.
pub(crate) fn is_behind_protected_link(directory: &Path, path: &Path, files: &impl Files) -> bool {
    let links = files.links_in(directory);
    links
        .iter()
        .any(|link| link.file_name().is_some_and(is_protected) && path.starts_with(files.resolve(link)))
}

pub(crate) fn is_protected(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_lowercase();
    if name.starts_with('.') {
        return !HARMLESS.contains(&name.as_str());
    }
    agent_files::is_code_file(&name) || VISIBLE.contains(&name.as_str()) || name.ends_with(".code-workspace")
}

/// Whether a new link at `path` leads to a plain file or folder, whatever other such links are made beside it.
pub fn is_plain_link(path: &Path, target: &Path, confinement: &Confinement, files: &impl Files) -> bool {
    // After a name, which may be a link, `..` could lead anywhere.
    let mut from_first_name = target
        .components()
        .skip_while(|part| !matches!(part, Component::Normal(_)));
    if from_first_name.any(|part| part == Component::ParentDir) {
        return false;
    }
    is_plain_file(&normalize(&path.with_file_name("").join(target)), confinement, files)
}

/// Whether git would obey the file at this path from the top of a git directory.
pub fn is_obeyed_by_git(in_git_directory: &Path) -> bool {
    let first = in_git_directory.iter().next().unwrap_or_default();
    let names = [
        "config",
        "config.worktree",
        "commondir",
        "hooks",
        "modules",
        "worktrees",
    ];
    names.iter().any(|name| first.eq_ignore_ascii_case(name))
}
