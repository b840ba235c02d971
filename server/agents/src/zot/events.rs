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
use crate::pi_rpc::frames::{Block, Message};
use crate::pi_rpc::gate;
use crate::pi_rpc::messages::failure;
use crate::pi_rpc::tools::{self, FileChange};
use crate::process::channel::Response;

/// How much of the end of a running tool's output is shown.
const PROGRESS_BYTES: usize = 50_000;

/// The only tool of a zot that must not act.
pub const READ_TOOL: &str = "read";

#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ZotFrame {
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
    Usage(#[serde_with(skip_apply)] Tokens),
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
pub struct ZotReply {
    pub version: String,
    pub provider: String,
    pub model: String,
    pub id: String,
    pub models: Vec<ZotReply>,
    pub busy: bool,
    pub message_count: u64,
    pub usage: Cost,
}

#[derive(Default, Deserialize)]
pub struct Cost {
    pub cost_usd: f64,
}

pub struct Translator {
    cwd: PathBuf,
    access: ToolAccess,
    calls: HashMap<String, ZotCall>,
    spent: Tokens,
}

struct ZotCall {
    call: Arc<ToolCall>,
    output: String,
}

/// Which tools a process has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ToolAccess {
    All,
    /// Only `read`, and it is in the kernel's jail.
    ReadOnly,
    /// Only `read`, since the others were refused for this turn.
    Refused(Refusal),
}

impl Translator {
    pub fn new(cwd: PathBuf, access: ToolAccess) -> Self {
        Self {
            cwd,
            access,
            calls: HashMap::new(),
            spent: Tokens::default(),
        }
    }

    fn refusal(&self, tool: &str) -> Option<Refusal> {
        match self.access {
            ToolAccess::All => None,
            _ if tool == READ_TOOL => None,
            ToolAccess::ReadOnly => Some(gate::refusal_of(tool)),
            ToolAccess::Refused(for_the_turn) => Some(for_the_turn),
        }
    }

    pub async fn translate(&mut self, frame: ZotFrame) -> Vec<Signal> {
        match frame {
            ZotFrame::TurnStart => vec![Signal::Started],
            ZotFrame::TextDelta { delta } => vec![Signal::Show(Event::Text(delta))],
            ZotFrame::AssistantMessage => vec![Signal::Show(Event::Pause)],
            ZotFrame::ToolCall { id, name, args } => self.tool_started(id, &name, args),
            ZotFrame::ToolProgress { id, text } => self.tool_progress(id, &text),
            ZotFrame::ToolResult { id, is_error, content } => self.tool_ended(id, is_error, content).await,
            ZotFrame::Usage(spent) => {
                self.spent = spent;
                Vec::new()
            }
            ZotFrame::TurnEnd { stop } => {
                let finish = match &*stop {
                    "length" => Finish::Cut,
                    "aborted" => Finish::Cancelled,
                    _ => Finish::Done,
                };
                vec![Signal::Answered(finish, std::mem::take(&mut self.spent))]
            }
            ZotFrame::Error { message } => {
                let status = message
                    .split_once("http ")
                    .and_then(|(_, rest)| rest.get(..3)?.parse().ok());
                vec![Signal::Answered(
                    Finish::Failed(failure(&message, status)),
                    Tokens::default(),
                )]
            }
            ZotFrame::Done => vec![Signal::Show(Event::Pause), Signal::Ended],
            ZotFrame::Response(_) | ZotFrame::CompactDone { .. } => Vec::new(),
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
            ZotCall {
                call,
                output: String::new(),
            },
        );
        signals
    }

    fn tool_progress(&mut self, id: String, text: &str) -> Vec<Signal> {
        let Some(ZotCall { output, .. }) = self.calls.get_mut(&id) else {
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
        let Some(ZotCall { call, .. }) = self.calls.remove(&id) else {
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
fn change(call: &ToolCall, disk: Disk) -> Option<FileChange> {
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
    Some(FileChange {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_odd_count_of_tokens_costs_only_that_count() {
        let frame = r#"{"type": "usage", "input": 7, "output": null, "cache_read": 2, "cache_write": "x"}"#;
        let Ok(ZotFrame::Usage(tokens)) = serde_json::from_str(frame) else {
            panic!("it is a frame of usage");
        };
        assert_eq!(
            [tokens.input, tokens.output, tokens.cache_read, tokens.cache_write],
            [7, 0, 2, 0]
        );
    }
}
