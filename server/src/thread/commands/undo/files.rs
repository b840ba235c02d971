//! Takes files back or forward where their changes were made: in the project, or in the thread's copy.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use omp_acp_base::disk::Disk;
use omp_acp_checkpoint::{Change, Fate, Ledger, NetChanges, Side, Way, restore};

use super::buffers;
use crate::thread::commands::CommandContext;
use crate::thread::copy::{self, OpenCopy};
use crate::thread::{Fault, changes};

/// Stores that these changes are made. If it fails, none is made in the project.
pub type Commit = Box<dyn FnOnce(&Ledger, &[Change], Disk) -> io::Result<()> + Send>;

#[derive(Default)]
pub struct Moved {
    pub fates: BTreeMap<PathBuf, Fate>,
    /// What else the user is to be told.
    pub notes: Vec<String>,
}

impl Moved {
    /// The files that are now as they were meant to be.
    pub fn reached(&self) -> Vec<PathBuf> {
        let reached = self.fates.iter().filter(|(_, fate)| !matches!(fate, Fate::Kept(_)));
        reached.map(|(path, _)| path.clone()).collect()
    }
}

pub fn no_commit() -> Commit {
    Box::new(|_, _, _| Ok(()))
}

/// `None` after a cancel, which changes nothing unless the files are being replaced: then that is finished.
pub async fn go(
    changes: &NetChanges,
    way: Way,
    commit: Commit,
    context: &CommandContext<'_>,
) -> Result<Option<Moved>, Fault> {
    let copy = match changes.side {
        Side::Project => None,
        Side::Copy | Side::Applied => copy::open(context).await?,
    };
    match (changes.side, copy) {
        (Side::Copy, copy) => go_in_copy(changes.clone(), way, commit, copy, context).await.map(Some),
        (_, Some(copy)) => go_with_apply(changes.clone(), way, commit, &copy, context).await,
        (_, None) => go_in_project(changes.clone(), way, commit, context).await,
    }
}

async fn go_in_project(
    changes: NetChanges,
    way: Way,
    commit: Commit,
    context: &CommandContext<'_>,
) -> Result<Option<Moved>, Fault> {
    let buffers = buffers::read(&changes, context).await;
    if context.cancel.is_cancelled() {
        return Ok(None);
    }
    let paths = changes.paths.keys().cloned().collect();
    let replacing = async {
        let unsaved = buffers.unsaved.clone();
        let fates = context.thread.with_ledger(move |ledger, disk| {
            restore::apply(ledger, &changes, way, &unsaved, |made| commit(ledger, made, disk), disk)
        });
        let fates = fates.await.map_err(Fault::Restore)?;
        buffers::bring_up_to_date(&buffers, &fates, context).await;
        let notes = Vec::new();
        Ok(Some(Moved { fates, notes }))
    };
    changes::exempting(context.thread, paths, replacing).await
}

/// What leaves the user's files waits in the copy again.
async fn go_with_apply(
    mut changes: NetChanges,
    way: Way,
    commit: Commit,
    copy: &OpenCopy,
    context: &CommandContext<'_>,
) -> Result<Option<Moved>, Fault> {
    copy.with(|copy, disk| copy.sandbox.bring_in(disk)).await?;
    let Some(mut moved) = go_in_project(changes.clone(), way, commit, context).await? else {
        return Ok(None);
    };
    changes
        .paths
        .retain(|path, _| !matches!(moved.fates.get(path), Some(Fate::Kept(_))));
    moved.notes = copy
        .with(move |copy, disk| copy.sandbox.follow_apply(&changes, way, disk))
        .await?;
    if way == Way::Back {
        moved.notes.push("Those changes wait in the sandbox again.".to_owned());
    }
    Ok(Some(moved))
}

/// `copy` is `None` if it has expired, or if the thread is a fork.
async fn go_in_copy(
    changes: NetChanges,
    way: Way,
    commit: Commit,
    copy: Option<OpenCopy>,
    context: &CommandContext<'_>,
) -> Result<Moved, Fault> {
    let mut moved = Moved::default();
    let mut made = Vec::new();
    if let Some(copy) = copy {
        let in_copy = changes.clone();
        moved.fates = copy
            .with(move |copy, disk| copy.sandbox.go(&in_copy, way, disk))
            .await?;
        for path in moved.reached() {
            let (before, after) = changes.paths[&path].ends(way);
            let (before, after) = (before.clone(), after.clone());
            made.push(Change { path, before, after });
        }
    } else {
        for (path, _) in changes.files() {
            let reason = "it was changed in a copy that this thread does not have";
            moved.fates.insert(path.clone(), Fate::Kept(reason.to_owned()));
        }
    }
    context
        .thread
        .with_ledger(move |ledger, disk| commit(ledger, &made, disk))
        .await?;
    let note = "That was in the sandbox's copy. Your own files are as they were.";
    moved.notes.push(note.to_owned());
    Ok(moved)
}
