//! Sorts what waits by the yes that it needs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::repository::is_git_directory;
use omp_acp_checkpoint::{Net, NetChanges, Version};
use omp_acp_policy::confinement::Confinement;
use omp_acp_policy::plain_files::{is_obeyed_by_git, is_plain_file, is_plain_link};
use omp_acp_sandbox::Waiting;

use crate::thread::copy::OpenCopy;

#[derive(Default)]
pub struct Selection {
    /// The files that one yes or a rule covers, and the commits.
    pub plain: Waiting,
    /// The files and links that have a question of their own.
    pub protected: NetChanges,
    /// Settings and hooks in a git directory that has another name than `.git`.
    pub never: Vec<PathBuf>,
    /// The folders that come or go, each with whether it is plain.
    folders: Vec<(PathBuf, Net, bool)>,
}

/// Tells a plain file of the user's from a protected one.
pub struct Protection<'a> {
    confinement: &'a Confinement,
    obeyed_by_git: Vec<PathBuf>,
    disk: Disk,
}

impl<'a> Protection<'a> {
    pub fn of(copy: &'a OpenCopy, disk: Disk) -> Self {
        Self {
            confinement: &copy.confinement,
            obeyed_by_git: copy.sandbox.obeyed_by_git(disk),
            disk,
        }
    }

    pub fn is_plain(&self, path: &Path) -> bool {
        let is_obeyed = self.obeyed_by_git.iter().any(|obeyed| path.starts_with(obeyed));
        !is_obeyed && is_plain_file(path, self.confinement, &self.disk)
    }

    fn is_plain_change(&self, path: &Path, goal: &Version) -> bool {
        let leads_nowhere_else = match goal {
            Version::Link { target } => is_plain_link(path, target, self.confinement, &self.disk),
            _ => true,
        };
        leads_nowhere_else && self.is_plain(path)
    }
}

impl Selection {
    pub fn of(waiting: Waiting, copy: &OpenCopy, disk: Disk) -> Self {
        let protection = Protection::of(copy, disk);
        let mut selection = Self::default();
        selection.plain.commits = waiting.commits;
        let heads = waiting.changes.paths.keys().filter(|path| path.ends_with("HEAD"));
        let new_git_directories: Vec<PathBuf> = heads.filter_map(|head| Some(head.parent()?.to_owned())).collect();
        for (path, net) in waiting.changes.paths {
            let is_plain = protection.is_plain_change(&path, &net.after);
            if !net.is_file() {
                selection.folders.push((path, net, is_plain));
            } else if is_in_git_directory(&path, &new_git_directories, disk) {
                selection.never.push(path);
            } else if is_plain {
                selection.plain.changes.paths.insert(path, net);
            } else {
                selection.protected.paths.insert(path, net);
            }
        }
        selection
    }

    /// The files, with the folders that they are in, and the plain folders that hold none.
    pub fn chosen(self, with_protected: bool) -> NetChanges {
        let mut chosen = self.plain.changes;
        let mut left = self.never;
        if with_protected {
            chosen.paths.extend(self.protected.paths);
        } else {
            left.extend(self.protected.paths.into_keys());
        }
        let above_chosen: HashSet<PathBuf> = chosen
            .paths
            .keys()
            .flat_map(|path| path.ancestors())
            .map(Path::to_owned)
            .collect();
        let above_left: HashSet<&Path> = left.iter().flat_map(|path| path.ancestors()).collect();
        for (path, net, is_plain) in self.folders {
            if above_chosen.contains(&path) || (is_plain && !above_left.contains(path.as_path())) {
                chosen.paths.insert(path, net);
            }
        }
        chosen
    }
}

fn is_in_git_directory(path: &Path, new_ones: &[PathBuf], disk: Disk) -> bool {
    let is_one = |folder: &Path| new_ones.iter().any(|new| new == folder) || is_git_directory(folder, disk);
    let mut folders = path.ancestors();
    folders.any(|folder| path.strip_prefix(folder).is_ok_and(is_obeyed_by_git) && is_one(folder))
}
