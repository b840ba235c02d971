//! A git directory of the sandbox's own, and the data that passes between it and the user's.
//!
//! Whoever can write a git directory can make git run a program. So the sandbox never sees the user's, and no git
//! outside ever sees the sandbox's. Only objects and refs pass between them, each compared with what
//! both sides last agreed on.

mod base;
mod exchange;
mod folder;
mod objects;
pub mod place;
mod ref_files;
mod refs;
mod settings;
mod sides;
#[cfg(test)]
mod tests;
mod view;

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::git_program::Git;
use omp_acp_base::store::{create_private, short_name};
use omp_acp_base::util::code_span;
use omp_acp_policy::environment::Environment;

use self::exchange::Exchanger;
use self::place::{Claim, Place};
use self::settings::Settings;
use self::sides::Sides;
use self::view::View;
use super::mount::Mount;

#[derive(Default)]
pub struct Repository {
    mounts: Vec<Mount>,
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
                Claim::Unconfirmed(_) => repositories.push(Self::unconfirmed(top, disk)),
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

    fn unconfirmed(top: &Path, disk: Disk) -> Self {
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
        repository
    }

    fn open(view: &View, folder: &Path, environment: &Environment) -> io::Result<Self> {
        let Place { top, git_directory, .. } = view.place;
        let settings = match view.git {
            Some(git) => Settings::read(git, view.place, environment, view.disk),
            None => Err(io::Error::other("git is not installed")),
        };
        let mut repository = Self::default();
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

    /// They go over the sandbox's directories.
    pub fn mounts(&self) -> Vec<Mount> {
        self.mounts.clone()
    }

    /// Whether the last exchange left something to try again.
    pub fn is_unfinished(&self) -> bool {
        self.exchanger.as_ref().is_some_and(Exchanger::is_unfinished)
    }

    /// Gives each side what the other has changed. Returns what the user is to be told.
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
