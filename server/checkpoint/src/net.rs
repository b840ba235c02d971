//! What one or more turns have changed in all.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use super::{Change, Entry, Uncopied, Version};

const MOVED_IN: Version = Version::Uncopied(Uncopied::MovedIn);

/// One path, from before its first change to after its last.
#[derive(Clone, Debug)]
pub struct Net {
    pub before: Version,
    pub after: Version,
    /// Something else has changed it between two of these changes.
    pub is_mixed: bool,
    pub is_by_command: bool,
}

#[derive(Default)]
pub struct NetChanges {
    pub paths: BTreeMap<PathBuf, Net>,
    pub left_out: BTreeSet<String>,
    /// The id and the subject of each.
    pub commits: Vec<(String, String)>,
}

impl Net {
    /// False for a folder that has come or gone.
    pub fn is_file(&self) -> bool {
        self.before.is_file() || self.after.is_file()
    }
}

impl NetChanges {
    pub fn of_one(path: PathBuf, before: Version, after: Version) -> Self {
        let mut changes = Self::default();
        changes.add(Entry::Written(Change { path, before, after }));
        changes
    }

    /// The paths without the folders that have come or gone.
    pub fn files(&self) -> impl Iterator<Item = (&PathBuf, &Net)> {
        self.paths.iter().filter(|(_, net)| net.is_file())
    }

    pub(super) fn add(&mut self, entry: Entry) {
        match entry {
            Entry::Written(change) | Entry::Adopted(change) => self.add_change(change, false),
            Entry::Found(change) => self.add_change(change, true),
            Entry::LeftOut(sentence) => {
                self.left_out.insert(sentence);
            }
            Entry::Commit { id, subject } => self.commits.push((id, subject)),
        }
    }

    fn add_change(&mut self, change: Change, is_by_command: bool) {
        if let Some(net) = self.paths.get_mut(&change.path) {
            if net.before == Version::Absent && change.before == MOVED_IN {
                net.before = MOVED_IN;
            }
            net.is_mixed |= net.after != change.before;
            net.is_by_command |= is_by_command;
            net.after = change.after;
            return;
        }
        let net = Net {
            before: change.before,
            after: change.after,
            is_mixed: false,
            is_by_command,
        };
        self.paths.insert(change.path, net);
    }

    /// A file that seemed to come from an unwatched place did not, if another path has lost these very bytes.
    pub(super) fn pair_moves(&mut self) {
        let mut lost = HashSet::new();
        for net in self.paths.values() {
            if net.before.content() != net.after.content() {
                lost.extend(net.before.content().filter(|content| content.size > 0).cloned());
            }
        }
        for net in self.paths.values_mut() {
            if net.before == MOVED_IN && net.after.content().is_some_and(|content| lost.contains(content)) {
                net.before = Version::Absent;
            }
        }
    }

    /// Two versions without a copy may differ.
    pub(super) fn drop_unchanged(&mut self) {
        self.paths
            .retain(|_, net| net.before != net.after || matches!(net.after, Version::Uncopied(_)));
    }
}
