//! Putting files back as they were before a turn, or after it.
//!
//! All that can fail for lack of room comes first: what will be overwritten is kept in the ledger, and each new file
//! is staged beside its place. From the commit on there are only renames and removals, which a journal lets the next
//! process finish.

mod databases;
mod decide;
mod journal;
mod merge_back;
mod moves;
mod perform;
mod stage;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use omp_acp_base::disk::Disk;
use omp_acp_base::store::Store;

pub(crate) use self::databases::belong_together;
use self::decide::{Verdict, decide};
use self::journal::{Journal, JournalEntry};
use self::perform::Replay;
use super::{Change, Ledger, NetChanges, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Back,
    Forward,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Restored,
    /// Restored, but for what others have changed in it.
    Merged,
    Deleted,
    /// It was as wanted already.
    Unchanged,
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

/// What an editor has of the files.
#[derive(Clone, Default)]
pub struct Unsaved {
    /// Those that are neither what the turn has found nor what it has left.
    pub texts: BTreeMap<PathBuf, String>,
    /// The editor will be given the restored text. Without that, a file with unsaved text is kept.
    pub can_be_replaced: bool,
}

/// The changes that an undo would make now, by the disk alone.
pub fn preview(ledger: &Ledger, changes: &NetChanges, disk: Disk) -> io::Result<Vec<Change>> {
    Ok(decide_all(ledger, changes, Way::Back, &Unsaved::default(), disk)?.planned)
}

/// `commit` runs once all is staged, and gets the changes that will be made.
/// After an error nothing has been changed. Folders are not in the result.
pub fn apply(
    ledger: &Ledger,
    changes: &NetChanges,
    way: Way,
    unsaved: &Unsaved,
    commit: impl FnOnce(&[Change]) -> io::Result<()>,
    disk: Disk,
) -> io::Result<BTreeMap<PathBuf, Fate>> {
    let Decisions {
        mut fates,
        entries,
        planned,
    } = decide_all(ledger, changes, way, unsaved, disk)?;
    if entries.is_empty() {
        commit(&planned)?;
    } else {
        let mut journal = Journal::begin(ledger, entries, disk)?;
        if let Err(error) = stage::stage_all(&journal.entries, ledger, disk).and_then(|()| commit(&planned)) {
            journal.close(disk);
            return Err(error);
        }
        journal.mark_committed(disk);
        let mut failed = Replay::new(&journal.entries, disk).finish(disk);
        failed.retain(|_, fate| matches!(fate, Fate::Kept(_)));
        fates.extend(failed);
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

#[derive(Default)]
struct Decisions {
    /// If nothing fails.
    fates: BTreeMap<PathBuf, Fate>,
    entries: Vec<JournalEntry>,
    /// The same changes, from what the user has. That may be unsaved text.
    planned: Vec<Change>,
}

fn decide_all(ledger: &Ledger, changes: &NetChanges, way: Way, unsaved: &Unsaved, disk: Disk) -> io::Result<Decisions> {
    let cases = survey::of_changes(ledger, changes, way, unsaved, disk)?;
    let verdicts = decide(&cases, &|one, other| survey::are_similar(ledger, one, other, disk));
    let mut decisions = Decisions::default();
    for (path, case) in &cases {
        let verdict = verdicts[path.as_path()];
        let fate = match verdict {
            Verdict::Keep(reason) => Fate::Kept(reason.to_string()),
            Verdict::AlreadyThere => Fate::Unchanged,
            Verdict::Change if case.merged_from.is_some() => Fate::Merged,
            Verdict::Change => Fate::of_reaching(&case.goal),
        };
        decisions.fates.insert(path.clone(), fate);
        if verdict != Verdict::Change {
            continue;
        }
        decisions.entries.push(JournalEntry {
            path: path.clone(),
            from: case.on_disk.now.clone(),
            goal: case.goal.clone(),
            staged: stage::name_in(&case.on_disk.nearest_folder),
        });
        decisions.planned.push(Change {
            path: path.clone(),
            before: case.merged_from.as_ref().unwrap_or(&case.on_disk.now).clone(),
            after: case.goal.clone(),
        });
    }
    Ok(decisions)
}
