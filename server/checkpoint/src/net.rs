//! What one or more turns have changed in all.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Change, Entry, Uncopied, Version, Way};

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

/// Where a turn has made its changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Side {
    /// In the user's own files.
    #[default]
    Project,
    /// In the thread's copy of them.
    Copy,
    /// In the user's own files, by applying what waited in the copy.
    Applied,
}

/// One of git's refs before and after, as the text of its file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefMove {
    /// Of the work tree.
    #[serde(with = "super::any_path")]
    pub top: PathBuf,
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Clone, Default)]
pub struct NetChanges {
    /// Of the last turn among them that says so.
    pub side: Side,
    /// Those that can be moved back, in their order.
    pub refs: Vec<RefMove>,
    pub paths: BTreeMap<PathBuf, Net>,
    pub left_out: BTreeSet<String>,
    /// The id and the subject of each.
    pub commits: Vec<(String, String)>,
}

impl RefMove {
    /// Where it comes from and where it goes to, on this way.
    pub fn ends(&self, way: Way) -> (Option<&str>, Option<&str>) {
        match way {
            Way::Back => (self.after.as_deref(), self.before.as_deref()),
            Way::Forward => (self.before.as_deref(), self.after.as_deref()),
        }
    }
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

    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.refs.is_empty()
    }

    /// The paths without the folders that have come or gone.
    pub fn files(&self) -> impl Iterator<Item = (&PathBuf, &Net)> {
        self.paths.iter().filter(|(_, net)| net.is_file())
    }

    /// Keeps what is at or below these paths, or all if there are none.
    pub fn keep_within(&mut self, paths: &[PathBuf]) {
        self.paths
            .retain(|path, _| paths.is_empty() || paths.iter().any(|named| path.starts_with(named)));
    }

    pub fn add(&mut self, entry: Entry) {
        match entry {
            Entry::Written(change) | Entry::Adopted(change) => self.add_change(change, false),
            Entry::Found(change) => self.add_change(change, true),
            Entry::LeftOut(sentence) => {
                self.left_out.insert(sentence);
            }
            Entry::Commit { id, subject } => self.commits.push((id, subject)),
            Entry::Side(side) => self.side = side,
            Entry::Ref(moved) => self.refs.push(moved),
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
