//! One line of a turn's file.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Change, Checkout, RefMove, Side};

/// What has happened in a turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Entry {
    /// By a call that has named its files.
    Written(Change),
    /// While a command ran. It is known only by its time, so it may be the user's.
    Found(Change),
    /// From the copies of an earlier release, which have no modes.
    Adopted(Change),
    /// While another turn's command ran too.
    Shared(Change),
    /// By git, as `HEAD` went to a commit that the turn has not made.
    CheckedOut(Change),
    Checkout(Checkout),
    /// The id of git's latest stash, before and after.
    Stash([Option<String>; 2]),
    /// A sentence about what was not watched.
    LeftOut(String),
    Commit {
        id: String,
        subject: String,
    },
    /// Where the turn has made its changes, unless it is an ordinary one.
    Side(Side),
    Ref(RefMove),
    /// The changes of this path so far no longer count.
    TakenBack(#[serde(with = "super::any_path")] PathBuf),
    /// They count again.
    PutBack(#[serde(with = "super::any_path")] PathBuf),
}

impl Entry {
    pub(super) fn change(&self) -> Option<&Change> {
        match self {
            Self::Written(change)
            | Self::Found(change)
            | Self::Adopted(change)
            | Self::Shared(change)
            | Self::CheckedOut(change) => Some(change),
            _ => None,
        }
    }

    pub(super) fn path_mut(&mut self) -> Option<&mut PathBuf> {
        match self {
            Self::Written(change)
            | Self::Found(change)
            | Self::Adopted(change)
            | Self::Shared(change)
            | Self::CheckedOut(change) => Some(&mut change.path),
            Self::TakenBack(path) | Self::PutBack(path) => Some(path),
            _ => None,
        }
    }
}

/// One turn's entries, without the changes that have been taken back by their paths.
pub(super) fn standing(entries: Vec<Entry>) -> Vec<Entry> {
    let mut taken_back_at: HashMap<PathBuf, Vec<usize>> = HashMap::new();
    for (index, entry) in entries.iter().enumerate() {
        match entry {
            Entry::TakenBack(path) => taken_back_at.entry(path.clone()).or_default().push(index),
            Entry::PutBack(path) => {
                taken_back_at.entry(path.clone()).or_default().pop();
            }
            _ => {}
        }
    }
    let mut standing = Vec::new();
    for (index, entry) in entries.into_iter().enumerate() {
        let times = entry.change().and_then(|change| taken_back_at.get(&change.path));
        if times.and_then(|times| times.last()).is_none_or(|last| *last < index) {
            standing.push(entry);
        }
    }
    standing
}
