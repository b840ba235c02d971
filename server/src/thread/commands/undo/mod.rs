//! `/undo` and `/redo`: a turn's files, and its part of the conversation.

mod buffers;
mod files;
mod parts;
mod question;
mod reply;
mod request;
mod target;

use std::io;

use omp_acp_agents::contract::{Direction, Event, RuntimeError, Snapshot};
use omp_acp_base::util::path_list;
use omp_acp_checkpoint::{NetChanges, TurnId, Way};

use self::files::{Commit, Moved};
use self::request::{Extent, Request};
use self::target::Target;
pub use self::target::is_last_turn_elsewhere;
use super::{CommandContext, real_paths};
use crate::thread::jobs::{self, JobFilter};
use crate::thread::{Fault, Message, changes};

const CANCELLED: &str = "Cancelled. Nothing was changed.";

/// What has come of one turn.
enum Attempt {
    /// With what to tell the user.
    Done(String),
    /// No file was changed, for this reason.
    Stopped(String),
}

/// Returns what to tell the user.
pub async fn run(direction: Direction, argument: &str, context: &CommandContext<'_>) -> Result<String, Fault> {
    let Some(Request { extent, has_yes }) = Request::parse(direction, argument) else {
        return Ok(request::usage(direction));
    };
    let words = match extent {
        Extent::Turns(count) => return go_turns(direction, count, has_yes, context).await,
        Extent::Paths(words) => words,
    };
    if context.view.settings.mode.only_reads() {
        let verb = reply::verb(direction);
        return Ok(format!("This mode changes no files. Switch to Ask, then /{verb}."));
    }
    let paths = real_paths(words, context).await;
    match direction {
        Direction::Undo => parts::undo(&paths, has_yes, context).await,
        Direction::Redo => parts::redo(&paths, context).await,
    }
}

async fn go_turns(
    direction: Direction,
    count: usize,
    has_yes: bool,
    context: &CommandContext<'_>,
) -> Result<String, Fault> {
    refuse_if_open_elsewhere(context).await?;
    let mut said = Vec::new();
    let mut has_moved = false;
    for _ in 0..count {
        match go_one_turn(direction, has_yes, context).await {
            Ok(Attempt::Done(text)) => {
                has_moved = true;
                said.push(text);
            }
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
    if has_moved {
        follow_conversation(context).await?;
    }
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

async fn go_one_turn(direction: Direction, has_yes: bool, context: &CommandContext<'_>) -> Result<Attempt, Fault> {
    let verb = reply::verb(direction);
    let Some(target) = target::find(direction, context).await? else {
        return Ok(Attempt::Stopped(format!("There is nothing to {verb}.")));
    };
    let changes = read_changes(target.began.turn, context).await?;
    if context.view.settings.mode.only_reads() && !changes.is_empty() {
        return Ok(Attempt::Stopped(format!(
            "That turn changed files, and this mode changes none. Switch to Ask, then /{verb}."
        )));
    }
    match direction {
        Direction::Undo => undo_turn(target, changes, has_yes, context).await,
        Direction::Redo => redo_turn(target, changes, context).await,
    }
}

async fn undo_turn(
    mut target: Target,
    mut changes: NetChanges,
    has_yes: bool,
    context: &CommandContext<'_>,
) -> Result<Attempt, Fault> {
    let began = target.began.clone();
    let stopping = jobs::stop(context.thread, JobFilter::StartedSince(began.at));
    let Some(stopped) = context.cancel.run_until_cancelled(stopping).await.transpose()? else {
        return Ok(Attempt::Stopped(CANCELLED.to_owned()));
    };
    // They may have written until now.
    if !stopped.is_empty() {
        changes = read_changes(began.turn, context).await?;
    }
    let cancelled = Attempt::Stopped(reply::cancelled(&stopped));
    let confirmed = question::confirm(&mut changes, has_yes, context).await;
    if confirmed.is_err() && !stopped.is_empty() {
        let said = reply::stopped_jobs(&stopped).join(" ");
        context.thread.show(Event::Text(said + "\n"));
    }
    let Some(declined) = confirmed? else {
        return Ok(cancelled);
    };
    let side = changes.side;
    let commit: Commit = Box::new(move |ledger, made, disk| {
        ledger.note_undo(target.began.turn, side, made, disk)?;
        target.take(Direction::Undo, ledger, disk)
    });
    let Some(mut moved) = files::go(&changes, Way::Back, commit, context).await? else {
        return Ok(cancelled);
    };
    moved.fates.extend(declined);
    context.thread.send(Message::DropReports(began.at));
    moved.notes.extend(reply::stopped_jobs(&stopped));
    tell_model_that_remembers("undone", &moved, context).await;
    Ok(Attempt::Done(reply::undone(&began, &changes, &moved, context.view)))
}

async fn redo_turn(mut target: Target, changes: NetChanges, context: &CommandContext<'_>) -> Result<Attempt, Fault> {
    let began = target.began.clone();
    let commit: Commit = Box::new(move |ledger, _, disk| target.take(Direction::Redo, ledger, disk));
    let Some(moved) = files::go(&changes, Way::Forward, commit, context).await? else {
        return Ok(Attempt::Stopped(CANCELLED.to_owned()));
    };
    let (turn, reached) = (began.turn, moved.reached());
    let noted = context.thread.with_ledger(move |ledger, disk| {
        let undos = ledger.timeline(disk)?.undos;
        match undos.into_iter().rfind(|undo| undo.of_turn == turn) {
            Some(undo) => ledger.note_taken_back(undo.id, &reached, disk),
            None => Ok(()),
        }
    });
    parts::warn_if_unstored(noted.await);
    tell_model_that_remembers("redone", &moved, context).await;
    Ok(Attempt::Done(reply::redone(&began, &moved, context.view)))
}

/// For an agent whose conversation cannot go back.
async fn tell_model_that_remembers(what: &str, moved: &Moved, context: &CommandContext<'_>) {
    let names = path_list(&moved.reached(), &context.view.cwd);
    if !context.view.settings.abilities.goes_back && !names.is_empty() {
        parts::tell_model(format!("The user has {what} your changes to {names}."), context).await;
    }
}

async fn read_changes(turn: TurnId, context: &CommandContext<'_>) -> Result<NetChanges, Fault> {
    let thread = context.thread;
    changes::look_again(thread).await;
    if context.view.settings.has_copy {
        thread.threads.waiting(&thread.id, Vec::new()).await?;
    }
    Ok(thread
        .with_ledger(move |ledger, disk| ledger.changes(&[turn], disk))
        .await?)
}

/// A turn that has gone or come back may have changed the model or the to-do list, and the editors must show those
/// that hold now.
async fn follow_conversation(context: &CommandContext<'_>) -> io::Result<()> {
    let view = context.view;
    let Some(file) = view.file.clone().filter(|_| view.settings.abilities.goes_back) else {
        return Ok(());
    };
    let cwd = view.cwd.clone();
    let replayed = context
        .thread
        .threads
        .history(&context.attachment.client, move |history, disk| {
            let mut to_do = Vec::new();
            let choice = history.replay(&Snapshot::take(&file, disk)?, &cwd, &mut |event| {
                if let Event::Plan(entries) = event {
                    to_do = entries;
                }
                true
            })?;
            io::Result::Ok((choice, to_do))
        });
    let (choice, to_do) = replayed.await?;
    context.thread.send(Message::WentBack(choice));
    context.thread.show(Event::Plan(to_do));
    Ok(())
}
