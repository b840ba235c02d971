//! The protected paths that count as the user's, each with what keeps it so.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use omp_acp_policy::limits;
use rustix::fs::FileType;

use super::leads;
use super::replacements::{HistoryKey, Replacements};
use super::report::Report;
use super::snapshot::{Content, Copier, Detail, Snapshot};
use super::spot::{Ground, Identity, Spot, Status};
use crate::disk::Disk;
use crate::platform::inodes;

/// bubblewrap puts a prefix before a path, and the whole must fit the kernel's limit.
pub const MOUNT_PATH_BYTES: usize = 2048;

pub struct Item {
    pub identity: Identity,
    pub hold: Hold,
    /// Only an outline, for a mounted folder.
    pub snapshot: Snapshot,
    /// What is protected because of it.
    pub leads: Vec<PathBuf>,
}

pub enum Hold {
    Watched,
    /// Watched until the next sandbox is made.
    Mountable(Pin),
    /// The mount lasts for as long as the file has a name, wherever it is moved.
    Mounted(Pin),
}

/// Keeps a file's identity from passing to a new one.
pub struct Pin {
    _file: OwnedFd,
    pub key: Option<HistoryKey>,
}

impl Item {
    pub fn is_mounted(&self) -> bool {
        matches!(self.hold, Hold::Mounted(_))
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.snapshot.content, Content::Folder(_) | Content::Unlisted)
    }
}

#[derive(Default)]
pub struct Accepted {
    items: BTreeMap<PathBuf, Item>,
    pins: usize,
    bytes: u64,
    pub replacements: Replacements,
    /// Before the first sandbox, whatever can be mounted will be.
    pub has_sandbox: bool,
    /// Newly accepted files whose other names have not been looked for.
    pub shared: BTreeSet<Identity>,
    /// The files whose other names have been looked for.
    pub searched: BTreeSet<Identity>,
    pub is_unsaved: bool,
}

impl Accepted {
    pub fn items(&self) -> &BTreeMap<PathBuf, Item> {
        &self.items
    }

    pub fn insert(&mut self, path: PathBuf, item: Item) {
        self.remove(&path);
        self.pins += usize::from(!matches!(item.hold, Hold::Watched));
        self.bytes += item.snapshot.bytes();
        self.items.insert(path, item);
    }

    pub fn remove(&mut self, path: &Path) -> Option<Item> {
        let item = self.items.remove(path)?;
        self.pins -= usize::from(!matches!(item.hold, Hold::Watched));
        self.bytes -= item.snapshot.bytes();
        Some(item)
    }

    /// They are part of the folder's own item now.
    pub fn remove_inside(&mut self, folder: &Path) {
        let inside = self
            .items
            .keys()
            .filter(|path| path.starts_with(folder) && *path != folder);
        for path in inside.cloned().collect::<Vec<_>>() {
            self.remove(&path);
        }
    }

    /// Counts every item that can be mounted as mounted, and returns their paths.
    pub fn mount_all(&mut self) -> Vec<PathBuf> {
        self.has_sandbox = true;
        let mut paths = Vec::new();
        for (path, item) in &mut self.items {
            self.is_unsaved |= matches!(item.hold, Hold::Mountable(_));
            if let Hold::Mountable(pin) | Hold::Mounted(pin) = std::mem::replace(&mut item.hold, Hold::Watched) {
                item.hold = Hold::Mounted(pin);
                paths.push(path.clone());
            }
        }
        paths
    }

    /// After the kernel has dropped events, each file that is still in its place gets a new history.
    pub fn renew_histories(&mut self, ground: &Ground) {
        self.replacements.catch_up();
        if !std::mem::take(&mut self.replacements.has_lost_events) {
            return;
        }
        for (path, item) in &mut self.items {
            if let Hold::Mounted(pin) | Hold::Mountable(pin) = &mut item.hold
                && pin.key.take().is_some()
                && let Ok(place) = ground.find(path)
            {
                let key = self.replacements.follow(place.spot());
                if place
                    .spot()
                    .existing()
                    .is_ok_and(|status| status.identity() == item.identity)
                {
                    pin.key = key;
                }
            }
        }
    }

    pub fn copy(&mut self, spot: Spot, path: &Path, detail: Detail, report: &mut Report) -> io::Result<Snapshot> {
        let mut copier = Copier::new(detail, limits::PROTECTED_COPIES_BYTES.saturating_sub(self.bytes));
        let snapshot = copier.take(spot)?;
        if copier.is_incomplete && detail == Detail::Whole {
            report.not_checked(path, &"it is too large to watch, or partly unreadable");
        }
        self.shared.extend(copier.shared);
        Ok(snapshot)
    }

    /// Takes what is at `spot` for the user's.
    pub fn adopt(&mut self, spot: Spot, path: &Path, report: &mut Report, disk: Disk) -> io::Result<()> {
        let status = spot.existing()?;
        let earlier = self.remove(path);
        let hold = match earlier {
            Some(item) if item.is_mounted() && item.identity == status.identity() => item.hold,
            _ => self.hold(spot, path, &status),
        };
        let is_held = status.is_folder() && matches!(hold, Hold::Mounted(_));
        let detail = if is_held { Detail::Outline } else { Detail::Whole };
        let snapshot = self.copy(spot, path, detail, report)?;
        let item = Item {
            identity: status.identity(),
            hold,
            leads: leads::of(path, &snapshot, disk),
            snapshot,
        };
        self.insert(path.to_owned(), item);
        self.is_unsaved = true;
        Ok(())
    }

    /// Takes this snapshot for the user's version of what is at `spot`, which no mount holds.
    pub fn adopt_as(&mut self, snapshot: Snapshot, spot: Spot, path: &Path, disk: Disk) {
        let leads = leads::of(path, &snapshot, disk);
        self.watch(snapshot, leads, spot, path);
        self.is_unsaved = true;
    }

    pub fn watch(&mut self, snapshot: Snapshot, leads: Vec<PathBuf>, spot: Spot, path: &Path) {
        self.remove(path);
        let mut item = Item {
            identity: Identity::default(),
            hold: Hold::Watched,
            snapshot,
            leads,
        };
        if let Ok(status) = spot.existing() {
            item.identity = status.identity();
            item.hold = self.hold(spot, path, &status);
        }
        self.insert(path.to_owned(), item);
    }

    fn hold(&mut self, spot: Spot, path: &Path, status: &Status) -> Hold {
        let can_be_mounted = matches!(status.kind, FileType::Directory | FileType::RegularFile);
        if !can_be_mounted || self.pins >= limits::PROTECTED_MOUNTS || path.as_os_str().len() > MOUNT_PATH_BYTES {
            return Hold::Watched;
        }
        let Ok(file) = inodes::pin(spot.folder, spot.name) else {
            return Hold::Watched;
        };
        let key = if status.is_folder() {
            None
        } else {
            self.replacements.follow(spot)
        };
        let pin = Pin { _file: file, key };
        if self.has_sandbox {
            Hold::Mountable(pin)
        } else {
            Hold::Mounted(pin)
        }
    }
}
