//! The files in a thread's directories that something outside the sandbox would run or obey.
//!
//! What exists is mounted read-only. The kernel cannot close a link, or a name that does not exist, so those are
//! watched: what appears is set aside, and what changes is put back.

mod accepted;
mod aside;
mod journal;
mod leads;
mod mender;
mod replacements;
mod report;
mod search;
mod snapshot;
mod spot;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{io, mem};

use omp_acp_policy::limits;
use omp_acp_policy::plain_files::has_protected_name;

use self::accepted::{Accepted, Hold, Item, MOUNT_PATH_BYTES};
use self::aside::Aside;
use self::journal::{Journal, Record};
use self::mender::Mender;
use self::report::Report;
use self::search::{Author, Found, Listing, Search};
use self::snapshot::{Content, Detail, Snapshot};
use self::spot::{Ground, Identity, Spot, Status};
use super::mount::Mount;
use crate::disk::Disk;

pub struct Protection {
    ground: Ground,
    also: Vec<PathBuf>,
    /// The real paths of `also`, and the links on the way to them.
    also_real: Vec<PathBuf>,
    /// The other hard links of protected files.
    other_names: BTreeSet<PathBuf>,
    /// All that is protected whatever its name.
    leads: BTreeSet<PathBuf>,
    /// One for each directory.
    listings: Vec<Listing>,
    accepted: Accepted,
    sockets: BTreeMap<PathBuf, Identity>,
    /// A socket or a pipe of the user's has appeared since the last mounts.
    has_open_socket: bool,
    aside: Aside,
    journal: Journal,
    /// What has not been told yet.
    report: Report,
    /// The last look's failures, so that one that lasts is told once.
    told: BTreeMap<PathBuf, String>,
}

pub struct Scope {
    pub directories: Vec<PathBuf>,
    /// Protected whatever their names.
    pub also: Vec<PathBuf>,
    /// Out of the sandbox's reach, and so never looked at.
    pub covered: Vec<PathBuf>,
    /// For copies of the protected files. It lasts from one sandbox of the thread to the next.
    pub folder: PathBuf,
    /// Where what is set aside goes. It outlasts the thread's sandbox.
    pub aside: PathBuf,
}

impl Protection {
    /// Takes all that is there now for the user's, unless the last daemon ended while something ran. What that has
    /// left is set aside first, and the next [`Self::set_aside`] tells of it.
    pub fn survey(scope: Scope, disk: Disk) -> io::Result<Self> {
        if scope.directories.is_empty() {
            return Err(io::Error::other("a sandbox needs a directory"));
        }
        let mut covered = scope.covered;
        covered.extend([scope.folder.clone(), scope.aside.clone()]);
        // A directory is open to the sandbox even inside a folder that is otherwise closed.
        covered.retain(|folder| !scope.directories.iter().any(|directory| directory.starts_with(folder)));
        let mut protection = Self {
            listings: scope.directories.iter().map(|_| Listing::default()).collect(),
            ground: Ground {
                directories: scope.directories,
                covered,
            },
            also: scope.also,
            also_real: Vec::new(),
            other_names: BTreeSet::new(),
            leads: BTreeSet::new(),
            accepted: Accepted::default(),
            sockets: BTreeMap::new(),
            has_open_socket: false,
            aside: Aside::new(scope.aside),
            journal: Journal::new(&scope.folder),
            report: Report::default(),
            told: BTreeMap::new(),
        };
        protection.recover(disk);
        protection.accepted.is_unsaved = true;
        protection.accept_all(disk)?;
        protection.set_running(false, disk)?;
        Ok(protection)
    }

    /// They go over the thread's directories. The sandbox is about to be made with them.
    pub fn mounts(&mut self) -> Vec<Mount> {
        let mut mounts = Vec::new();
        for at in self.accepted.mount_all() {
            let source = at.clone();
            mounts.push(Mount::ReadOnly { source, at });
        }
        self.has_open_socket = false;
        for (index, socket) in self.sockets.keys().enumerate() {
            if index < limits::HIDDEN_SOCKETS && socket.as_os_str().len() <= MOUNT_PATH_BYTES {
                mounts.push(Mount::Hidden(socket.clone()));
            } else {
                let failure = "is a socket or a pipe that could not be hidden from the sandbox";
                self.report.failures.insert(socket.clone(), failure.into());
            }
        }
        mounts
    }

    /// Records whether anything may run in the sandbox from now on, in case the daemon is killed.
    pub fn set_running(&mut self, is_running: bool, disk: Disk) -> io::Result<()> {
        self.save(disk)?;
        self.journal.set_running(is_running, disk)
    }

    /// Takes what has changed for the user's, because nothing ran in the sandbox meanwhile, or the user allowed it.
    pub fn accept_all(&mut self, disk: Disk) -> io::Result<()> {
        self.also_real = self.also.iter().flat_map(|path| leads::way_to(path, disk)).collect();
        self.leads = self.all_leads();
        let found = self.search(Author::User);
        self.follow_moves(&found);
        for path in self.missing_from(&found) {
            self.accepted.remove(&path);
            self.accepted.is_unsaved = true;
        }
        let mut changed = self.changed_in(&found);
        // There are only so many mounts. They go to the top level first, and then to folders, which are costly to watch.
        changed.sort_by_cached_key(|(path, status)| {
            let depth = self.ground.split(path).map_or(0, |(_, inside)| inside.iter().count());
            (depth > 1, !status.is_folder(), depth)
        });
        for (path, _) in changed {
            self.adopt(&path, disk);
        }
        self.note_sockets(found.sockets, Author::User);
        self.adopt_new_leads(disk);
        self.save(disk)
    }

    /// Adds to [`Scope::also`]. What is at these paths now is taken as it is.
    pub fn protect_also(&mut self, paths: Vec<PathBuf>, disk: Disk) -> io::Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        for path in paths {
            self.also_real.extend(leads::way_to(&path, disk));
            self.also.push(path);
        }
        self.adopt_new_leads(disk);
        self.save(disk)
    }

    /// Fails for a real path that is protected under a plain name, since nobody is asked about a write to that.
    pub fn check_write(&self, file: &Path) -> io::Result<()> {
        let is_lead = file.ancestors().any(|outer| self.leads.contains(outer));
        let mut directories = self.ground.directories.iter();
        if is_lead && !directories.any(|directory| has_protected_name(directory, file)) {
            return Err(io::Error::other(
                "git, an editor or an agent may run this file, so only a command outside the sandbox can change it",
            ));
        }
        Ok(())
    }

    /// Takes the present state of this one real path for the user's.
    pub fn accept(&mut self, file: &Path, disk: Disk) -> io::Result<()> {
        let found = self.search(Author::Anyone);
        let holding = found.protected.iter().find(|(path, _)| file.starts_with(path));
        match holding {
            None => {
                for path in self.missing_from(&found) {
                    if path.starts_with(file) || file.starts_with(&path) {
                        self.accepted.remove(&path);
                        self.accepted.is_unsaved = true;
                    }
                }
            }
            Some((path, status)) if path == file || self.is_held(path, status) => self.adopt(path, disk),
            Some((folder, _)) => self.accept_inside(folder, file, disk)?,
        }
        self.adopt_new_leads(disk);
        self.save(disk)
    }

    /// Whether new mounts would close something that the last ones leave open.
    pub fn wants_new_mounts(&self) -> bool {
        let mut items = self.accepted.items().values();
        self.has_open_socket || items.any(|item| matches!(item.hold, Hold::Mountable(_)))
    }

    /// Moves away what the sandbox may have left, and puts back what it may have changed.
    /// Returns what the user and the model are to be told.
    pub fn set_aside(&mut self, disk: Disk) -> Vec<String> {
        let found = self.search(Author::Anyone);
        self.follow_moves(&found);
        let missing = self.missing_from(&found);
        for (path, _) in self.changed_in(&found) {
            match self.judge(&path, disk) {
                Err(error) if !spot::is_gone(&error) => self.report.not_mended(&path, &error),
                _ => {}
            }
        }
        for path in missing {
            if let Err(error) = self.bring_back(&path, disk) {
                self.report.not_mended(&path, &error);
            }
        }
        self.note_sockets(found.sockets, Author::Anyone);
        self.adopt_new_leads(disk);
        if let Err(error) = self.save(disk) {
            let failure = format!("could not be written: {error}");
            self.report.failures.insert(self.journal.path().to_owned(), failure);
        }
        let mut report = mem::take(&mut self.report);
        let told = mem::replace(&mut self.told, report.failures.clone());
        report.failures.retain(|path, failure| told.get(path) != Some(failure));
        report.message(&self.ground.directories[0]).into_iter().collect()
    }

    fn search(&mut self, author: Author) -> Found {
        self.accepted.renew_histories(&self.ground);
        let mut search = Search::new(&self.ground, author, &mut self.report);
        for (directory, listing) in self.ground.directories.iter().zip(&mut self.listings) {
            search.directory(directory, listing);
        }
        for lead in &self.leads {
            search.path(lead);
        }
        search.finish()
    }

    fn is_held(&self, path: &Path, status: &Status) -> bool {
        let item = self.accepted.items().get(path);
        item.is_some_and(|item| item.is_mounted() && item.identity == status.identity())
    }

    fn missing_from(&self, found: &Found) -> Vec<PathBuf> {
        let paths = self.accepted.items().keys();
        paths
            .filter(|path| !found.protected.contains_key(*path))
            .cloned()
            .collect()
    }

    /// What is new, or not shown by its stamps to be as it was.
    fn changed_in(&self, found: &Found) -> Vec<(PathBuf, Status)> {
        let changed = found
            .protected
            .iter()
            .filter(|(path, status)| !self.is_unchanged(path, status));
        changed.map(|(path, status)| (path.clone(), *status)).collect()
    }

    fn is_unchanged(&self, path: &Path, status: &Status) -> bool {
        let Some(item) = self.accepted.items().get(path) else {
            return false;
        };
        if item.snapshot.stamp != Some(status.stamp) {
            return false;
        }
        if item.is_mounted() || !item.is_folder() {
            return true;
        }
        self.ground
            .find(path)
            .is_ok_and(|place| item.snapshot.is_current(place.spot()))
    }

    /// A renamed folder takes the protected files in it along, mounts and all.
    fn follow_moves(&mut self, found: &Found) {
        let mut displaced = BTreeMap::new();
        for (path, item) in self.accepted.items() {
            if found
                .protected
                .get(path)
                .is_none_or(|status| status.identity() != item.identity)
            {
                displaced.insert(item.identity, path.clone());
            }
        }
        let mut moved = Vec::new();
        for (path, status) in &found.protected {
            let Some(earlier) = displaced.get(&status.identity()) else {
                continue;
            };
            let item = &self.accepted.items()[earlier];
            // A file that is only watched can be given any name, and a link means something else in another place.
            let is_link = matches!(item.snapshot.content, Content::Link(_));
            let has_same_meaning = earlier.file_name() == path.file_name() && !is_link && !self.leads.contains(path);
            if (item.is_mounted() || has_same_meaning) && !self.is_held(path, status) {
                moved.extend(self.accepted.remove(earlier).map(|item| (path.clone(), item)));
                displaced.remove(&status.identity());
            }
        }
        for (path, item) in moved {
            self.accepted.insert(path, item);
            self.accepted.is_unsaved = true;
        }
    }

    fn adopt(&mut self, path: &Path, disk: Disk) {
        let place = self.ground.find(path);
        match place.and_then(|place| self.accepted.adopt(place.spot(), path, &mut self.report, disk)) {
            Err(error) if !spot::is_gone(&error) => self.report.not_checked(path, &error),
            _ => {}
        }
    }

    /// The rest of the folder may be the sandbox's work.
    fn accept_inside(&mut self, folder: &Path, file: &Path, disk: Disk) -> io::Result<()> {
        let place = self.ground.find(folder)?;
        let newer = self
            .accepted
            .copy(place.spot(), folder, Detail::Whole, &mut self.report)?;
        let mut snapshot = match self.accepted.remove(folder) {
            Some(item) if !item.is_mounted() => item.snapshot,
            _ => Snapshot::unstamped(Content::Folder(BTreeMap::new())),
        };
        snapshot.graft(newer, file.strip_prefix(folder).map_err(io::Error::other)?);
        self.accepted.adopt_as(snapshot, place.spot(), folder, disk);
        Ok(())
    }

    /// Accepts a change that only the user can have made, and undoes any other.
    fn judge(&mut self, path: &Path, disk: Disk) -> io::Result<()> {
        let place = self.ground.find(path)?;
        let spot = place.spot();
        let status = spot.existing()?;
        if self.is_held(path, &status) {
            self.refresh_mounted(spot, path, disk);
            return Ok(());
        }
        let earlier = self.accepted.remove(path);
        // An outline is nothing to put back.
        let Some(item) = earlier.filter(|item| !(item.is_mounted() && item.is_folder())) else {
            if let Some(returned) = self.mender(disk).clear(spot, path)? {
                self.accepted.adopt_as(returned, spot, path, disk);
            }
            return Ok(());
        };
        match self.users_replacement(&item, spot, path) {
            Some(replacement) => self.accepted.adopt_as(replacement, spot, path, disk),
            None => self.mend(item, spot, path, disk),
        }
        Ok(())
    }

    /// The copy of a mounted file serves when the mount has ended.
    fn refresh_mounted(&mut self, spot: Spot, path: &Path, disk: Disk) {
        let Some(mut item) = self.accepted.remove(path) else {
            return;
        };
        let detail = if item.is_folder() {
            Detail::Outline
        } else {
            Detail::Whole
        };
        if let Ok(snapshot) = self.accepted.copy(spot, path, detail, &mut self.report)
            && spot.existing().is_ok_and(|status| status.identity() == item.identity)
        {
            item.leads = leads::of(path, &snapshot, disk);
            item.snapshot = snapshot;
        }
        self.accepted.insert(path.to_owned(), item);
    }

    fn users_replacement(&mut self, item: &Item, spot: Spot, path: &Path) -> Option<Snapshot> {
        let Hold::Mounted(pin) = &item.hold else {
            return None;
        };
        // The copy comes first, so that the history covers the time in which it was made.
        let snapshot = self.accepted.copy(spot, path, Detail::Whole, &mut self.report).ok()?;
        let is_users = self.accepted.replacements.is_replaced_once(pin.key.as_ref()?, spot);
        // A write through a second name leaves no trace in the history.
        let has_one_name = !spot.existing().ok()?.has_other_names;
        (is_users && has_one_name).then_some(snapshot)
    }

    fn bring_back(&mut self, path: &Path, disk: Disk) -> io::Result<()> {
        if self.accepted.items().get(path).is_some_and(Item::is_mounted) {
            // Only the user can have deleted it.
            self.accepted.remove(path);
            self.accepted.is_unsaved = true;
            return Ok(());
        }
        let place = self.ground.make_parents(path)?;
        if let Some(item) = self.accepted.remove(path) {
            self.mend(item, place.spot(), path, disk);
        }
        Ok(())
    }

    fn mend(&mut self, mut item: Item, spot: Spot, path: &Path, disk: Disk) {
        self.accepted.is_unsaved |= item.is_mounted();
        if self.mender(disk).mend(spot, path, &mut item.snapshot) {
            self.accepted.adopt_as(item.snapshot, spot, path, disk);
        } else if self.report.lost.last().is_none_or(|lost| lost != path) {
            self.accepted.watch(item.snapshot, item.leads, spot, path);
        }
    }

    fn mender(&mut self, disk: Disk) -> Mender<'_> {
        Mender {
            ground: &self.ground,
            aside: &mut self.aside,
            report: &mut self.report,
            disk,
        }
    }

    fn all_leads(&self) -> BTreeSet<PathBuf> {
        let of_items = self.accepted.items().values().flat_map(|item| &item.leads);
        let all = of_items.chain(&self.also_real).chain(&self.other_names);
        all.filter(|path| self.ground.holds(path)).cloned().collect()
    }

    /// What the user's files have newly come to lead to was plain until now, and is taken as it is.
    fn adopt_new_leads(&mut self, disk: Disk) {
        loop {
            let mut shared = mem::take(&mut self.accepted.shared);
            shared.retain(|file| self.accepted.searched.insert(*file));
            if !shared.is_empty() {
                self.other_names
                    .extend(search::names_of(&shared, &self.ground, &mut self.report));
            }
            let new: Vec<PathBuf> = self.all_leads().difference(&self.leads).cloned().collect();
            if new.is_empty() {
                return;
            }
            self.accepted.is_unsaved = true;
            for path in new {
                let is_in_item = path.ancestors().any(|outer| self.accepted.items().contains_key(outer));
                if !is_in_item {
                    self.adopt(&path, disk);
                    self.accepted.remove_inside(&path);
                }
                self.leads.insert(path);
            }
        }
    }

    fn note_sockets(&mut self, mut sockets: BTreeMap<PathBuf, Identity>, author: Author) {
        for (path, item) in self.accepted.items() {
            for inner in item.snapshot.sockets(path) {
                // A mount on what is no longer there would keep the sandbox from starting.
                let status = self.ground.find(&inner).and_then(|place| place.spot().existing());
                if let Ok(status) = status
                    && spot::is_socket_or_pipe(status.kind)
                {
                    sockets.insert(inner, status.identity());
                }
            }
        }
        let is_new = |(path, identity)| self.sockets.get(path) != Some(identity);
        if author == Author::User && sockets.iter().any(is_new) {
            self.has_open_socket = true;
        }
        self.sockets = sockets;
    }

    fn save(&mut self, disk: Disk) -> io::Result<()> {
        if !self.accepted.is_unsaved {
            return Ok(());
        }
        let mut accepted = Vec::new();
        for (path, item) in self.accepted.items() {
            let snapshot = (!item.is_mounted()).then(|| item.snapshot.clone());
            accepted.push((path.into(), snapshot));
        }
        let directories = self.ground.directories.iter().map(Into::into).collect();
        let leads = self.leads.iter().map(Into::into).collect();
        self.journal.write(&Record::new(directories, leads, accepted), disk)?;
        self.accepted.is_unsaved = false;
        Ok(())
    }

    /// Undoes what a command has left whose daemon was killed.
    fn recover(&mut self, disk: Disk) {
        let record = match self.journal.interrupted(disk) {
            Ok(None) => return,
            Ok(Some(record)) => record,
            Err(error) => {
                self.report.is_after_crash = true;
                let cause = format!("the record of what was there cannot be used, as {error}");
                self.report.not_checked(&self.ground.directories[0], &cause);
                return;
            }
        };
        self.report.is_after_crash = true;
        let leads = record.leads.into_iter().map(PathBuf::from);
        self.leads = leads.filter(|path| self.ground.holds(path)).collect();
        let mut left = self.search(Author::Anyone).protected;
        left.retain(|path, _| record.directories.iter().any(|directory| path.starts_with(directory)));
        for (path, _) in &record.accepted {
            left.remove(Path::new(path));
        }
        for path in left.keys() {
            let place = self.ground.find(path);
            if let Err(error) = place.and_then(|place| self.mender(disk).clear(place.spot(), path)) {
                self.report.not_mended(path, &error);
            }
        }
        for (path, snapshot) in record.accepted {
            let path = Path::new(&path);
            if let Some(mut snapshot) = snapshot
                && self.ground.holds(path)
            {
                match self.ground.make_parents(path) {
                    Ok(place) => drop(self.mender(disk).mend(place.spot(), path, &mut snapshot)),
                    Err(error) => self.report.not_mended(path, &error),
                }
            }
        }
    }
}
