//! What the model is told of a thread that it has not seen.

use std::io;
use std::path::Path;

use super::HistoryFiles;
use crate::contract::{Content, Event, History, Snapshot, ToolContent};
use crate::pi_rpc::frames::HistoryEntry;
use crate::pi_rpc::history::journal;

/// What is kept of a tool's output when a thread is retold.
const OUTPUT_BYTES: usize = 4000;

/// The whole thread, as text.
pub fn whole(files: &HistoryFiles, file: &Path) -> io::Result<String> {
    retell(files, file, 0)
}

/// The thread as the model is to remember it: from the last `/clear` or `/compact` on.
pub fn remembered(files: &HistoryFiles, file: &Path) -> io::Result<String> {
    let HistoryEntry::ContextRestart { after, summary } = journal::last(file, "context_restart", files.disk)? else {
        return whole(files, file);
    };
    let since = retell(files, file, after)?;
    Ok(match summary {
        Some(summary) => format!("Summary: {summary}\n\n{since}"),
        None => since,
    })
}

/// Leaves out the first `skipped` events.
fn retell(files: &HistoryFiles, file: &Path, skipped: u64) -> io::Result<String> {
    let mut text = String::new();
    let mut seen = 0;
    each_event(files, file, |event| {
        seen += 1;
        if seen > skipped
            && let Some(paragraph) = paragraph(event)
        {
            text.push_str(&paragraph);
            text.push_str("\n\n");
        }
    })?;
    Ok(text)
}

fn paragraph(event: Event) -> Option<String> {
    match event {
        Event::User(Content::Text(said)) => Some(format!("User: {said}")),
        Event::Text(said) => Some(format!("Assistant: {said}")),
        Event::ToolStarted(call) => Some(format!("Tool call: {} {}", call.name, call.input)),
        Event::ToolEnded(result) => {
            let ToolContent::Output(output) = result.content.first()? else {
                return None;
            };
            let start = &output[..output.floor_char_boundary(OUTPUT_BYTES)];
            Some(format!("Tool result: {start}"))
        }
        _ => None,
    }
}

/// From here on the model remembers only `summary`.
pub fn restart_context(files: &HistoryFiles, file: &Path, summary: Option<&str>) -> io::Result<()> {
    let mut events = 0;
    each_event(files, file, |_| events += 1)?;
    let entry = serde_json::json!({"type": "context_restart", "after": events, "summary": summary});
    journal::append(file, entry, files.disk)
}

fn each_event(files: &HistoryFiles, file: &Path, mut show: impl FnMut(Event)) -> io::Result<()> {
    let snapshot = Snapshot::take(file, files.disk)?;
    files.replay(&snapshot, Path::new("/"), &mut |event| {
        show(event);
        true
    })?;
    Ok(())
}
