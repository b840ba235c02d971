//! A git directory of the sandbox's own, and the data that passes between it and the user's.
//!
//! Whoever can write a git directory can make git run a program. So the sandbox never sees the user's, and no git
//! outside ever sees the sandbox's. Objects, refs, the index's entries and the state of a merge pass between them,
//! each compared with what both sides last agreed on.

mod base;
mod exchange;
mod folder;
mod index;
mod obeyed;
mod objects;
mod operation;
pub mod place;
mod ref_files;
mod refs;
mod settings;
mod sides;
mod stamps;
mod stash;
#[cfg(test)]
mod tests;
mod view;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use omp_acp_policy::environment::Environment;

use self::exchange::Exchanger;
use self::obeyed::Obeyed;
use self::place::{Claim, Place};
use self::settings::Settings;
use self::sides::Sides;
use self::view::View;
use super::mount::Mount;
use crate::disk::Disk;
use crate::git_program::Git;
use crate::store::{create_private, short_name};
use crate::util::code_span;

#[derive(Default)]
pub struct Repository {
    mounts: Vec<Mount>,
    /// It only grows: the sandbox can take a submodule out of the index, and the user's next reset puts it back.
    obeyed: BTreeSet<PathBuf>,
    /// `None` if git is not run on this repository.
    lookout: Option<Obeyed>,
    covered: Vec<PathBuf>,
    /// `None` if the sandbox cannot change this repository.
    exchanger: Option<Exchanger>,
    untold: Vec<String>,
    /// What the last exchange had to say. A trouble that lasts is told once.
    last_notes: Vec<String>,
}

impl Repository {
    /// The repositories that these directories are in, each once. Their copies are kept under `folder`.
    /// Nothing may be running in a sandbox that has those copies.
    pub fn find_all(
        directories: &[PathBuf],
        folder: &Path,
        environment: &Environment,
        disk: Disk,
    ) -> io::Result<Vec<Self>> {
        let home = environment.home();
        let tops = directories
            .iter()
            .filter_map(|directory| Self::top_of(directory, &home, disk));
        let mut tops: Vec<PathBuf> = tops.collect();
        tops.sort();
        tops.dedup();
        let mut repositories = Vec::new();
        let mut places = Vec::new();
        for top in &tops {
            match place::claim_of(top, disk) {
                Claim::Sound(place) => places.push(place),
                Claim::Unconfirmed(named) => repositories.push(Self::unconfirmed(top, named, disk)),
            }
        }
        // One git directory may be mounted inside another.
        places.sort_by(|one, other| one.git_directory.cmp(&other.git_directory));
        let visible = [directories, &tops].concat();
        let git = Git::find(environment, &visible, folder, disk);
        for (position, place) in places.iter().enumerate() {
            let own_folder = folder.join(short_name(place.git_directory.as_os_str().as_encoded_bytes()));
            create_private(&own_folder, disk)?;
            let mut others = places.clone();
            others.remove(position);
            let view = View {
                place,
                others: &others,
                visible: &visible,
                stand_ins: own_folder.join("stand-ins"),
                git: git.as_ref(),
                disk,
            };
            repositories.push(Self::open(&view, &own_folder, environment)?);
        }
        Ok(repositories)
    }

    fn unconfirmed(top: &Path, named: PathBuf, disk: Disk) -> Self {
        let entry = top.join(".git");
        let note = format!(
            "Git cannot change {} in the sandbox: its `.git` leads to a repository that does not name it as a work tree.",
            code_span(&top.to_string_lossy())
        );
        let mut repository = Self {
            untold: vec![note],
            ..Self::default()
        };
        if disk.plain_size(&entry).is_some() {
            repository.mounts.push(view::read_only(&entry));
        }
        if !top.starts_with(&named) {
            repository.obeyed.insert(named);
        }
        repository.obeyed.insert(entry);
        repository
    }

    fn open(view: &View, folder: &Path, environment: &Environment) -> io::Result<Self> {
        let Place {
            top,
            git_directory,
            common,
        } = view.place;
        let settings = match view.git {
            Some(git) => Settings::read(git, view.place, environment, view.disk),
            None => Err(io::Error::other("git is not installed")),
        };
        let mut repository = Self {
            covered: vec![common.clone()],
            lookout: view.git.map(|git| Obeyed::new(view.place, git, environment)),
            ..Self::default()
        };
        repository.add_obeyed(match &settings {
            Ok(settings) => settings.obeyed_paths(view.disk),
            Err(_) => Settings::none(view.place, environment).obeyed_paths(view.disk),
        });
        repository.newly_obeyed_paths(view.disk);
        if let Err(cause) = settings.and_then(|settings| repository.make_writable(view, folder, settings)) {
            repository.mounts = view.read_only()?;
            repository.untold.push(format!(
                "Git can only read {} in the sandbox: {}.",
                code_span(&top.to_string_lossy()),
                code_span(&cause.to_string())
            ));
        }
        if *git_directory != top.join(".git") {
            repository.mounts.push(view::read_only(&top.join(".git")));
        }
        Ok(repository)
    }

    fn make_writable(&mut self, view: &View, folder: &Path, settings: Settings) -> io::Result<()> {
        settings.check_format()?;
        let git = view.git.ok_or(io::ErrorKind::NotFound)?.clone();
        let sides = Sides::open(view.place, folder, git, settings, view.disk)?;
        let layout = view.writable(&sides.private, &sides.settings)?;
        let mut exchanger = Exchanger::new(sides, &layout, folder, view.visible, view.disk)?;
        self.untold = exchanger.exchange(view.disk);
        self.exchanger = Some(exchanger);
        self.mounts = layout.mounts;
        Ok(())
    }

    /// The top of the work tree that `directory` is in. A sandbox may read it. It starts no program.
    pub fn top_of(directory: &Path, home: &Path, disk: Disk) -> Option<PathBuf> {
        place::top_of(directory, home, disk)
    }

    /// They go over the thread's directories.
    pub fn mounts(&self) -> Vec<Mount> {
        self.mounts.clone()
    }

    /// The files and folders that the user's git runs or obeys under other names, whether or not they exist.
    pub fn obeyed_paths(&self) -> Vec<PathBuf> {
        self.obeyed.iter().cloned().collect()
    }

    /// Those that the user's settings or index have come to name since the last call.
    pub fn newly_obeyed_paths(&mut self, disk: Disk) -> Vec<PathBuf> {
        let paths = self.lookout.as_mut().map(|lookout| lookout.look(disk));
        self.add_obeyed(paths.unwrap_or_default())
    }

    /// Returns the new ones.
    fn add_obeyed(&mut self, paths: Vec<PathBuf>) -> Vec<PathBuf> {
        let mut new = Vec::new();
        for path in paths {
            let is_covered = self.covered.iter().any(|folder| path.starts_with(folder));
            if !is_covered && self.obeyed.insert(path.clone()) {
                new.push(path);
            }
        }
        new
    }

    /// Whether the last exchange left something to try again.
    pub fn is_unfinished(&self) -> bool {
        self.exchanger.as_ref().is_some_and(Exchanger::is_unfinished)
    }

    /// The user's git directories, which the sandbox cannot see.
    pub fn covered_paths(&self) -> Vec<PathBuf> {
        self.covered.clone()
    }

    /// Gives each side what the other has changed. Returns what the user and the model are to be told.
    pub fn exchange(&mut self, disk: Disk) -> Vec<String> {
        let mut notes = std::mem::take(&mut self.untold);
        if let Some(exchanger) = &mut self.exchanger {
            notes.extend(exchanger.exchange(disk));
        }
        notes.dedup();
        let told = std::mem::replace(&mut self.last_notes, notes.clone());
        notes.retain(|note| !told.contains(note));
        notes
    }
}
