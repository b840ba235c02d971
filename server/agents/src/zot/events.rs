//! zot's events, as signals for its thread.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_base::disk::{Disk, blocking};
use omp_acp_policy::confinement::Files;
use omp_acp_policy::refusal::Refusal;
use serde::Deserialize;
use serde_json::Value;

use crate::contract::{Event, Finish, Signal, Tokens, ToolCall};
use crate::pi_rpc::calls::Class;
use crate::pi_rpc::frames::{Block, Message};
use crate::pi_rpc::gate::{Reach, Tool, Tools};
use crate::pi_rpc::messages::failure;
use crate::pi_rpc::targets::Writing;
use crate::pi_rpc::tools::{
    Change, {self},
};
use crate::process::calls::Response;

/// How much of the end of a running tool's output is shown.
const PROGRESS_BYTES: usize = 50_000;

/// zot has no gate, so the arguments of its tools are never looked at.
pub static TOOLS: Tools = Tools {
    writing: Writing::Literal,
    class: |_, _| Class::Acts,
    list: &[Tool {
        name: "read",
        reach: Reach::Opens,
        arguments: &[],
    }],
    terminal_only: "",
    readings: |_, _, _| Err(Refusal::OutsidePath),
    commands: |_| omp_acp_policy::commands::Harmless::Never,
};

#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Frame {
    Response(#[serde_with(skip_apply)] Response),
    TurnStart,
    TextDelta {
        delta: String,
    },
    AssistantMessage,
    ToolCall {
        id: String,
        name: String,
        args: Value,
    },
    ToolProgress {
        id: String,
        text: String,
    },
    ToolResult {
        id: String,
        is_error: bool,
        content: Vec<Block>,
    },
    Usage {
        input: u64,
        output: u64,
        cache_read: u64,
        cache_write: u64,
    },
    TurnEnd {
        stop: String,
    },
    CompactDone {
        summary: String,
    },
    Error {
        message: String,
    },
    Done,
}

/// The data of any response. Each command fills in its own fields.
#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Default, Deserialize)]
pub struct Data {
    pub version: String,
    pub provider: String,
    pub model: String,
    pub id: String,
    pub models: Vec<Data>,
    pub busy: bool,
    pub message_count: u64,
    pub usage: Cost,
}

#[derive(Default, Deserialize)]
pub struct Cost {
    pub cost_usd: f64,
}

pub struct Events {
    cwd: PathBuf,
    /// Why it has been given no tool but `read`.
    withheld: Option<Withheld>,
    calls: HashMap<String, RunningCall>,
    spent: Tokens,
}

struct RunningCall {
    call: Arc<ToolCall>,
    output: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Withheld {
    ReadOnly,
    Refused(Refusal),
}

impl Events {
    pub fn new(cwd: PathBuf, withheld: Option<Withheld>) -> Self {
        Self {
            cwd,
            withheld,
            calls: HashMap::new(),
            spent: Tokens::default(),
        }
    }

    fn refusal(&self, tool: &str) -> Option<Refusal> {
        let refusal = TOOLS.admit_name(tool).err()?;
        match self.withheld? {
            Withheld::ReadOnly => Some(refusal),
            Withheld::Refused(for_the_turn) => Some(for_the_turn),
        }
    }

    pub async fn translate(&mut self, frame: Frame) -> Vec<Signal> {
        match frame {
            Frame::TurnStart => vec![Signal::Started],
            Frame::TextDelta { delta } => vec![Signal::Show(Event::Text(delta))],
            Frame::AssistantMessage => vec![Signal::Show(Event::Pause)],
            Frame::ToolCall { id, name, args } => self.tool_started(id, &name, args),
            Frame::ToolProgress { id, text } => self.tool_progress(id, &text),
            Frame::ToolResult { id, is_error, content } => self.tool_ended(id, is_error, content).await,
            Frame::Usage {
                input,
                output,
                cache_read,
                cache_write,
            } => {
                self.spent = Tokens {
                    input,
                    output,
                    cache_read,
                    cache_write,
                };
                Vec::new()
            }
            Frame::TurnEnd { stop } => {
                let finish = match &*stop {
                    "length" => Finish::Cut,
                    "aborted" => Finish::Cancelled,
                    _ => Finish::Done,
                };
                vec![Signal::Answered(finish, std::mem::take(&mut self.spent))]
            }
            Frame::Error { message } => {
                let status = message
                    .split_once("http ")
                    .and_then(|(_, rest)| rest.get(..3)?.parse().ok());
                vec![Signal::Answered(
                    Finish::Failed(failure(&message, status)),
                    Tokens::default(),
                )]
            }
            Frame::Done => vec![Signal::Show(Event::Pause), Signal::Ended],
            Frame::Response(_) | Frame::CompactDone { .. } => Vec::new(),
        }
    }

    fn tool_started(&mut self, id: String, name: &str, input: Value) -> Vec<Signal> {
        let call = Arc::new(tools::call(&id, name, input, &self.cwd));
        let mut signals = vec![Signal::Show(Event::ToolStarted(call.clone()))];
        if let Some(refusal) = self.refusal(&call.name) {
            signals.push(Signal::Refused(refusal, call.title.clone()));
        }
        self.calls.insert(
            id,
            RunningCall {
                call,
                output: String::new(),
            },
        );
        signals
    }

    fn tool_progress(&mut self, id: String, text: &str) -> Vec<Signal> {
        let Some(RunningCall { output, .. }) = self.calls.get_mut(&id) else {
            return Vec::new();
        };
        output.push_str(text);
        let excess = output.floor_char_boundary(output.len().saturating_sub(PROGRESS_BYTES));
        output.drain(..excess);
        vec![Signal::Show(Event::ToolProgress {
            output: output.clone(),
            id,
            terminal: None,
        })]
    }

    async fn tool_ended(&mut self, id: String, is_error: bool, content: Vec<Block>) -> Vec<Signal> {
        let Some(RunningCall { call, .. }) = self.calls.remove(&id) else {
            return Vec::new();
        };
        if let Some(refusal) = self.refusal(&call.name) {
            return vec![Signal::Show(Event::failed_tool(id, &refusal.explained()))];
        }
        let result = Message {
            tool_call_id: id,
            tool_name: call.name.clone(),
            is_error,
            content,
            ..Message::default()
        };
        let mut changes = Vec::new();
        if !is_error {
            changes.extend(blocking(move |disk| change(&call, disk)).await);
        }
        let events = tools::ended(result, changes, &self.cwd);
        events.into_iter().map(Signal::Show).collect()
    }
}

/// zot does not wait for us before a tool runs, so an edit's old text is found by undoing it.
fn change(call: &ToolCall, disk: Disk) -> Option<Change> {
    if !["edit", "write"].contains(&&*call.name) {
        return None;
    }
    let path = call.locations.first()?.path.clone();
    let new = disk.text(&path)?;
    let edits = tools::Arguments::of(&call.input).edits;
    let old = if edits.is_empty() {
        None
    } else {
        Some(undo(&new, &edits)?)
    };
    Some(Change {
        path,
        old,
        new: Some(new),
        lines_before: 0,
    })
}

/// `None` unless each edit's new text is in the file exactly once.
fn undo(new: &str, edits: &[tools::Replacement]) -> Option<String> {
    let mut text = new.to_owned();
    for edit in edits {
        if text.matches(&edit.new_text).count() != 1 {
            return None;
        }
        text = text.replacen(&edit.new_text, &edit.old_text, 1);
    }
    Some(text)
}
