//! Tells the user's replacement of a mounted file from what a sandbox did to it afterwards.
//!
//! A sandbox cannot rename a file over a mount point. The user can, and that ends the mount.

use std::collections::HashMap;
use std::ffi::OsString;

use super::spot::Spot;
use crate::platform::NameEvent;
use crate::platform::inodes::Notifier;

/// A watched folder's number, and a name in it.
pub type HistoryKey = (i32, OsString);

#[derive(Clone, Copy, PartialEq, Eq)]
enum History {
    Untouched,
    ReplacedOnce,
    Unknown,
}

#[derive(Default)]
pub struct Replacements {
    notifier: Option<Notifier>,
    histories: HashMap<HistoryKey, History>,
    pub has_lost_events: bool,
}

impl Replacements {
    /// Starts this name's history anew. `None` if the kernel has no watch to spare.
    pub fn follow(&mut self, spot: Spot) -> Option<HistoryKey> {
        if self.notifier.is_none() {
            self.notifier = Notifier::new().ok();
        }
        let key = self.key(spot)?;
        self.catch_up();
        self.histories.insert(key.clone(), History::Untouched);
        Some(key)
    }

    /// Whether `spot` still has that key, one file was renamed to it, and nothing has happened to it since.
    pub fn is_replaced_once(&mut self, key: &HistoryKey, spot: Spot) -> bool {
        self.catch_up();
        self.key(spot).as_ref() == Some(key) && self.histories.get(key) == Some(&History::ReplacedOnce)
    }

    pub fn catch_up(&mut self) {
        let Some(notifier) = &self.notifier else {
            return;
        };
        let drained = notifier.drain(|key, event| {
            if let Some(history) = self.histories.get_mut(&key) {
                *history = match (*history, event) {
                    (History::Untouched, NameEvent::Written) => History::Untouched,
                    (History::Untouched, NameEvent::RenamedTo) => History::ReplacedOnce,
                    _ => History::Unknown,
                };
            }
        });
        if drained.is_err() {
            self.histories.clear();
            self.has_lost_events = true;
        }
    }

    fn key(&self, spot: Spot) -> Option<HistoryKey> {
        let folder = self.notifier.as_ref()?.watch(spot.folder).ok()?;
        Some((folder, spot.name.to_owned()))
    }
}
