//! `/diff`: what waits in the sandbox, or else what the last turn or the whole thread has changed, as one call with diffs.

use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_agents::contract::{Event, Location, ToolCall, ToolContent, ToolKind, ToolResult};
use omp_acp_checkpoint::NetChanges;
use omp_acp_checkpoint::diff::{self, FileDiff, Scope};
use serde_json::Value;

use super::{CommandContext, paths_in, undo};
use crate::thread::{Fault, changes, copy};

/// Shows the diffs, and returns what else to tell the user.
pub async fn run(argument: &str, context: &CommandContext<'_>) -> Result<String, Fault> {
    let (scope, subject, rest) = match argument.split_once(' ').unwrap_or((argument, "")) {
        ("all", rest) => (Scope::Thread, "This thread", rest),
        _ => (Scope::LastTurn, "The last turn", argument),
    };
    let Some(paths) = paths_in(rest, context).await else {
        return Ok("Usage: /diff [all] [PATH…]".to_owned());
    };
    let thread = context.thread;
    let waiting = thread.threads.waiting(&thread.id, paths.clone()).await?;
    let (summary, changes) = if waiting.is_empty() {
        let changes = changes_in(scope, &paths, context).await?;
        let place = if paths.is_empty() { "" } else { " there" };
        (summary(subject, place, &changes), changes)
    } else {
        (
            format!("Waiting in the sandbox: {}", copy::describe(&waiting)),
            waiting.changes,
        )
    };
    let cwd = context.view.cwd.clone();
    let mut review = thread
        .with_ledger(move |ledger, disk| diff::review(ledger, &changes, &cwd, disk))
        .await;
    review
        .notes
        .extend(copy::about_ignored(&waiting.ignored, &context.view.cwd));
    if !review.diffs.is_empty() {
        show_diffs(&summary, review.diffs, context);
    }
    if review.notes.is_empty() {
        return Ok(format!("{summary}."));
    }
    Ok(format!("{summary}.\n\n{}", review.notes.join("\n")))
}

async fn changes_in(scope: Scope, paths: &[PathBuf], context: &CommandContext<'_>) -> Result<NetChanges, Fault> {
    let is_last_unknown = undo::is_last_turn_elsewhere(context).await?;
    let mut changes = NetChanges::default();
    if scope == Scope::Thread || !is_last_unknown {
        changes::look_again(context.thread).await;
        let found = context
            .thread
            .with_ledger(move |ledger, disk| diff::changes(ledger, scope, disk));
        changes = found.await?;
        changes.keep_within(paths);
    }
    if is_last_unknown {
        let sentence = "The last turn was not watched, like any that is made in the agent's own terminal.";
        changes.left_out.insert(sentence.to_owned());
    }
    Ok(changes)
}

fn summary(subject: &str, place: &str, changes: &NetChanges) -> String {
    let count = changes::count_files(changes);
    if changes.files().next().is_some() {
        format!("{subject} changed {count}{place}")
    } else if changes.left_out.is_empty() && changes.held.is_empty() {
        format!("{subject} changed {count}{place}, apart from any that git ignores")
    } else {
        format!("{subject} has no known change{place}")
    }
}

/// For a question about these changes: a call that names their files, and their diffs.
pub async fn as_call(
    name: &str,
    title: &str,
    changes: &NetChanges,
    context: &CommandContext<'_>,
) -> (Arc<ToolCall>, Vec<ToolContent>) {
    let mut call = ToolCall::own(name, ToolKind::Edit, title);
    let location = |(path, _): (&PathBuf, _)| Location {
        path: path.clone(),
        line: None,
    };
    call.locations = changes.files().map(location).collect();
    let (changes, cwd) = (changes.clone(), context.view.cwd.clone());
    let review = context
        .thread
        .with_ledger(move |ledger, disk| diff::review(ledger, &changes, &cwd, disk))
        .await;
    let mut preview: Vec<ToolContent> = review.diffs.into_iter().map(shown).collect();
    if !review.notes.is_empty() {
        preview.push(ToolContent::Text(review.notes.join("\n")));
    }
    (Arc::new(call), preview)
}

fn shown(FileDiff { path, old, new }: FileDiff) -> ToolContent {
    ToolContent::diff(path, old, new)
}

fn show_diffs(title: &str, diffs: Vec<FileDiff>, context: &CommandContext<'_>) {
    let call = ToolCall::own("diff", ToolKind::Edit, title);
    let result = ToolResult {
        id: call.id.clone(),
        failed: false,
        content: diffs.into_iter().map(shown).collect(),
        locations: Vec::new(),
        details: Value::Null,
    };
    context.thread.show(Event::ToolStarted(Arc::new(call)));
    context.thread.show(Event::ToolEnded(Arc::new(result)));
}
