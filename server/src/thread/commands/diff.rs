//! `/diff`: what the last turn or the whole thread has changed, as one call with diffs.

use std::sync::Arc;

use omp_acp_agents::contract::{Event, ToolCall, ToolContent, ToolKind, ToolResult};
use omp_acp_checkpoint::diff::{self, FileDiff, Scope};
use serde_json::Value;

use super::CommandContext;
use crate::thread::{Fault, changes};

/// Shows the diffs, and returns what else to tell the user.
pub async fn run(argument: &str, context: &CommandContext<'_>) -> Result<String, Fault> {
    let (scope, subject) = match argument {
        "" => (Scope::LastTurn, "The last turn"),
        "all" => (Scope::Thread, "This thread"),
        _ => return Ok("Usage: /diff [all]".to_owned()),
    };
    let cwd = context.view.cwd.clone();
    let (count, review) = context
        .thread
        .with_ledger(move |ledger, disk| {
            let changes = diff::changes(ledger, scope, disk)?;
            let count = changes::count_files(&changes);
            std::io::Result::Ok((count, diff::review(ledger, &changes, &cwd, disk)))
        })
        .await?;
    let summary = format!("{subject} changed {count}");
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
