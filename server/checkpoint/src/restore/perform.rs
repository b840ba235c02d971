//! Carrying out a committed journal, for the first time or after a kill.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::collections::{BTreeMap, VecDeque};
use std::fs::{
    DirBuilder, Permissions, {self},
};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;

use super::decide::{Reason, Verdict, decide};
use super::journal::Step;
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

pub struct Run<'a> {
    actions: VecDeque<(Action, &'a Step)>,
    fates: BTreeMap<PathBuf, Fate>,
    /// A file has failed to come back, so any file that is to go may be its only copy.
    is_file_missing: bool,
}

impl<'a> Run<'a> {
    /// Decides once more, since time has passed: after a kill, any amount of it.
    pub fn new(steps: &'a [Step], disk: Disk) -> Self {
        let cases = survey::of_steps(steps, disk);
        let verdicts = decide(&cases, &|_, _| false);
        let mut fates = BTreeMap::new();
        let mut actions = Vec::new();
        for step in steps {
            let verdict = verdicts[step.path.as_path()];
            let fate = match verdict {
                Verdict::Keep(reason) => Fate::Kept(reason.to_string()),
                Verdict::AlreadyThere | Verdict::Change => Fate::of_reaching(&step.goal),
            };
            fates.insert(step.path.clone(), fate);
            if verdict == Verdict::Change {
                let place = &cases[&step.path].place;
                for action in actions_of(step, &place.now, place.barrier.is_some()) {
                    actions.push((*action, step));
                }
            }
        }
        actions.sort_by(|(action, step), (other_action, other)| {
            let by_path = match action {
                Action::Remove | Action::SetFolderMode => other.path.cmp(&step.path),
                _ => step.path.cmp(&other.path),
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
        let Some((action, step)) = self.actions.pop_front() else {
            return false;
        };
        if matches!(self.fates[&step.path], Fate::Kept(_)) {
            return true;
        }
        if let Err(error) = self.perform(action, step, disk) {
            self.is_file_missing |= step.goal.is_file();
            self.fates.insert(step.path.clone(), Fate::Kept(error.to_string()));
        }
        true
    }

    fn perform(&self, action: Action, step: &Step, disk: Disk) -> io::Result<()> {
        let place = survey::place_of(&step.path, disk);
        if let Some(barrier) = place.barrier {
            return Err(io::Error::other(barrier.reason()));
        }
        let is_as_expected = match action {
            Action::Create | Action::CreateInClearedPlace => place.now == Version::Absent,
            Action::Replace | Action::Remove => place.now == step.from,
            Action::SetFolderMode => place.now.is_folder(),
        };
        if !is_as_expected {
            return Err(io::Error::other(Reason::ChangedSince));
        }
        match (action, &step.goal) {
            (Action::Remove, _) if step.from.is_folder() => fs::remove_dir(&step.path),
            (Action::Remove, _) if self.is_file_missing => Err(io::Error::other(Reason::HalfOfMove)),
            (Action::Remove, _) => fs::remove_file(&step.path),
            (Action::SetFolderMode, Version::Folder { mode }) => set_mode(&step.path, *mode),
            (_, Version::Folder { mode }) => {
                create_parents(&step.path)?;
                DirBuilder::new().mode(mode | OWNER_MAY_ALL).create(&step.path)?;
                set_mode(&step.path, mode | OWNER_MAY_ALL)
            }
            _ => {
                create_parents(&step.path)?;
                fs::rename(&step.staged, &step.path)
            }
        }
    }
}

fn actions_of(step: &Step, now: &Version, has_barrier: bool) -> &'static [Action] {
    use Action::{Create, CreateInClearedPlace, Remove, Replace, SetFolderMode};
    match (now, &step.goal) {
        (_, Version::Absent) => &[Remove],
        (Version::Absent, Version::Folder { .. }) if has_barrier => &[CreateInClearedPlace, SetFolderMode],
        (Version::Absent, Version::Folder { .. }) => &[Create, SetFolderMode],
        (Version::Absent, _) if has_barrier => &[CreateInClearedPlace],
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
