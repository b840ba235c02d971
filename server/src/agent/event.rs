//! What happens in a thread, live or replayed.

use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_policy::authority::Authority;
use omp_acp_policy::refusal::Refusal;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Catalog, Choice, Content, SlashCommand};

/// Something for an editor to show.
#[derive(Clone)]
pub enum Event {
    User(Content),
    Text(String),
    Thought(String),
    /// No more text follows for now.
    Pause,
    ToolStarted(Arc<ToolCall>),
    /// All of a tool's output so far.
    ToolProgress {
        id: String,
        output: String,
        terminal: Option<String>,
    },
    ToolEnded(Arc<ToolResult>),
    Plan(Vec<PlanItem>),
    Usage(Usage),
    Title(String),
    Commands(Vec<SlashCommand>),
    Options(Options),
}

impl Event {
    /// A line of our own among the thoughts.
    pub fn aside(text: &str) -> Self {
        Self::Thought(format!("\n{text}\n"))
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
    Refused(Refusal, String),
    CatalogChanged(Arc<Catalog>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Finish {
    #[default]
    Done,
    Cut,
    Cancelled,
    Failed(super::RuntimeError),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

#[derive(Clone, Copy, Deserialize)]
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

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolKind {
    Read,
    Edit,
    Delete,
    Move,
    Search,
    Execute,
    Think,
    Fetch,
    Other,
}

pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub kind: ToolKind,
    pub title: String,
    pub locations: Vec<Location>,
    pub input: Value,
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
        Self { id, failed: true, content: vec![ToolContent::Text(reason)], locations: Vec::new(), details: Value::Null }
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
    },
}

pub struct Location {
    pub path: PathBuf,
    pub line: Option<u64>,
}

#[derive(Clone)]
pub struct PlanItem {
    pub content: String,
    pub status: PlanStatus,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlanStatus {
    Pending,
    InProgress,
    Completed,
}
