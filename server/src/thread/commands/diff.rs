//! `/diff`: what waits in the sandbox, or else what the last turn or the whole thread has changed, as one call with diffs.

use std::sync::Arc;

use omp_acp_agents::contract::{Event, ToolCall, ToolContent, ToolKind, ToolResult};
use omp_acp_checkpoint::diff::{self, FileDiff, Scope};
use serde_json::Value;

use super::{CommandContext, paths_in};
use crate::thread::{Fault, changes, copy};

/// Shows the diffs, and returns what else to tell the user.
pub async fn run(argument: &str, context: &CommandContext<'_>) -> Result<String, Fault> {
    let (scope, subject, rest) = match argument.split_once(' ').unwrap_or((argument, "")) {
        ("all", rest) => (Scope::Thread, "This thread", rest),
        _ => (Scope::LastTurn, "The last turn", argument),
    };
    let Some(paths) = paths_in(rest, context) else {
        return Ok("Usage: /diff [all] [PATH…]".to_owned());
    };
    let thread = context.thread;
    let waiting = thread.threads.waiting(&thread.id, paths.clone()).await?;
    let (summary, changes) = if waiting.is_empty() {
        let mut changes = thread
            .with_ledger(move |ledger, disk| diff::changes(ledger, scope, disk))
            .await?;
        changes.keep_within(&paths);
        let place = if paths.is_empty() { "" } else { " there" };
        (
            format!("{subject} changed {}{place}", changes::count_files(&changes)),
            changes,
        )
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

fn show_diffs(title: &str, diffs: Vec<FileDiff>, context: &CommandContext<'_>) {
    let call = ToolCall::own("diff", ToolKind::Edit, title);
    let shown = |FileDiff { path, old, new }| ToolContent::diff(path, old, new);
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
