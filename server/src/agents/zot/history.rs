//! Threads in the files of `zot-acp`, and what the model is told of one that it has not seen.

use std::io;
use std::path::Path;
use std::sync::Arc;

use omp_acp_policy::confinement::Files as _;
use serde_json::Value;

use super::Files;
use crate::agent::{Choice, Content, Event, History, Snapshot, Stored, ToolContent};
use crate::agents::pi_rpc::history::journal;
use crate::store::Disk;

/// What is kept of a tool's output when a thread is retold.
const OUTPUT_BYTES: usize = 4000;

/// `zot-acp` kept titles in `session-map.json`. Ours are in the thread's file, and come first.
pub struct WithMap(pub Files);

impl WithMap {
    fn titled(&self, threads: impl IntoIterator<Item = Arc<Stored>>) -> Vec<Arc<Stored>> {
        let map = Disk.text(&self.0.sessions.with_file_name("session-map.json"));
        let map: Value = map.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let titled = |thread: Arc<Stored>| match map["sessions"][&thread.id]["title"].as_str() {
            Some(title) if journal::last(&thread.file, "session_info").is_ok_and(|own| own.is_null()) => {
                Arc::new(Stored { title: Some(title.to_owned()), ..Stored::clone(&thread) })
            }
            _ => thread,
        };
        threads.into_iter().map(titled).collect()
    }
}

impl History for WithMap {
    fn list(&self) -> io::Result<Vec<Arc<Stored>>> {
        Ok(self.titled(self.0.list()?))
    }

    fn find(&self, id: &str) -> io::Result<Option<Stored>> {
        Ok(self.titled(self.0.find(id)?.map(Arc::new)).pop().map(Arc::unwrap_or_clone))
    }

    fn choice(&self, snapshot: &Snapshot) -> io::Result<Choice> {
        self.0.choice(snapshot)
    }

    fn replay(&self, snapshot: &Snapshot, cwd: &Path, show: &mut dyn FnMut(Event) -> bool) -> io::Result<()> {
        self.0.replay(snapshot, cwd, show)
    }

    fn rename(&self, file: &Path, title: &str) -> io::Result<()> {
        self.0.rename(file, title)
    }

    fn delete(&self, file: &Path) -> io::Result<()> {
        self.0.delete(file)
    }
}

/// The thread as text. For the model it starts after the last `/clear` or `/compact`.
pub fn retell(files: &Files, file: &Path, for_model: bool) -> io::Result<String> {
    let restart = if for_model { journal::last(file, "context_restart")? } else { Value::Null };
    let mut text = restart["summary"].as_str().map(|summary| format!("Summary: {summary}\n\n")).unwrap_or_default();
    let mut earlier = restart["after"].as_u64().unwrap_or(0);
    each_event(files, file, |event| match event {
        _ if earlier > 0 => earlier -= 1,
        Event::User(Content::Text(said)) => text += &format!("User: {said}\n\n"),
        Event::Text(said) => text += &format!("Assistant: {said}\n\n"),
        Event::ToolStarted(call) => text += &format!("Tool call: {} {}\n\n", call.name, call.input),
        Event::ToolEnded(result) => {
            if let Some(ToolContent::Output(output)) = result.content.first() {
                text += &format!("Tool result: {}\n\n", &output[..output.floor_char_boundary(OUTPUT_BYTES)]);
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
    journal::append(file, serde_json::json!({"type": "context_restart", "after": events, "summary": summary}))
}

fn each_event(files: &Files, file: &Path, mut show: impl FnMut(Event)) -> io::Result<()> {
    files.replay(&Snapshot::take(file)?, Path::new("/"), &mut |event| {
        show(event);
        true
    })
}
