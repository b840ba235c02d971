//! Writing session files, for agents that leave their history to us and for what pi's RPC cannot do.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::branch;
use crate::agent::{Content, Event, Snapshot, ToolContent};
use crate::store::create_private;

pub fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

/// `version` is that of the agent's format, or 1 for ours: entries with no ids, in order.
pub fn create(path: &Path, version: u32, id: &str, cwd: &Path) -> io::Result<File> {
    create_private(&path.with_file_name(""))?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    let header =
        json!({"type": "session", "version": version, "id": id, "timestamp": now(), "cwd": cwd.to_string_lossy()});
    file.write_all(format!("{header}\n").as_bytes()).map(|()| file)
}

/// A new file with another's entries.
pub fn copy(source: &Path, path: &Path, id: &str, cwd: &Path) -> io::Result<()> {
    let mut entries = BufReader::new(File::open(source)?);
    let mut header = Vec::new();
    entries.read_until(b'\n', &mut header)?;
    let version = branch::parse::<Value>(&header).and_then(|header| header["version"].as_u64()).unwrap_or(1);
    io::copy(&mut entries, &mut create(path, version as u32, id, cwd)?).map(drop)
}

pub fn append(path: &Path, mut entry: Value) -> io::Result<()> {
    let mut file = File::options().read(true).append(true).open(path)?;
    let mut last = [b'\n'];
    file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
    entry["timestamp"] = now().into();
    // A crash may have left half a line.
    file.write_all(format!("{}{entry}\n", if last == *b"\n" { "" } else { "\n" }).as_bytes())
}

pub(super) fn rename(path: &Path, title: &str) -> io::Result<()> {
    let snapshot = Snapshot::take(path)?;
    let leaf = branch::active(&snapshot)?.last().map(|place| place.read(&snapshot)).transpose()?.unwrap_or_default();
    let mut entry = json!({"type": "session_info", "name": title});
    if leaf["id"].is_string() {
        (entry["id"], entry["parentId"]) = (uuid::Uuid::now_v7().to_string().into(), leaf["id"].clone());
    }
    append(path, entry)
}

/// The last entry of a kind.
pub fn last(path: &Path, kind: &str) -> io::Result<Value> {
    let snapshot = Snapshot::take(path)?;
    branch::active(&snapshot)?
        .iter()
        .rfind(|place| place.kind == kind)
        .map_or(Ok(Value::Null), |place| place.read(&snapshot))
}

/// Stores a thread's events as they are shown.
pub struct Journal {
    pub path: PathBuf,
    /// The message that is streaming.
    blocks: Vec<Value>,
}

impl Journal {
    pub fn new(path: PathBuf) -> Self {
        Self { path, blocks: Vec::new() }
    }

    pub fn prompt(&mut self, contents: &[Content]) -> io::Result<()> {
        let block = |content: &Content| match content {
            Content::Text(text) => json!({"type": "text", "text": text}),
            Content::Image { mime_type, data } => json!({"type": "image", "mimeType": mime_type, "data": data}),
            Content::Link { uri, .. } | Content::Embedded { uri, .. } => json!({"type": "text", "text": uri}),
        };
        self.message(json!({"role": "user", "content": contents.iter().map(block).collect::<Value>()}))
    }

    pub fn record(&mut self, event: &Event) -> io::Result<()> {
        let (kind, text) = match event {
            Event::Text(text) => ("text", text),
            Event::Thought(text) => ("thinking", text),
            Event::ToolStarted(call) => {
                self.blocks
                    .push(json!({"type": "toolCall", "id": call.id, "name": call.name, "arguments": call.input}));
                return self.flush();
            }
            Event::ToolEnded(result) => {
                let text = |content: &ToolContent| match content {
                    ToolContent::Text(text) | ToolContent::Output(text) => Some(json!({"type": "text", "text": text})),
                    _ => None,
                };
                let diff = |content: &ToolContent| match content {
                    ToolContent::Diff { path, old, new } => {
                        Some(json!({"path": path.to_string_lossy(), "oldText": old, "newText": new}))
                    }
                    _ => None,
                };
                let content: Value = result.content.iter().filter_map(text).collect();
                let details = json!({"perFileResults": result.content.iter().filter_map(diff).collect::<Value>()});
                self.flush()?;
                return self.message(json!({"role": "toolResult", "toolCallId": result.id, "isError": result.failed, "content": content, "details": details}));
            }
            Event::Pause => return self.flush(),
            _ => return Ok(()),
        };
        match self.blocks.last_mut().and_then(|block| block.get_mut(kind)) {
            Some(Value::String(so_far)) => *so_far += text,
            _ => self.blocks.push(json!({"type": kind, kind: text})),
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let blocks = std::mem::take(&mut self.blocks);
        if blocks.is_empty() { Ok(()) } else { self.message(json!({"role": "assistant", "content": blocks})) }
    }

    fn message(&self, message: Value) -> io::Result<()> {
        append(&self.path, json!({"type": "message", "message": message}))
    }
}

/// Changes whenever anyone writes the file.
pub fn fingerprint(path: &Path) -> Option<(PathBuf, u64, std::time::SystemTime)> {
    let metadata = path.metadata().ok()?;
    Some((path.to_owned(), metadata.len(), metadata.modified().ok()?))
}
