//! Which threads belong to the project that a command is run in.

use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::store::trust::in_repository;
use omp_acp_policy::confinement::Files;

/// Where a thread is, seen from the command's directory. The nearest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    SameDirectory,
    SameCheckout,
    OtherWorktree,
}

pub struct CurrentProject {
    here: PathBuf,
    home: Option<PathBuf>,
}

impl CurrentProject {
    /// `here` is a real path.
    pub fn around(here: PathBuf, disk: Disk) -> Self {
        let home = etcetera::home_dir().ok().and_then(|home| disk.canonical(&home));
        Self { here, home }
    }

    /// `None` if the directory is another project's. Without git, a project is any folder that we are in.
    pub fn distance(&self, directory: &Path, disk: Disk) -> Option<Distance> {
        let directory = disk.resolve(directory);
        if directory == self.here {
            return Some(Distance::SameDirectory);
        }
        let Some(ours) = self.checkout(&self.here, disk) else {
            let is_around_us = self.here.starts_with(&directory) && !self.holds_every_project(&directory);
            return is_around_us.then_some(Distance::SameCheckout);
        };
        let theirs = self.checkout(&directory, disk)?;
        if theirs == ours {
            return Some(Distance::SameCheckout);
        }
        let main_checkout = |top: &Path| in_repository(top, disk).unwrap_or_else(|| top.to_owned());
        (main_checkout(theirs) == main_checkout(ours)).then_some(Distance::OtherWorktree)
    }

    fn checkout<'a>(&self, directory: &'a Path, disk: Disk) -> Option<&'a Path> {
        directory
            .ancestors()
            .take_while(|folder| !self.holds_every_project(folder))
            .find(|folder| disk.exists(&folder.join(".git")))
    }

    /// The home directory is no project, even if it is a repository of dotfiles.
    fn holds_every_project(&self, folder: &Path) -> bool {
        folder.parent().is_none() || self.home.as_ref().is_some_and(|home| home.starts_with(folder))
    }
}
