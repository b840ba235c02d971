//! Stores a thread's events as they are shown, for an agent that leaves its history to us.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Event, journal};
use crate::agents::pi_rpc::frames::Block;
use crate::contract::{Content, Prompt, RuntimeContext, Signal, ToolContent, ToolResult};
use crate::disk::blocking;

pub struct Recorder {
    context: Arc<RuntimeContext>,
    /// The thread's file, and the message that is streaming.
    open: tokio::sync::Mutex<(Option<PathBuf>, Vec<Block>)>,
}

impl Recorder {
    pub fn new(context: Arc<RuntimeContext>) -> Self {
        Self {
            context,
            open: Default::default(),
        }
    }

    pub async fn switch_to(&self, file: PathBuf) {
        *self.open.lock().await = (Some(file), Vec::new());
    }

    pub async fn append(&self, entry: Value) -> io::Result<()> {
        write(self.open.lock().await.0.clone(), vec![entry]).await
    }

    pub async fn prompt(&self, prompt: &Prompt) -> io::Result<()> {
        let block = |content: &Content| match content.clone() {
            Content::Image { mime_type, data } => Block::Image { mime_type, data },
            Content::Text(text) | Content::Link { uri: text, .. } | Content::Embedded { uri: text, .. } => {
                Block::Text { text }
            }
        };
        self.append(message(
            json!({"role": "user", "content": prompt.0.iter().map(block).collect::<Vec<_>>()}),
        ))
        .await
    }

    pub async fn signal(&self, signal: Signal) {
        let mut open = self.open.lock().await;
        let entries = if let Signal::Show(event) = &signal {
            entries(&mut open.1, event)
        } else {
            Vec::new()
        };
        let stored = write(open.0.clone(), entries).await;
        self.context.signal(signal);
        if let Err(error) = stored {
            self.context.signal(Signal::Show(Event::warning(&format!(
                "This part of the thread could not be stored: {error}"
            ))));
        }
        self.context.keep_pace().await;
    }
}

async fn write(file: Option<PathBuf>, entries: Vec<Value>) -> io::Result<()> {
    let Some(file) = file.filter(|_| !entries.is_empty()) else {
        return Ok(());
    };
    blocking(move |disk| {
        entries
            .into_iter()
            .try_for_each(|entry| journal::append(&file, entry, disk))
    })
    .await
}

fn message(message: Value) -> Value {
    json!({"type": "message", "message": message})
}

/// Those that this event completes.
fn entries(streaming: &mut Vec<Block>, event: &Event) -> Vec<Value> {
    match (event, streaming.last_mut()) {
        (Event::Text(more), Some(Block::Text { text }))
        | (Event::Thought(more), Some(Block::Thinking { thinking: text })) => *text += more,
        (Event::Text(text), _) => streaming.push(Block::Text { text: text.clone() }),
        (Event::Thought(text), _) => streaming.push(Block::Thinking { thinking: text.clone() }),
        (Event::ToolStarted(call), _) => {
            streaming.push(Block::ToolCall {
                id: call.id.clone(),
                name: call.name.clone(),
                arguments: call.input.clone(),
            });
            return entries(streaming, &Event::Pause);
        }
        (Event::ToolEnded(result), _) => {
            return [entries(streaming, &Event::Pause), vec![tool_result(result)]].concat();
        }
        (Event::Pause, Some(_)) => {
            return vec![message(
                json!({"role": "assistant", "content": std::mem::take(streaming)}),
            )];
        }
        _ => {}
    }
    Vec::new()
}

fn tool_result(result: &ToolResult) -> Value {
    let (mut texts, mut diffs) = (Vec::new(), Vec::new());
    for content in &result.content {
        match content {
            ToolContent::Text(text) | ToolContent::Output(text) => texts.push(Block::Text { text: text.clone() }),
            ToolContent::Diff { path, old, new } => {
                diffs.push(json!({"path": path.to_string_lossy(), "oldText": old, "newText": new}))
            }
            ToolContent::Image { .. } => {}
        }
    }
    let details = json!({"perFileResults": diffs});
    message(
        json!({"role": "toolResult", "toolCallId": result.id, "isError": result.failed, "content": texts, "details": details}),
    )
}
