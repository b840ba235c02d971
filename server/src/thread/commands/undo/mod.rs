//! `/undo` and `/redo`: a turn's files, and its part of the conversation.

mod buffers;
mod reply;
mod target;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use omp_acp_agents::contract::{Direction, RuntimeError, Snapshot};
use omp_acp_checkpoint::{Fate, NetChanges, Way, restore};
use omp_acp_policy::limits;

use self::target::Target;
use super::CommandContext;
use crate::thread::jobs::{self, JobFilter};
use crate::thread::{Fault, Message, changes};

/// What has come of one turn.
enum Attempt {
    /// With what to tell the user.
    Done(String),
    /// Nothing was changed, for this reason.
    Stopped(String),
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
    let Some(mut target) = target::find(direction, context).await? else {
        return Ok(Attempt::Stopped(format!("There is nothing to {verb}.")));
    };
    let mut changes = read_changes(&target, context).await?;
    if context.view.settings.mode.only_reads() && !changes.paths.is_empty() {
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
    let Some(buffers) = context
        .cancel
        .run_until_cancelled(buffers::read(&changes, context))
        .await
    else {
        return Ok(cancelled);
    };

    let way = match direction {
        Direction::Undo => Way::Back,
        Direction::Redo => Way::Forward,
    };
    let edited = buffers.edited.clone();
    let (target, changes, fates) = context
        .thread
        .with_ledger(move |ledger, disk| {
            let commit = || target.take(direction, ledger, disk);
            let fates = restore::apply(ledger, &changes, way, &edited, commit, disk);
            (target, changes, fates)
        })
        .await;
    let fates: BTreeMap<PathBuf, Fate> = fates.map_err(Fault::Restore)?;
    buffers::bring_up_to_date(&buffers, &fates, context).await;
    let summary = reply::UndoSummary {
        direction,
        target: &target,
        changes: &changes,
        fates: &fates,
        stopped: &stopped,
    };
    Ok(Attempt::Done(summary.text(context.view)))
}

async fn read_changes(target: &Target, context: &CommandContext<'_>) -> io::Result<NetChanges> {
    let turn = target.began.turn;
    context
        .thread
        .with_ledger(move |ledger, disk| ledger.changes(&[turn], disk))
        .await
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
