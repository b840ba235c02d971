//! zot's events, as signals for its thread.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_policy::confinement::Files;
use omp_acp_policy::refusal::Refusal;
use serde::Deserialize;
use serde_json::Value;

use crate::agents::pi_rpc::frames::{Block, Message};
use crate::agents::pi_rpc::gate::{Reach, Tool, Tools};
use crate::agents::pi_rpc::messages::failure;
use crate::agents::pi_rpc::targets::Writing;
use crate::agents::pi_rpc::tools::{self, Change};
use crate::contract::{Event, Finish, Signal, Tokens, ToolCall};
use crate::disk::{Disk, blocking};
use crate::process::calls::Response;

/// No gate stands before it, so its arguments are never looked at.
pub static TOOLS: Tools = Tools {
    writing: Writing::Literal,
    only_reads: |tool, _| tool == "read",
    list: &[Tool {
        name: "read",
        reach: Reach::Opens,
        arguments: &[],
    }],
    terminal_only: "",
    readings: |_, _, _| Err(Refusal::OutsidePath),
    commands: |_| omp_acp_policy::commands::Harmless::Never,
};

#[serde_with::apply(_ => #[serde(default, deserialize_with = "crate::util::or_default")])]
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
#[serde_with::apply(_ => #[serde(default, deserialize_with = "crate::util::or_default")])]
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
    calls: HashMap<String, (Arc<ToolCall>, String)>,
    spent: Tokens,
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
        self.withheld.map(|why| {
            if let Withheld::Refused(refusal) = why {
                refusal
            } else {
                refusal
            }
        })
    }

    pub async fn translate(&mut self, frame: Frame) -> Vec<Signal> {
        match frame {
            Frame::TurnStart => vec![Signal::Started],
            Frame::TextDelta { delta } => vec![Signal::Show(Event::Text(delta))],
            Frame::AssistantMessage => vec![Signal::Show(Event::Pause)],
            Frame::ToolCall { id, name, args } => {
                let call = Arc::new(tools::call(&id, &name, args, &self.cwd));
                self.calls.insert(id, (call.clone(), String::new()));
                let refused = self
                    .refusal(&call.name)
                    .map(|refusal| Signal::Refused(refusal, call.title.clone()));
                [Signal::Show(Event::ToolStarted(call))]
                    .into_iter()
                    .chain(refused)
                    .collect()
            }
            Frame::ToolProgress { id, text } => {
                let Some((_, output)) = self.calls.get_mut(&id) else {
                    return Vec::new();
                };
                *output += &text;
                output.drain(..output.floor_char_boundary(output.len().saturating_sub(50_000)));
                vec![Signal::Show(Event::ToolProgress {
                    output: output.clone(),
                    id,
                    terminal: None,
                })]
            }
            Frame::ToolResult { id, is_error, content } => {
                let Some((call, _)) = self.calls.remove(&id) else {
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
                let change = blocking(move |disk| change(&call, disk).filter(|_| !is_error)).await;
                tools::ended(result, change.into_iter().collect(), &self.cwd)
                    .into_iter()
                    .map(Signal::Show)
                    .collect()
            }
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
}

/// zot does not wait for us before a tool runs, so an edit's old text is found by undoing it.
fn change(call: &ToolCall, disk: Disk) -> Option<Change> {
    let path = call
        .locations
        .first()
        .filter(|_| ["edit", "write"].contains(&&*call.name))?
        .path
        .clone();
    let (new, edits) = (disk.text(&path)?, tools::Arguments::of(&call.input).edits);
    let undo = |text: String, edit: &tools::Replacement| {
        (text.matches(&edit.new_text).count() == 1).then(|| text.replacen(&edit.new_text, &edit.old_text, 1))
    };
    let old = if edits.is_empty() {
        None
    } else {
        Some(edits.iter().try_fold(new.clone(), undo)?)
    };
    Some(Change {
        path,
        old,
        new: Some(new),
        ..Change::default()
    })
}
