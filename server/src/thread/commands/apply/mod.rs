//! `/apply`, `/discard`, and the question at the end of a turn in the sandbox.

mod selection;
mod write;

use std::path::PathBuf;

use omp_acp_agents::contract::{Answer, Question};
use omp_acp_base::util::path_list;
use omp_acp_checkpoint::NetChanges;
use omp_acp_policy::approval::Always;
use omp_acp_policy::permission::Needs;
use omp_acp_policy::rule::Rule;
use omp_acp_policy::rules::Offer;
use omp_acp_sandbox::Waiting;
use tokio_util::sync::CancellationToken;

use self::selection::Selection;
use super::{CommandContext, diff, paths_in};
use crate::thread::copy::{self, OpenCopy};
use crate::thread::rules::{self, StoredRules};
use crate::thread::{Fault, changes, questions};

const NOTHING: &str = "Nothing waits in the sandbox.";

/// Returns what to tell the user.
pub async fn apply(argument: &str, context: &CommandContext<'_>) -> Result<String, Fault> {
    let (copy, paths) = match prepare("apply", argument, context).await? {
        Ok(prepared) => prepared,
        Err(text) => return Ok(text),
    };
    let has_paths = !paths.is_empty();
    let waiting = copy.with(move |copy, disk| copy.sandbox.waiting(&paths, disk)).await?;
    if has_paths && waiting.changes.paths.is_empty() {
        return Ok("Nothing waits at those paths.".to_owned());
    }
    let selection = copy
        .with(move |copy, disk| Selection::of(waiting, has_paths, copy, disk))
        .await?;
    let mut lines = ask_and_write(selection, true, &copy, context.cancel, context).await?;
    let left = copy.with(|copy, disk| copy.sandbox.waiting(&[], disk)).await?;
    lines.extend(copy::still_waiting(&left, &context.view.cwd));
    Ok(if lines.is_empty() {
        NOTHING.to_owned()
    } else {
        lines.join("\n\n")
    })
}

/// Returns what to tell the user.
pub async fn discard(argument: &str, context: &CommandContext<'_>) -> Result<String, Fault> {
    let (copy, paths) = match prepare("discard", argument, context).await? {
        Ok(prepared) => prepared,
        Err(text) => return Ok(text),
    };
    let turn = changes::begin(context.thread, &context.view.cwd, &format!("/discard {argument}")).await;
    let dropped = copy
        .with(move |copy, disk| copy.sandbox.discard(&paths, Some(turn), disk))
        .await;
    changes::end(context.thread, turn).await;
    let dropped = dropped?;
    if dropped.is_empty() {
        return Ok(if argument.is_empty() {
            NOTHING
        } else {
            "Nothing waits at those paths."
        }
        .to_owned());
    }
    let mut what = Vec::new();
    if dropped.can_be_applied() {
        what.push(copy::describe(&dropped));
    }
    if !dropped.ignored.is_empty() {
        what.push(path_list(&dropped.ignored, &context.view.cwd));
    }
    Ok(format!("Discarded {}. `/undo` brings that back.", what.join(", and ")))
}

/// The copy and the paths that a command names, or else what to tell the user.
async fn prepare(
    command: &str,
    argument: &str,
    context: &CommandContext<'_>,
) -> Result<Result<(OpenCopy, Vec<PathBuf>), String>, Fault> {
    if context.view.settings.mode.only_reads() {
        return Ok(Err(format!(
            "This mode changes nothing. Switch to Ask or Sandbox, then /{command}."
        )));
    }
    let Some(paths) = paths_in(argument, context).await else {
        return Ok(Err(format!(
            "Usage: /{command} [PATH…]. Put a path with a space in quotes."
        )));
    };
    let copy = copy::open(context).await?;
    Ok(copy.map(|copy| (copy, paths)).ok_or(NOTHING.to_owned()))
}

/// Applies what a turn has left, if a rule or the user says so. Returns what to tell the user.
pub async fn offer(
    waiting: Waiting,
    withdrawn: &CancellationToken,
    context: &CommandContext<'_>,
) -> Result<Vec<String>, Fault> {
    let Some(copy) = copy::open(context).await? else {
        return Ok(Vec::new());
    };
    let id = context.thread.id.clone();
    let store = context.thread.threads.pool.host.store.clone();
    let found = copy.with(move |copy, disk| {
        let stored = StoredRules::read(&store, &id, &copy.confinement.cwd, &copy.confinement.home, disk);
        Ok((Selection::of(waiting, false, copy, disk)?, stored))
    });
    let (selection, stored) = found.await?;
    let mode = context.view.settings.mode;
    let needs = Needs::one(Rule::Apply);
    let in_force = stored.in_force();
    let is_always = in_force.verdict(mode.in_force(), &needs) == Some(Always::Allow);
    if !is_always && selection.plain.can_be_applied() {
        let offer = Offer::new(mode.to_offer(&in_force, &needs), stored.project);
        let title = format!("Apply {}?", copy::describe(&selection.plain));
        let question = question(&title, &selection.plain.changes, Some(offer.clone()), context).await;
        match ask(&question, withdrawn, context).await {
            Some(Answer::Allow { always: true }) => rules::keep(context.thread, Always::Allow, offer).await,
            Some(Answer::Allow { always: false }) => {}
            _ => return Ok(Vec::new()),
        }
    }
    let has_yes = is_always || selection.plain.can_be_applied();
    ask_and_write(selection, has_yes, &copy, withdrawn, context).await
}

/// `has_yes`: the user or a rule has allowed the plain changes. Returns what to tell the user.
async fn ask_and_write(
    selection: Selection,
    has_yes: bool,
    copy: &OpenCopy,
    withdrawn: &CancellationToken,
    context: &CommandContext<'_>,
) -> Result<Vec<String>, Fault> {
    let cwd = &context.view.cwd;
    let mut lines = Vec::new();
    let mut with_protected = false;
    if !selection.protected.is_empty() {
        let names = path_list(selection.protected.paths.keys(), cwd);
        let title = format!("Apply {names}? A protected file can make other programs run code");
        let question = question(&title, &selection.protected, None, context).await;
        with_protected = matches!(ask(&question, withdrawn, context).await, Some(Answer::Allow { .. }));
        if !with_protected {
            lines.push(format!("Protected, and so not applied without a yes: {names}. In a terminal, name each file to `omp-acp apply`."));
        }
    }
    for (why, paths) in &selection.held {
        lines.push(format!("{why}: {}.", path_list(paths, cwd)));
    }
    // The mode may have been lowered while a question was open.
    if !(has_yes || with_protected) || context.thread.view().await?.settings.mode.only_reads() {
        return Ok(lines);
    }
    let mut written = write::run(selection.chosen(with_protected), copy, context).await?;
    written.append(&mut lines);
    Ok(written)
}

async fn ask(question: &Question, withdrawn: &CancellationToken, context: &CommandContext<'_>) -> Option<Answer> {
    withdrawn
        .run_until_cancelled(questions::ask(context.thread, question))
        .await?
        .ok()
}

async fn question(title: &str, changes: &NetChanges, offer: Option<Offer>, context: &CommandContext<'_>) -> Question {
    let (call, preview) = diff::as_call("apply", title, changes, context).await;
    Question::Apply { call, preview, offer }
}
