//! What one or more turns have changed in all.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::restore::belong_together;
use super::{Change, Entry, Uncopied, Version, Way};

const MOVED_IN: Version = Version::Uncopied(Uncopied::MovedIn);

/// One path, from before its first change to after its last.
#[derive(Clone, Debug)]
pub struct Net {
    pub before: Version,
    pub after: Version,
    /// Each time that something else has changed it between two of these changes: from what, and to what.
    pub gaps: Vec<(Version, Version)>,
    /// One of the changes is known only by its time.
    pub is_by_command: bool,
}

/// A change during a turn that is not taken for the turn's own, unless the user names its path.
#[derive(Clone)]
pub struct Held {
    pub because: HeldBecause,
    pub(super) net: Net,
    /// What the turn had done to the file before git replaced it.
    earlier: Option<Net>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HeldBecause {
    Shared,
    CheckedOut,
}

/// Git's `HEAD` has gone to another branch, or to a commit that the turn has not made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkout {
    pub from: HeadPlace,
    pub to: HeadPlace,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeadPlace {
    pub branch: Option<String>,
    pub commit: Option<String>,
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
    pub held: BTreeMap<PathBuf, Held>,
    /// From before the first to after the last.
    pub checkout: Option<Checkout>,
    /// The id of git's latest stash, before and after.
    pub stash: Option<[Option<String>; 2]>,
    /// Sentences. With any, not all that has changed is known.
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

    /// Where it comes from and where it goes to, on this way.
    pub fn ends(&self, way: Way) -> (&Version, &Version) {
        match way {
            Way::Back => (&self.after, &self.before),
            Way::Forward => (&self.before, &self.after),
        }
    }

    pub fn is_mixed(&self) -> bool {
        !self.gaps.is_empty()
    }

    /// Its changes between the gaps, in the order of this way: where each comes from, and where it goes to.
    pub(super) fn stretches(&self, way: Way) -> Vec<(&Version, &Version)> {
        let mut stretches = Vec::new();
        let mut start = &self.before;
        for (left, found) in &self.gaps {
            stretches.push((start, left));
            start = found;
        }
        stretches.push((start, &self.after));
        match way {
            Way::Forward => stretches,
            Way::Back => stretches.into_iter().rev().map(|(start, end)| (end, start)).collect(),
        }
    }

    fn of(before: Version, after: Version, is_by_command: bool) -> Self {
        Self {
            before,
            after,
            gaps: Vec::new(),
            is_by_command,
        }
    }

    fn extend(&mut self, before: Version, after: Version) {
        if self.before == Version::Absent && before == MOVED_IN {
            self.before = MOVED_IN;
        }
        let left = std::mem::replace(&mut self.after, after);
        if left != before {
            self.gaps.push((left, before));
        }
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

    pub fn held_files(&self, because: HeldBecause) -> impl Iterator<Item = &PathBuf> {
        let held = self.held.iter();
        let files = held.filter(move |(_, held)| held.because == because && held.net.is_file());
        files.map(|(path, _)| path)
    }

    /// Keeps what is at or below these paths, with the folders on its way, or all if there are none.
    /// A held file that is itself named counts as the turn's own.
    pub fn keep_within(&mut self, paths: &[PathBuf]) {
        if paths.is_empty() {
            return;
        }
        for named in paths {
            if let Some(held) = self.held.remove(named) {
                self.paths.entry(named.clone()).or_insert(held.net);
            }
        }
        let is_within = |path: &PathBuf| {
            paths
                .iter()
                .any(|named| path.starts_with(named) || belong_together(path, named))
        };
        let is_on_way = |path: &PathBuf| paths.iter().any(|named| named.starts_with(path));
        self.held.retain(|path, _| is_within(path));
        self.paths
            .retain(|path, net| is_within(path) || (is_on_way(path) && !net.is_file()));
    }

    /// Drops the paths with a change that is known only by its time. Returns the files among them.
    pub fn drop_uncertain(&mut self) -> Vec<PathBuf> {
        let dropped = self.paths.extract_if(.., |_, net| net.is_by_command);
        dropped.filter(|(_, net)| net.is_file()).map(|(path, _)| path).collect()
    }

    /// For a part of a turn: commits and branches belong to no path.
    pub fn drop_git_work(&mut self) {
        self.refs.clear();
        self.commits.clear();
        self.checkout = None;
        self.stash = None;
    }

    pub fn add(&mut self, entry: Entry) {
        match entry {
            Entry::Written(change) | Entry::Adopted(change) => self.add_change(change, false),
            Entry::Found(change) => self.add_change(change, true),
            Entry::Shared(change) => self.hold(change, HeldBecause::Shared, None),
            Entry::CheckedOut(change) => self.add_checked_out(change),
            Entry::Checkout(Checkout { from, to }) => {
                let from = self.checkout.take().map_or(from, |earlier| earlier.from);
                self.checkout = (from != to).then_some(Checkout { from, to });
            }
            Entry::Stash([before, after]) => {
                let before = self.stash.take().map_or(before, |[first, _]| first);
                self.stash = (before != after).then_some([before, after]);
            }
            Entry::LeftOut(sentence) => {
                self.left_out.insert(sentence);
            }
            Entry::Commit { id, subject } => self.commits.push((id, subject)),
            Entry::Side(side) => self.side = side,
            Entry::Ref(moved) => self.refs.push(moved),
            Entry::TakenBack(_) | Entry::PutBack(_) => {}
        }
    }

    fn add_change(&mut self, Change { path, before, after }: Change, is_by_command: bool) {
        let Some(net) = self.paths.get_mut(&path) else {
            self.paths.insert(path, Net::of(before, after, is_by_command));
            return;
        };
        // After a kill, a change that was just recorded may be found again.
        if net.after == after && !matches!(after, Version::Uncopied(_)) && net.before == before {
            return;
        }
        net.is_by_command |= is_by_command;
        net.extend(before, after);
    }

    /// What the turn has done to the file so far was on the other commit. It counts again if git brings that file back.
    fn add_checked_out(&mut self, change: Change) {
        let path = change.path.clone();
        let earlier = self.paths.remove(&path);
        self.hold(change, HeldBecause::CheckedOut, earlier);
        if self.held[&path].net.before == self.held[&path].net.after
            && let Some(earlier) = self.held.remove(&path).and_then(|held| held.earlier)
        {
            self.paths.insert(path, earlier);
        }
    }

    fn hold(&mut self, Change { path, before, after }: Change, because: HeldBecause, earlier: Option<Net>) {
        match self.held.get_mut(&path) {
            Some(held) if held.because == because => held.net.extend(before, after),
            _ => {
                let net = Net::of(before, after, true);
                self.held.insert(path, Held { because, net, earlier });
            }
        }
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
        let may_differ = |net: &Net| net.before != net.after || matches!(net.after, Version::Uncopied(_));
        self.paths.retain(|_, net| may_differ(net));
        self.held.retain(|_, held| may_differ(&held.net));
    }
}
