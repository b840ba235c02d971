//! Carrying out a committed journal, for the first time or after a kill.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;

use super::decide::{Reason, Verdict, decide};
use super::journal::JournalEntry;
use super::{Fate, survey};
use crate::Version;

/// What a new folder's owner may do until all its files are in it.
const OWNER_MAY_ALL: u32 = 0o700;

/// In their order. Files come back before any is deleted, as far as they have room.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    Create,
    Replace,
    Remove,
    CreateInClearedPlace,
    SetFolderMode,
}

pub struct Replay<'a> {
    actions: VecDeque<(Action, &'a JournalEntry)>,
    fates: BTreeMap<PathBuf, Fate>,
    /// A file has failed to come back, so any file that is to go may be its only copy.
    is_file_missing: bool,
}

impl<'a> Replay<'a> {
    /// Decides once more, since time has passed: after a kill, any amount of it.
    pub fn new(entries: &'a [JournalEntry], disk: Disk) -> Self {
        let cases = survey::of_journal(entries, disk);
        let verdicts = decide(&cases, &|_, _| false);
        let mut fates = BTreeMap::new();
        let mut actions = Vec::new();
        for entry in entries {
            let verdict = verdicts[entry.path.as_path()];
            let fate = match verdict {
                Verdict::Keep(reason) => Fate::Kept(reason.to_string()),
                Verdict::AlreadyThere | Verdict::Change => Fate::of_reaching(&entry.goal),
            };
            fates.insert(entry.path.clone(), fate);
            if verdict == Verdict::Change {
                let on_disk = &cases[&entry.path].on_disk;
                for action in actions_of(entry, &on_disk.now, on_disk.non_folder.is_some()) {
                    actions.push((*action, entry));
                }
            }
        }
        actions.sort_by(|(action, entry), (other_action, other)| {
            let by_path = match action {
                Action::Remove | Action::SetFolderMode => other.path.cmp(&entry.path),
                _ => entry.path.cmp(&other.path),
            };
            action.cmp(other_action).then(by_path)
        });
        Self {
            actions: actions.into(),
            fates,
            is_file_missing: false,
        }
    }

    pub fn finish(mut self, disk: Disk) -> BTreeMap<PathBuf, Fate> {
        while self.advance(disk) {}
        self.fates
    }

    /// False if there was nothing left to do.
    pub fn advance(&mut self, disk: Disk) -> bool {
        let Some((action, entry)) = self.actions.pop_front() else {
            return false;
        };
        if matches!(self.fates[&entry.path], Fate::Kept(_)) {
            return true;
        }
        if let Err(error) = self.perform(action, entry, disk) {
            self.is_file_missing |= entry.goal.is_file();
            self.fates.insert(entry.path.clone(), Fate::Kept(error.to_string()));
        }
        true
    }

    fn perform(&self, action: Action, entry: &JournalEntry, disk: Disk) -> io::Result<()> {
        let on_disk = survey::look_at(&entry.path, disk);
        if let Some(non_folder) = on_disk.non_folder {
            return Err(io::Error::other(non_folder.reason()));
        }
        let is_as_expected = match action {
            Action::Create | Action::CreateInClearedPlace => on_disk.now == Version::Absent,
            Action::Replace | Action::Remove => on_disk.now == entry.from,
            Action::SetFolderMode => on_disk.now.is_folder(),
        };
        if !is_as_expected {
            return Err(io::Error::other(Reason::ChangedSince));
        }
        match (action, &entry.goal) {
            (Action::Remove, _) if entry.from.is_folder() => fs::remove_dir(&entry.path),
            (Action::Remove, _) if self.is_file_missing => Err(io::Error::other(Reason::HalfOfMove)),
            (Action::Remove, _) => fs::remove_file(&entry.path),
            (Action::SetFolderMode, Version::Folder { mode }) => set_mode(&entry.path, *mode),
            (_, Version::Folder { mode }) => {
                create_parents(&entry.path)?;
                DirBuilder::new().mode(mode | OWNER_MAY_ALL).create(&entry.path)?;
                set_mode(&entry.path, mode | OWNER_MAY_ALL)
            }
            _ => {
                create_parents(&entry.path)?;
                fs::rename(&entry.staged, &entry.path)
            }
        }
    }
}

fn actions_of(entry: &JournalEntry, now: &Version, has_non_folder: bool) -> &'static [Action] {
    use Action::{Create, CreateInClearedPlace, Remove, Replace, SetFolderMode};
    match (now, &entry.goal) {
        (_, Version::Absent) => &[Remove],
        (Version::Absent, Version::Folder { .. }) if has_non_folder => &[CreateInClearedPlace, SetFolderMode],
        (Version::Absent, Version::Folder { .. }) => &[Create, SetFolderMode],
        (Version::Absent, _) if has_non_folder => &[CreateInClearedPlace],
        (Version::Absent, _) => &[Create],
        (Version::Folder { .. }, Version::Folder { .. }) => &[SetFolderMode],
        (Version::Folder { .. }, _) => &[Remove, CreateInClearedPlace],
        (_, Version::Folder { .. }) => &[Remove, CreateInClearedPlace, SetFolderMode],
        _ => &[Replace],
    }
}

fn create_parents(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path.with_file_name(""))
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}
