//! The repositories and the protected files of a thread's directories, together.

use std::io;
use std::path::{Path, PathBuf};

use super::Site;
use super::messages::Identity;
use super::mount::Mount;
use super::protection::{Protection, Scope};
use super::repository::Repository;
use crate::disk::Disk;

pub struct Watch {
    repositories: Vec<Repository>,
    pub protection: Protection,
    /// The directories, and the git directories that the sandbox must not see.
    foundations: Marks,
    /// Where a repository would appear.
    git_entries: Marks,
    /// The repositories' mounts when the sandbox was last made.
    mounted: Vec<Mount>,
}

/// What was at some paths.
struct Marks(Vec<(PathBuf, Option<Identity>)>);

impl Marks {
    fn of(paths: impl IntoIterator<Item = PathBuf>, disk: Disk) -> Self {
        let mut marks = Vec::new();
        for path in paths {
            let identity = Identity::of(&path, disk);
            marks.push((path, identity));
        }
        Self(marks)
    }

    fn have_changed(&self, disk: Disk) -> bool {
        self.0.iter().any(|(path, was)| Identity::of(path, disk) != *was)
    }
}

impl Watch {
    /// Takes all that is there now for the user's.
    pub fn begin(site: &Site, folder: &Path, aside: PathBuf, disk: Disk) -> io::Result<Self> {
        for directory in &site.directories {
            if Identity::of(directory, disk).is_none() {
                let directory = directory.display();
                return Err(io::Error::other(format!("{directory} has gone, or has become a link")));
            }
        }
        let repositories = Repository::find_all(&site.directories, &folder.join("git"), &site.environment, disk)?;
        let covered: Vec<_> = repositories.iter().flat_map(Repository::covered_paths).collect();
        let foundations = Marks::of(site.directories.iter().chain(&covered).cloned(), disk);
        let above = site.directories.iter().flat_map(|directory| directory.ancestors());
        let git_entries = Marks::of(above.map(|folder| folder.join(".git")), disk);
        let scope = Scope {
            directories: site.directories.clone(),
            also: repositories.iter().flat_map(Repository::obeyed_paths).collect(),
            covered: [covered, site.closed.clone()].concat(),
            folder: folder.join("protected"),
            aside,
        };
        Ok(Self {
            protection: Protection::survey(scope, disk)?,
            repositories,
            foundations,
            git_entries,
            mounted: Vec::new(),
        })
    }

    /// Whether the user has replaced a directory or a repository, which takes the sandbox's mounts off it.
    pub fn has_lost_its_ground(&self, disk: Disk) -> bool {
        self.foundations.have_changed(disk)
    }

    pub fn has_other_repositories(&self, disk: Disk) -> bool {
        self.git_entries.have_changed(disk)
    }

    pub fn exchange(&mut self, disk: Disk) -> Vec<String> {
        let mut notes = Vec::new();
        for repository in &mut self.repositories {
            notes.extend(repository.exchange(disk));
        }
        notes
    }

    pub fn is_unfinished(&self) -> bool {
        self.repositories.iter().any(Repository::is_unfinished)
    }

    /// Protects what the user's git has come to run or obey, such as a new folder of hooks.
    pub fn protect_newly_obeyed(&mut self, disk: Disk) -> io::Result<()> {
        let mut paths = Vec::new();
        for repository in &mut self.repositories {
            paths.extend(repository.newly_obeyed_paths(disk));
        }
        self.protection.protect_also(paths, disk)
    }

    /// The sandbox is about to be made with them.
    pub fn mounts(&mut self) -> Vec<Mount> {
        self.mounted = self.repositories_mounts();
        [self.mounted.clone(), self.protection.mounts()].concat()
    }

    pub fn wants_new_mounts(&self) -> bool {
        self.protection.wants_new_mounts() || self.mounted != self.repositories_mounts()
    }

    fn repositories_mounts(&self) -> Vec<Mount> {
        self.repositories.iter().flat_map(Repository::mounts).collect()
    }
}
