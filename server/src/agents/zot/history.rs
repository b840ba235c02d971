//! What the model is told of a thread that it has not seen.

use std::io;
use std::path::Path;

use super::Files;
use crate::agents::pi_rpc::frames::Entry;
use crate::agents::pi_rpc::history::journal;
use crate::contract::{Content, Event, History, Snapshot, ToolContent};

/// What is kept of a tool's output when a thread is retold.
const OUTPUT_BYTES: usize = 4000;

/// The thread as text. For the model it starts after the last `/clear` or `/compact`.
pub fn retell(files: &Files, file: &Path, for_model: bool) -> io::Result<String> {
    let (mut earlier, summary) = match journal::last(file, "context_restart", files.disk)? {
        Entry::ContextRestart { after, summary } if for_model => (after, summary),
        _ => (0, None),
    };
    let mut text = summary
        .map(|summary| format!("Summary: {summary}\n\n"))
        .unwrap_or_default();
    each_event(files, file, |event| match event {
        _ if earlier > 0 => earlier -= 1,
        Event::User(Content::Text(said)) => text += &format!("User: {said}\n\n"),
        Event::Text(said) => text += &format!("Assistant: {said}\n\n"),
        Event::ToolStarted(call) => text += &format!("Tool call: {} {}\n\n", call.name, call.input),
        Event::ToolEnded(result) => {
            if let Some(ToolContent::Output(output)) = result.content.first() {
                text += &format!(
                    "Tool result: {}\n\n",
                    &output[..output.floor_char_boundary(OUTPUT_BYTES)]
                );
            }
        }
        _ => {}
    })?;
    Ok(text)
}

/// From here on the model remembers only `summary`.
pub fn restart_context(files: &Files, file: &Path, summary: Option<&str>) -> io::Result<()> {
    let mut events = 0;
    each_event(files, file, |_| events += 1)?;
    journal::append(
        file,
        serde_json::json!({"type": "context_restart", "after": events, "summary": summary}),
        files.disk,
    )
}

fn each_event(files: &Files, file: &Path, mut show: impl FnMut(Event)) -> io::Result<()> {
    files
        .replay(&Snapshot::take(file, files.disk)?, Path::new("/"), &mut |event| {
            show(event);
            true
        })
        .map(drop)
}
