//! Which threads belong to the project that a command is run in.

use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::repository::{in_main_checkout, top_of};
use omp_acp_policy::confinement::Files;
use omp_acp_policy::trust::is_too_broad;

/// Where a thread is, seen from the command's directory. The nearest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    SameDirectory,
    SameCheckout,
    OtherWorktree,
}

pub struct CurrentProject {
    here: PathBuf,
    home: PathBuf,
}

impl CurrentProject {
    /// `here` is a real path.
    pub fn around(here: PathBuf, disk: Disk) -> Self {
        let home = disk.resolve(&etcetera::home_dir().unwrap_or("/".into()));
        Self { here, home }
    }

    /// `None` if the directory is another project's. Without git, a project is any folder that we are in.
    pub fn distance(&self, directory: &Path, disk: Disk) -> Option<Distance> {
        let directory = disk.resolve(directory);
        if directory == self.here {
            return Some(Distance::SameDirectory);
        }
        let Some(ours) = top_of(&self.here, &self.home, disk) else {
            let is_around_us = self.here.starts_with(&directory) && !is_too_broad(&directory, &self.home);
            return is_around_us.then_some(Distance::SameCheckout);
        };
        let theirs = top_of(&directory, &self.home, disk)?;
        if theirs == ours {
            return Some(Distance::SameCheckout);
        }
        let main_checkout = |top: &Path| in_main_checkout(top, disk).unwrap_or_else(|| top.to_owned());
        (main_checkout(theirs) == main_checkout(ours)).then_some(Distance::OtherWorktree)
    }
}
