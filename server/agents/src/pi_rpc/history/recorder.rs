//! Stores a thread's events as they are shown, for an agent that leaves its history to us.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_base::disk::blocking;
use serde_json::{Value, json};

use super::{Event, journal};
use crate::contract::{Content, Finish, Prompt, RuntimeContext, Signal, Tokens, ToolContent, ToolResult};
use crate::pi_rpc::frames::Block;

pub struct Recorder {
    context: Arc<RuntimeContext>,
    open: tokio::sync::Mutex<Recording>,
}

#[derive(Default)]
struct Recording {
    /// `None` until a thread is opened. Nothing is stored until then.
    file: Option<PathBuf>,
    /// The assistant's message so far, which is stored once it is whole.
    streaming: Vec<Block>,
}

impl Recorder {
    pub fn new(context: Arc<RuntimeContext>) -> Self {
        Self {
            context,
            open: tokio::sync::Mutex::default(),
        }
    }

    pub async fn switch_to(&self, file: PathBuf) {
        *self.open.lock().await = Recording {
            file: Some(file),
            streaming: Vec::new(),
        };
    }

    pub async fn append(&self, entry: Value) -> io::Result<()> {
        let open = self.open.lock().await;
        open.write(vec![entry]).await
    }

    pub async fn prompt(&self, prompt: &Prompt) -> io::Result<()> {
        let block = |content: &Content| match content.clone() {
            Content::Image { mime_type, data } => Block::Image { mime_type, data },
            Content::Text(text) | Content::Link { uri: text, .. } | Content::Embedded { uri: text, .. } => {
                Block::Text { text }
            }
        };
        let content: Vec<Block> = prompt.0.iter().map(block).collect();
        self.append(message(&json!({"role": "user", "content": content}))).await
    }

    /// Stores the rest of the answer, and ends the turn.
    pub async fn end_turn(&self, finish: Finish, tokens: Tokens) {
        self.signal(Signal::Show(Event::Pause)).await;
        self.signal(Signal::Answered(finish, tokens)).await;
        self.signal(Signal::Ended).await;
    }

    /// Stores what the signal shows, then passes the signal on to the thread.
    pub async fn signal(&self, signal: Signal) {
        let mut open = self.open.lock().await;
        let entries = match &signal {
            Signal::Show(event) => open.take_event(event),
            _ => Vec::new(),
        };
        let stored = open.write(entries).await;
        self.context.signal(signal);
        if let Err(error) = stored {
            let warning = format!("This part of the thread could not be stored: {error}");
            self.context.warn(&warning);
        }
        self.context.keep_pace().await;
    }
}

impl Recording {
    async fn write(&self, entries: Vec<Value>) -> io::Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let Some(file) = self.file.clone() else { return Ok(()) };
        blocking(move |disk| {
            for entry in entries {
                journal::append(&file, entry, disk)?;
            }
            Ok(())
        })
        .await
    }

    /// Returns the entries that this event completes.
    fn take_event(&mut self, event: &Event) -> Vec<Value> {
        let mut entries = Vec::new();
        match event {
            Event::Text(more) => match self.streaming.last_mut() {
                Some(Block::Text { text }) => text.push_str(more),
                _ => self.streaming.push(Block::Text { text: more.clone() }),
            },
            Event::Thought(more) => match self.streaming.last_mut() {
                Some(Block::Thinking { thinking }) => thinking.push_str(more),
                _ => self.streaming.push(Block::Thinking { thinking: more.clone() }),
            },
            Event::ToolStarted(call) => {
                self.streaming.push(Block::ToolCall {
                    id: call.id.clone(),
                    name: call.name.clone(),
                    arguments: call.input.clone(),
                });
                entries.extend(self.end_message());
            }
            Event::ToolEnded(result) => {
                entries.extend(self.end_message());
                entries.push(tool_result(result));
            }
            Event::Pause => entries.extend(self.end_message()),
            _ => {}
        }
        entries
    }

    fn end_message(&mut self) -> Option<Value> {
        if self.streaming.is_empty() {
            return None;
        }
        let content = std::mem::take(&mut self.streaming);
        Some(message(&json!({"role": "assistant", "content": content})))
    }
}

fn message(message: &Value) -> Value {
    json!({"type": "message", "message": message})
}

fn tool_result(result: &ToolResult) -> Value {
    let mut texts = Vec::new();
    let mut diffs = Vec::new();
    for content in &result.content {
        match content {
            ToolContent::Text(text) | ToolContent::Output(text) => texts.push(Block::Text { text: text.clone() }),
            ToolContent::Diff { path, old, new, .. } => {
                diffs.push(json!({"path": path.to_string_lossy(), "oldText": old, "newText": new}));
            }
            ToolContent::Image { .. } => {}
        }
    }
    message(&json!({
        "role": "toolResult",
        "toolCallId": result.id,
        "isError": result.failed,
        "content": texts,
        "details": {"perFileResults": diffs},
    }))
}
