//! `/undo` and `/redo`: a turn's files, and its part of the conversation.

mod buffers;
mod reply;
mod target;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use omp_acp_agents::contract::{Direction, RuntimeError, Snapshot};
use omp_acp_checkpoint::{Fate, NetChanges, Side, Way, restore};
use omp_acp_policy::limits;

use self::target::Target;
use super::CommandContext;
use crate::thread::copy::{self, OpenCopy};
use crate::thread::jobs::{self, JobFilter};
use crate::thread::{Fault, Message, changes};

/// What has come of one turn.
enum Attempt {
    /// With what to tell the user.
    Done(String),
    /// Nothing was changed, for this reason.
    Stopped(String),
}

/// One turn that is about to be taken back, or put back.
struct Going {
    direction: Direction,
    target: Target,
    changes: NetChanges,
}

struct Gone {
    going: Going,
    fates: BTreeMap<PathBuf, Fate>,
    /// What else the user is to be told.
    notes: Vec<String>,
}

impl Going {
    fn way(&self) -> Way {
        match self.direction {
            Direction::Undo => Way::Back,
            Direction::Redo => Way::Forward,
        }
    }
}

/// Returns what to tell the user.
pub async fn run(direction: Direction, argument: &str, context: &CommandContext<'_>) -> Result<String, Fault> {
    let count = match (direction, argument.parse::<usize>()) {
        _ if argument.is_empty() => 1,
        (Direction::Undo, Ok(count @ 1..=limits::UNDO_TURNS)) => count,
        (Direction::Undo, _) => return Ok(format!("Usage: /undo [N], for 1 to {} turns", limits::UNDO_TURNS)),
        (Direction::Redo, _) => return Ok("Usage: /redo".to_owned()),
    };
    refuse_if_open_elsewhere(context).await?;
    let mut said = Vec::new();
    for _ in 0..count {
        match go_one_turn(direction, context).await {
            Ok(Attempt::Done(text)) => said.push(text),
            Ok(Attempt::Stopped(text)) => {
                said.push(text);
                break;
            }
            Err(fault) if said.is_empty() => return Err(fault),
            Err(fault) => {
                said.push(format!("No earlier turn was taken back: {fault}."));
                break;
            }
        }
    }
    follow_choice(context).await?;
    Ok(said.join("\n\n"))
}

async fn refuse_if_open_elsewhere(context: &CommandContext<'_>) -> Result<(), RuntimeError> {
    let agent = &context.thread.threads.pool.agent;
    let environment = &context.attachment.client.environment;
    if let Some(file) = &context.view.file
        && agent.is_open_elsewhere(&context.thread.id, file, environment).await
    {
        return Err(RuntimeError::OpenElsewhere);
    }
    Ok(())
}

/// A cancel changes nothing, unless the files are being replaced: then that is finished.
async fn go_one_turn(direction: Direction, context: &CommandContext<'_>) -> Result<Attempt, Fault> {
    let verb = reply::verb(direction);
    let cancelled = Attempt::Stopped("Cancelled. Nothing was changed.".to_owned());
    let Some(target) = target::find(direction, context).await? else {
        return Ok(Attempt::Stopped(format!("There is nothing to {verb}.")));
    };
    let mut changes = read_changes(&target, context).await?;
    if context.view.settings.mode.only_reads() && !changes.is_empty() {
        return Ok(Attempt::Stopped(format!(
            "That turn changed files, and this mode changes none. Switch to Ask, then /{verb}."
        )));
    }
    let mut stopped = Vec::new();
    if direction == Direction::Undo {
        let stopping = jobs::stop(context.thread, JobFilter::StartedSince(target.began.at));
        let Some(jobs) = context.cancel.run_until_cancelled(stopping).await else {
            return Ok(cancelled);
        };
        stopped = jobs?;
        // They may have written until now.
        if !stopped.is_empty() {
            changes::look_again(context.thread, target.began.turn).await;
            changes = read_changes(&target, context).await?;
        }
    }
    let copy = match changes.side {
        Side::Project => None,
        Side::Copy | Side::Applied => copy::open(context).await?,
    };
    let going = Going {
        direction,
        target,
        changes,
    };
    let gone = match (going.changes.side, copy) {
        (Side::Copy, copy) => Some(go_in_copy(going, copy, context).await?),
        (_, Some(copy)) => go_with_apply(going, &copy, context).await?,
        (_, None) => go_in_project(going, context).await?,
    };
    let Some(Gone { going, fates, notes }) = gone else {
        return Ok(cancelled);
    };
    let summary = reply::UndoSummary {
        direction,
        target: &going.target,
        changes: &going.changes,
        fates: &fates,
        stopped: &stopped,
        notes: &notes,
    };
    Ok(Attempt::Done(summary.text(context.view)))
}

/// `None` after a cancel.
async fn go_in_project(mut going: Going, context: &CommandContext<'_>) -> Result<Option<Gone>, Fault> {
    let buffers = buffers::read(&going.changes, context).await;
    if context.cancel.is_cancelled() {
        return Ok(None);
    }
    let edited = buffers.edited.clone();
    let gone = context.thread.with_ledger(move |ledger, disk| {
        let way = going.way();
        let commit = || going.target.take(going.direction, ledger, disk);
        let fates = restore::apply(ledger, &going.changes, way, &edited, commit, disk)?;
        let notes = Vec::new();
        Ok(Gone { going, fates, notes })
    });
    let gone = gone.await.map_err(Fault::Restore)?;
    buffers::bring_up_to_date(&buffers, &gone.fates, context).await;
    Ok(Some(gone))
}

/// What leaves the user's files waits in the copy again. `None` after a cancel.
async fn go_with_apply(going: Going, copy: &OpenCopy, context: &CommandContext<'_>) -> Result<Option<Gone>, Fault> {
    copy.with(|copy, disk| copy.sandbox.bring_in(disk)).await?;
    let Some(mut gone) = go_in_project(going, context).await? else {
        return Ok(None);
    };
    let way = gone.going.way();
    let mut moved = gone.going.changes.clone();
    moved
        .paths
        .retain(|path, _| !matches!(gone.fates.get(path), Some(Fate::Kept(_))));
    gone.notes = copy
        .with(move |copy, disk| copy.sandbox.follow_apply(&moved, way, disk))
        .await?;
    if way == Way::Back {
        gone.notes.push("Those changes wait in the sandbox again.".to_owned());
    }
    Ok(Some(gone))
}

/// `copy` is `None` if it has expired, and then only the conversation moves.
async fn go_in_copy(mut going: Going, copy: Option<OpenCopy>, context: &CommandContext<'_>) -> Result<Gone, Fault> {
    let (changes, way) = (going.changes.clone(), going.way());
    let fates = match copy {
        Some(copy) => {
            copy.with(move |copy, disk| copy.sandbox.go(&changes, way, disk))
                .await?
        }
        None => BTreeMap::new(),
    };
    let gone = context.thread.with_ledger(move |ledger, disk| {
        going.target.take(going.direction, ledger, disk)?;
        let notes = vec!["That was in the sandbox's copy. Your own files are as they were.".to_owned()];
        io::Result::Ok(Gone { going, fates, notes })
    });
    Ok(gone.await?)
}

/// A job may have changed the copy since the last look at it.
async fn read_changes(target: &Target, context: &CommandContext<'_>) -> Result<NetChanges, Fault> {
    let thread = context.thread;
    if context.view.settings.has_copy {
        thread.threads.waiting(&thread.id, Vec::new()).await?;
    }
    let turn = target.began.turn;
    Ok(thread
        .with_ledger(move |ledger, disk| ledger.changes(&[turn], disk))
        .await?)
}

/// A turn that has gone or come back may have changed the model, and the picker must show the one that will answer.
async fn follow_choice(context: &CommandContext<'_>) -> io::Result<()> {
    let Some(file) = context.view.file.clone() else {
        return Ok(());
    };
    let cwd = context.view.cwd.clone();
    let choice = context
        .thread
        .threads
        .history(&context.attachment.client, move |history, disk| {
            history.replay(&Snapshot::take(&file, disk)?, &cwd, &mut |_| false)
        });
    context.thread.send(Message::WentBack(choice.await?));
    Ok(())
}
