//! What the user's git runs or obeys in a work tree, kept up with the user's settings and index.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::SystemTime;

use omp_acp_policy::environment::Environment;

use super::index::SUBMODULE;
use super::place::{self, Claim, Place};
use super::settings::Settings;
use super::stamps::Stamps;
use crate::disk::Disk;
use crate::git_program::Git;

pub struct Obeyed {
    place: Place,
    git: Git,
    environment: Environment,
    /// Of the files that the settings came from.
    settings: Option<Stamps>,
    /// The repository and its submodules at any depth, by their git directories. The stamps are of each one's index.
    indexes: BTreeMap<PathBuf, (Place, Option<Stamps>)>,
}

impl Obeyed {
    pub fn new(place: &Place, git: &Git, environment: &Environment) -> Self {
        Self {
            place: place.clone(),
            git: git.clone(),
            environment: environment.clone(),
            settings: None,
            indexes: BTreeMap::from([(place.git_directory.clone(), (place.clone(), None))]),
        }
    }

    /// The paths that are named by what has changed since the last call. What git cannot read is tried again.
    pub fn look(&mut self, disk: Disk) -> Vec<PathBuf> {
        let mut paths = self.in_settings(disk);
        paths.extend(self.in_indexes(disk));
        paths
    }

    fn in_settings(&mut self, disk: Disk) -> Vec<PathBuf> {
        if still_hold(self.settings.as_ref(), disk) {
            return Vec::new();
        }
        let start = SystemTime::now();
        let Ok(settings) = Settings::read(&self.git, &self.place, &self.environment, disk) else {
            return Vec::new();
        };
        self.settings = Stamps::take(settings.sources(disk), start, disk);
        settings.obeyed_paths(disk)
    }

    /// The user's `git status` obeys the `.git` of every submodule, even in a folder that is otherwise not searched.
    fn in_indexes(&mut self, disk: Disk) -> Vec<PathBuf> {
        let mut waiting = Vec::new();
        for (place, stamps) in self.indexes.values() {
            if !still_hold(stamps.as_ref(), disk) {
                waiting.push(place.clone());
            }
        }
        let mut paths = Vec::new();
        while let Some(place) = waiting.pop() {
            let start = SystemTime::now();
            let Ok(submodules) = self.submodules_of(&place, disk) else {
                continue;
            };
            let mut sources = vec![place.git_directory.join("index")];
            let modules = place.git_directory.join("modules");
            for top in submodules {
                paths.push(top.join(".git"));
                sources.push(top.join(".git"));
                // Git is run only on a git directory that the sandbox cannot have written.
                if let Claim::Sound(inner) = place::claim_of(&top, disk)
                    && inner.git_directory.starts_with(&modules)
                    && !self.indexes.contains_key(&inner.git_directory)
                {
                    self.indexes.insert(inner.git_directory.clone(), (inner.clone(), None));
                    waiting.push(inner);
                }
            }
            let stamps = Stamps::take(sources, start, disk);
            self.indexes.insert(place.git_directory.clone(), (place, stamps));
        }
        paths
    }

    fn submodules_of(&self, place: &Place, disk: Disk) -> io::Result<BTreeSet<PathBuf>> {
        let mut tops = BTreeSet::new();
        if !disk.exists(&place.git_directory.join("index")) {
            return Ok(tops);
        }
        let git = self.git.in_repository(&place.git_directory, disk)?;
        let run = git.run(&["ls-files", "--stage", "--full-name", "-z", ":/"]);
        let listing = run.with("GIT_WORK_TREE", &place.top).output(disk)?;
        for line in listing.split(|byte| *byte == 0) {
            if line.starts_with(SUBMODULE.as_bytes())
                && let Some(tab) = memchr::memchr(b'\t', line)
            {
                tops.insert(place.top.join(OsStr::from_bytes(&line[tab + 1..])));
            }
        }
        Ok(tops)
    }
}

fn still_hold(stamps: Option<&Stamps>, disk: Disk) -> bool {
    stamps.is_some_and(|stamps| stamps.still_hold(disk))
}
