//! What happens in a thread, live or replayed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_client_protocol::v1::schema as wire;
use omp_acp_base::store::{Choice, Spent};
use omp_acp_policy::authority::Authority;
use omp_acp_policy::refusal::Refusal;
use serde::Deserialize;
use serde_json::Value;

use super::{Catalog, Content, SlashCommand};

/// Something for an editor to show.
#[derive(Clone)]
pub enum Event {
    User(Content),
    Text(String),
    Thought(String),
    /// No more text follows for now.
    Pause,
    ToolStarted(Arc<ToolCall>),
    /// It may run now.
    ToolAllowed(String),
    /// All of a tool's output so far.
    ToolProgress {
        id: String,
        output: String,
        terminal: Option<String>,
    },
    ToolEnded(Arc<ToolResult>),
    /// What the subagents of a call are doing. They may outlast it.
    Subagents {
        call: String,
        agents: Vec<Subagent>,
    },
    /// What the subagent of this name says or does.
    OfSubagent(String, Box<Event>),
    Plan(Vec<wire::PlanEntry>),
    Usage(Usage),
    Title(String),
    Warning(String),
    Compaction(Compaction),
    Commands(Vec<SlashCommand>),
    Options(Options),
}

#[derive(Clone, PartialEq, Eq)]
pub struct Subagent {
    /// No other of the same call has it.
    pub name: String,
    pub task: Option<String>,
    pub state: SubagentState,
    /// Its state and its latest calls, in words.
    pub lines: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SubagentState {
    Running,
    Done,
    Cancelled,
    Failed,
    Unknown,
}

#[derive(Clone)]
pub enum Compaction {
    Started,
    Done,
    Failed(String),
    /// In a replay.
    Earlier,
}

impl Event {
    pub fn warning(text: &str) -> Self {
        Self::Warning(text.to_owned())
    }

    pub fn left_out(directory: &Path) -> Self {
        Self::Warning(format!(
            "{} is left out: {}.",
            directory.display(),
            Refusal::BroadDirectory
        ))
    }

    /// A line of our own among the thoughts.
    pub fn aside(text: &str) -> Self {
        Self::Thought(format!("\n{text}\n"))
    }

    pub fn failed_tool(id: String, reason: &str) -> Self {
        Self::ToolEnded(Arc::new(ToolResult::failure(id, reason.to_owned())))
    }
}

/// Something that a live runtime reports.
pub enum Signal {
    Show(Event),
    Started,
    /// The model finished one message. The last one decides how the turn ended.
    Answered(Finish, Tokens),
    /// The runtime expects nothing more in this turn.
    Ended,
    /// The model has stopped, and may go on: after a retry, or when a job reports.
    Paused,
    Refused(Refusal, String),
    CatalogChanged(Arc<Catalog>),
    /// Beyond what has been told so far.
    Spent(Spent),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Finish {
    #[default]
    Done,
    Cut,
    Cancelled,
    Failed(super::RuntimeError),
}

#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    #[serde(alias = "cache_read")]
    pub cache_read: u64,
    #[serde(alias = "cache_write")]
    pub cache_write: u64,
}

impl std::ops::AddAssign for Tokens {
    fn add_assign(&mut self, more: Self) {
        self.input = self.input.saturating_add(more.input);
        self.output = self.output.saturating_add(more.output);
        self.cache_read = self.cache_read.saturating_add(more.cache_read);
        self.cache_write = self.cache_write.saturating_add(more.cache_write);
    }
}

#[derive(Clone, Copy)]
pub struct Usage {
    pub used: u64,
    pub size: u64,
    pub dollars: f64,
}

#[derive(Clone)]
pub struct Options {
    pub catalog: Arc<Catalog>,
    pub choice: Choice,
    pub mode: Authority,
}

pub use agent_client_protocol::v1::schema::ToolKind;

#[derive(Clone)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub kind: ToolKind,
    pub title: String,
    pub locations: Vec<Location>,
    pub input: Value,
}

impl ToolCall {
    /// For a question or an action that is not one of the agent's tool calls, and is shown as one.
    pub fn own(name: &str, kind: ToolKind, title: &str) -> Self {
        let id = format!("{name}-{}", uuid::Uuid::now_v7());
        Self {
            id,
            name: name.to_owned(),
            kind,
            title: title.to_owned(),
            locations: Vec::new(),
            input: Value::Null,
        }
    }
}

pub struct ToolResult {
    pub id: String,
    pub failed: bool,
    pub content: Vec<ToolContent>,
    /// Empty where the call's own still hold.
    pub locations: Vec<Location>,
    pub details: Value,
}

impl ToolResult {
    pub fn failure(id: String, reason: String) -> Self {
        Self {
            id,
            failed: true,
            content: vec![ToolContent::Text(reason)],
            locations: Vec::new(),
            details: Value::Null,
        }
    }
}

pub enum ToolContent {
    Text(String),
    /// Shown as it is, not as Markdown.
    Output(String),
    Image {
        mime_type: String,
        data: String,
    },
    Diff {
        path: PathBuf,
        old: Option<String>,
        new: String,
        /// Not 0 if the two texts are a later part of a large file.
        lines_before: u32,
    },
}

impl ToolContent {
    /// Of two whole texts.
    pub fn diff(path: PathBuf, old: Option<String>, new: String) -> Self {
        Self::Diff {
            path,
            old,
            new,
            lines_before: 0,
        }
    }
}

#[derive(Clone)]
pub struct Location {
    pub path: PathBuf,
    pub line: Option<u32>,
}
