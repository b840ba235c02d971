//! Sorts what waits by the yes that it needs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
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
    /// The files that no yes applies, each under the sentence that says why.
    pub held: BTreeMap<String, Vec<PathBuf>>,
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
    /// `is_by_name`: the user has given paths.
    pub fn of(waiting: Waiting, is_by_name: bool, copy: &OpenCopy, disk: Disk) -> io::Result<Self> {
        let mut held_back = HashMap::new();
        if !is_by_name {
            held_back.extend(copy.sandbox.held_back(disk)?);
        }
        let protection = Protection::of(copy, disk);
        let mut selection = Self::default();
        selection.plain.commits = waiting.commits;
        let heads = waiting.changes.paths.keys().filter(|path| path.ends_with("HEAD"));
        let new_git_directories: Vec<PathBuf> = heads.filter_map(|head| Some(head.parent()?.to_owned())).collect();
        for (path, net) in waiting.changes.paths {
            let is_plain = protection.is_plain_change(&path, &net.after);
            let reason = path.ancestors().find_map(|above| held_back.get(above));
            if !net.is_file() {
                selection.folders.push((path, net, is_plain && reason.is_none()));
            } else if is_in_git_directory(&path, &new_git_directories, disk) {
                selection.hold("Never applied, since git would obey it".to_owned(), path);
            } else if let Some(reason) = reason {
                selection.hold(format!("Applied only by `/apply PATH`, since {reason}"), path);
            } else if is_plain {
                selection.plain.changes.paths.insert(path, net);
            } else {
                selection.protected.paths.insert(path, net);
            }
        }
        Ok(selection)
    }

    fn hold(&mut self, why: String, path: PathBuf) {
        self.held.entry(why).or_default().push(path);
    }

    /// The files, with the folders that they are in, and the plain folders that hold none.
    pub fn chosen(self, with_protected: bool) -> NetChanges {
        let mut chosen = self.plain.changes;
        let mut left: Vec<PathBuf> = self.held.into_values().flatten().collect();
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
