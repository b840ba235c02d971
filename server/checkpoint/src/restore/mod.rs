//! Putting files back as they were before a turn, or after it.
//!
//! All that can fail for lack of room comes first: what will be overwritten is kept in the ledger, and each new file
//! is staged beside its place. From the commit on there are only renames and removals, which a journal lets the next
//! process finish.

mod decide;
mod journal;
mod moves;
mod perform;
mod stage;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use omp_acp_base::disk::Disk;
use omp_acp_base::store::Store;

use self::decide::{Verdict, decide};
use self::journal::{Journal, JournalEntry};
use self::perform::Replay;
use super::{Ledger, NetChanges, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Back,
    Forward,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Restored,
    Deleted,
    /// With the reason, which reads after "Kept `a`: ".
    Kept(String),
}

impl Fate {
    fn of_reaching(goal: &Version) -> Self {
        match goal {
            Version::Absent => Self::Deleted,
            _ => Self::Restored,
        }
    }
}

/// `edited` are the files with unsaved changes in an editor. `commit` runs once all is staged.
/// After an error nothing has been changed. Folders are not in the result.
pub fn apply(
    ledger: &Ledger,
    changes: &NetChanges,
    way: Way,
    edited: &BTreeSet<PathBuf>,
    commit: impl FnOnce() -> io::Result<()>,
    disk: Disk,
) -> io::Result<BTreeMap<PathBuf, Fate>> {
    let Decisions { mut fates, entries } = decide_all(ledger, changes, way, edited, disk)?;
    if entries.is_empty() {
        commit()?;
    } else {
        let mut journal = Journal::begin(ledger, entries, disk)?;
        if let Err(error) = stage::stage_all(&journal.entries, ledger, disk).and_then(|()| commit()) {
            journal.close(disk);
            return Err(error);
        }
        journal.mark_committed(disk);
        fates.extend(Replay::new(&journal.entries, disk).finish(disk));
        journal.close(disk);
    }
    fates.retain(|path, _| changes.paths[path].is_file());
    Ok(fates)
}

/// Finishes what a killed process had committed, and cleans up what it had only staged.
pub fn recover(store: &Store, disk: Disk) {
    for ledger in Ledger::all(store, disk) {
        recover_ledger(&ledger, disk);
    }
}

pub(super) fn recover_ledger(ledger: &Ledger, disk: Disk) {
    for journal in Journal::abandoned(ledger, disk) {
        if journal.is_committed() {
            for (path, fate) in Replay::new(&journal.entries, disk).finish(disk) {
                if let Fate::Kept(reason) = fate {
                    tracing::warn!("an interrupted undo has kept {}: {reason}", path.display());
                }
            }
        }
        journal.close(disk);
    }
}

struct Decisions {
    /// Of the paths that need no entry.
    fates: BTreeMap<PathBuf, Fate>,
    entries: Vec<JournalEntry>,
}

fn decide_all(
    ledger: &Ledger,
    changes: &NetChanges,
    way: Way,
    edited: &BTreeSet<PathBuf>,
    disk: Disk,
) -> io::Result<Decisions> {
    let cases = survey::of_changes(ledger, changes, way, edited, disk)?;
    let verdicts = decide(&cases, &|one, other| survey::are_similar(ledger, one, other, disk));
    let mut fates = BTreeMap::new();
    let mut entries = Vec::new();
    for (path, case) in &cases {
        match verdicts[path.as_path()] {
            Verdict::Keep(reason) => {
                fates.insert(path.clone(), Fate::Kept(reason.to_string()));
            }
            Verdict::AlreadyThere => {
                fates.insert(path.clone(), Fate::of_reaching(&case.goal));
            }
            Verdict::Change => entries.push(JournalEntry {
                path: path.clone(),
                from: case.on_disk.now.clone(),
                goal: case.goal.clone(),
                staged: stage::name_in(&case.on_disk.nearest_folder),
            }),
        }
    }
    Ok(Decisions { fates, entries })
}
