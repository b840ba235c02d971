//! `/diff`: what the last turn or the whole thread has changed, as one call with diffs.

use std::sync::Arc;

use omp_acp_agents::contract::{Event, ToolCall, ToolContent, ToolKind, ToolResult};
use omp_acp_base::disk::blocking;
use omp_acp_checkpoint::diff::{
    FileDiff, Scope, {self},
};
use serde_json::Value;

use super::Context;
use crate::thread::{Fault, changes};

/// Shows the diffs, and returns what else to tell the user.
pub async fn run(argument: &str, context: &Context<'_>) -> Result<String, Fault> {
    let (scope, subject) = match argument {
        "" => (Scope::LastTurn, "The last turn"),
        "all" => (Scope::Thread, "This thread"),
        _ => return Ok("Usage: /diff [all]".to_owned()),
    };
    let ledger = changes::ledger(context.thread);
    let cwd = context.view.cwd.clone();
    let (count, review) = blocking(move |disk| {
        let changes = diff::changes(&ledger, scope, disk)?;
        let count = changes.paths.values().filter(|net| net.is_file()).count();
        std::io::Result::Ok((count, diff::review(&ledger, &changes, &cwd, disk)))
    })
    .await?;
    let summary = match count {
        0 => format!("{subject} changed no files"),
        1 => format!("{subject} changed 1 file"),
        _ => format!("{subject} changed {count} files"),
    };
    if !review.diffs.is_empty() {
        show_diffs(&summary, review.diffs, context);
    }
    if review.notes.is_empty() {
        return Ok(format!("{summary}."));
    }
    Ok(format!("{summary}.\n\n{}", review.notes.join("\n")))
}

fn show_diffs(title: &str, diffs: Vec<FileDiff>, context: &Context<'_>) {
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
