//! Finds the protected names in a thread's directories. Only the folders that have changed are listed again.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::mem;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use omp_acp_policy::limits;
use omp_acp_policy::plain_files::{Area, Treatment, treatment};
use rustix::fs::{Access, AtFlags, FileType};

use super::report::Report;
use super::spot::{self, Ground, Identity, Spot, Stamp, Status};
use crate::checkpoint::Time;

#[derive(Default)]
pub struct Found {
    pub protected: BTreeMap<PathBuf, Status>,
    pub sockets: BTreeMap<PathBuf, Identity>,
}

/// Who may have changed something since the last search.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
    User,
    Anyone,
}

/// What a folder held when it was last listed.
#[derive(Default)]
pub struct Listing {
    /// `None` if it must be listed again.
    stamp: Option<Stamp>,
    /// Protected names, sockets and pipes.
    notable: Vec<(OsString, Treatment)>,
    folders: BTreeMap<OsString, (Area, Listing)>,
}

pub struct Search<'a> {
    ground: &'a Ground,
    author: Author,
    report: &'a mut Report,
    started: Time,
    found: Found,
    /// The folder that is being searched, and its depth.
    path: PathBuf,
    level: usize,
}

impl<'a> Search<'a> {
    pub fn new(ground: &'a Ground, author: Author, report: &'a mut Report) -> Self {
        Self {
            ground,
            author,
            report,
            started: Time::now(),
            found: Found::default(),
            path: PathBuf::new(),
            level: 0,
        }
    }

    pub fn directory(&mut self, directory: &Path, listing: &mut Listing) {
        directory.clone_into(&mut self.path);
        let place = self.ground.find(directory);
        let searched = place.and_then(|place| self.folder(place.spot(), Area::Project, listing));
        if let Err(error) = searched {
            self.report.not_checked(directory, &error);
        }
    }

    /// Looks for a path that is protected whatever its name. A link in the place of a parent is found instead.
    pub fn path(&mut self, path: &Path) {
        match self.follow(path) {
            Err(error) if !spot::is_gone(&error) => self.report.not_checked(path, &error),
            _ => {}
        }
    }

    /// What lies in a protected folder is left to that folder.
    pub fn finish(mut self) -> Found {
        let mut outer: Option<PathBuf> = None;
        self.found.protected.retain(|path, _| {
            if outer.as_ref().is_some_and(|outer| path.starts_with(outer)) {
                return false;
            }
            outer = Some(path.clone());
            true
        });
        self.found
    }

    fn follow(&mut self, path: &Path) -> io::Result<()> {
        let (directory, relative) = self.ground.split(path)?;
        let mut folder = spot::open_directory(directory)?;
        let mut reached = directory.to_owned();
        for name in relative {
            reached.push(name);
            let spot = Spot::new(&folder, name);
            let status = spot.existing()?;
            if reached == path || status.kind == FileType::Symlink {
                self.note(reached, status, Treatment::Protected);
                break;
            }
            folder = spot.force_folder()?;
        }
        Ok(())
    }

    fn note(&mut self, path: PathBuf, status: Status, treatment: Treatment) {
        if self.ground.covers(&path) {
            return;
        }
        if spot::is_socket_or_pipe(status.kind) {
            self.found.sockets.insert(path.clone(), status.identity());
        }
        // A pipe can be read like a file. A socket cannot.
        if treatment != Treatment::Free && status.kind != FileType::Socket {
            self.found.protected.insert(path, status);
        }
    }

    fn folder(&mut self, spot: Spot, area: Area, listing: &mut Listing) -> io::Result<()> {
        let status = spot.existing()?;
        let is_unchanged = listing.stamp == Some(status.stamp);
        if is_unchanged && listing.notable.is_empty() && listing.folders.is_empty() {
            return Ok(());
        }
        if !status.is_folder() || (!is_unchanged && self.ground.covers(&self.path)) {
            return Ok(());
        }
        let Some(folder) = self.enter(spot, &status)? else {
            *listing = Listing::default();
            listing.stamp = Some(status.stamp);
            return Ok(());
        };
        // The name may have been given to another folder meanwhile.
        let opened = Status::of(&folder)?;
        if listing.stamp != Some(opened.stamp) {
            self.list(&folder, area, listing)?;
            listing.stamp = opened.settled_stamp(self.started);
        }
        for (name, treatment) in &listing.notable {
            if let Some(status) = Spot::new(&folder, name).status()? {
                self.note(self.path.join(name), status, *treatment);
            }
        }
        self.level += 1;
        for (name, (area, inner)) in &mut listing.folders {
            self.path.push(name);
            match self.folder(Spot::new(&folder, name), *area, inner) {
                Err(error) if !spot::is_gone(&error) => self.report.not_checked(&self.path, &error),
                _ => {}
            }
            self.path.pop();
        }
        self.level -= 1;
        Ok(())
    }

    /// `None` for a folder that a sandbox cannot enter either, or not without changing its stamp.
    fn enter(&mut self, spot: Spot, status: &Status) -> io::Result<Option<OwnedFd>> {
        let is_shut = || rustix::fs::accessat(spot.folder, spot.name, Access::EXEC_OK, AtFlags::empty()).is_err();
        if status.is_locked() {
            if self.author == Author::User && is_shut() {
                return Ok(None);
            }
            self.report.unlocked.push(self.path.clone());
            return spot.force_folder().map(Some);
        }
        match spot.open_folder() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && is_shut() => Ok(None),
            opened => opened.map(Some),
        }
    }

    fn list(&self, folder: &OwnedFd, area: Area, listing: &mut Listing) -> io::Result<()> {
        let entries = spot::list(folder)?;
        let mut earlier = mem::take(listing).folders;
        for entry in entries {
            match treatment(&entry.name, entry.kind == FileType::Directory, area) {
                Treatment::Entered(inner) if self.level < limits::SEARCHED_LEVELS => {
                    let known = earlier.remove(&entry.name);
                    let known = known.unwrap_or_else(|| (inner, Listing::default()));
                    listing.folders.insert(entry.name, known);
                }
                Treatment::Free if !spot::is_socket_or_pipe(entry.kind) => {}
                treatment => listing.notable.push((entry.name, treatment)),
            }
        }
        Ok(())
    }
}

/// Every name of these files in the thread's directories, caches included. It lists every folder.
pub fn names_of(files: &BTreeSet<Identity>, ground: &Ground, report: &mut Report) -> Vec<PathBuf> {
    let mut names = Vec::new();
    let mut waiting = ground.directories.clone();
    while let Some(path) = waiting.pop() {
        let folder = ground.find(&path).and_then(|place| place.spot().open_folder());
        let listed = folder.and_then(|folder| Ok((Status::of(&folder)?.identity().device, spot::list(&folder)?)));
        let (device, entries) = match listed {
            Ok(listed) => listed,
            Err(error) => {
                report.not_checked(&path, &error);
                continue;
            }
        };
        for entry in entries {
            let inode = entry.inode;
            let inner = path.join(&entry.name);
            if files.contains(&Identity { device, inode }) {
                names.push(inner);
            } else if entry.kind == FileType::Directory && !ground.covers(&inner) {
                waiting.push(inner);
            }
        }
    }
    names
}
