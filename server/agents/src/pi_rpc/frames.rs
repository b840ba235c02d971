//! What OMP and pi write on stdout and in their session files, as far as we read it.

use std::path::PathBuf;

use agent_client_protocol::v1::schema as wire;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::contract::Tokens;
use crate::process::channel::Response;

#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Debug, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Frame {
    Ready,
    Response(#[serde_with(skip_apply)] Response),
    AvailableCommandsUpdate {
        commands: Vec<ListedCommand>,
    },
    AgentStart,
    MessageEnd {
        message: Box<Message>,
        signatures: Vec<String>,
    },
    AgentEnd {
        messages: Vec<Message>,
        is_terminal: Option<bool>,
    },
    AgentSettled,
    ToolExecutionStart {
        tool_call_id: String,
        tool_name: String,
        args: Value,
    },
    ToolExecutionUpdate {
        tool_call_id: String,
        partial_result: Box<Message>,
    },
    ToolExecutionEnd {
        tool_call_id: String,
        tool_name: String,
        result: Box<Message>,
        is_error: bool,
    },
    CommandOutput {
        text: String,
    },
    PromptResult {
        agent_invoked: Option<bool>,
        error: Option<PromptError>,
    },
    SessionInfoUpdate {
        title: Option<String>,
    },
    AutoRetryStart {
        attempt: u32,
        max_attempts: u32,
        error_message: String,
    },
    AutoRetryEnd,
    RetryFallbackApplied {
        from: String,
        to: String,
    },
    #[serde(alias = "auto_compaction_start", alias = "manual_compaction_start")]
    CompactionStart,
    #[serde(alias = "auto_compaction_end", alias = "manual_compaction_end")]
    CompactionEnd {
        error_message: Option<String>,
    },
    Notice {
        level: String,
        message: String,
    },
    ExtensionError {
        extension_path: String,
        error: String,
    },
    ExtensionUiRequest(#[serde_with(skip_apply)] UiRequest),
    SubagentProgress {
        payload: SubagentReport,
    },
    TodoUpdated {
        phases: Value,
    },
    BtwRecord {
        record: SideAnswer,
    },
    /// Made by [`Frame::parse`], of a frame that waits for an answer which we cannot give.
    #[serde(skip)]
    UnservedRequest {
        kind: String,
        id: Value,
    },
    /// These two are made by the decoder, of `message_update`.
    TextDelta {
        text: String,
    },
    ThoughtDelta {
        text: String,
    },
    #[serde(other)]
    Unknown,
}

impl Frame {
    /// `kind` is the frame's `type`. A request that has an id is never lost, whatever else is in it.
    pub fn parse(kind: &str, json: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Identified {
            id: Value,
        }
        let frame = serde_json::from_str(json).unwrap_or(Self::Unknown);
        let is_request = kind.ends_with("_request") || kind == "host_tool_call";
        if !is_request || frame != Self::Unknown {
            return Some(frame);
        }
        let Identified { id } = serde_json::from_str(json).ok()?;
        Some(Self::UnservedRequest {
            kind: kind.to_owned(),
            id,
        })
    }
}

#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UiRequest {
    pub id: Value,
    pub method: String,
    pub title: String,
    pub message: String,
    pub options: Vec<String>,
    pub html: String,
    pub prefill: Option<String>,
    pub timeout: Option<u64>,
    pub target_id: Value,
    pub widget_lines: Vec<String>,
}

#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Debug, PartialEq, Deserialize)]
pub struct ListedCommand {
    pub name: String,
    pub aliases: Vec<String>,
    pub description: String,
    pub source: String,
    pub input: Option<wire::UnstructuredCommandInput>,
}

/// A message of any role. A tool's result has the same shape.
#[expect(
    clippy::struct_excessive_bools,
    clippy::struct_field_names,
    reason = "the fields are the agent's own"
)]
#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    pub role: String,
    #[serde_with(skip_apply)]
    #[serde(default, deserialize_with = "blocks")]
    pub content: Vec<Block>,
    pub synthetic: bool,
    pub steering: bool,
    pub display: bool,
    pub attribution: String,
    pub custom_type: String,
    pub stop_reason: String,
    pub error_message: Option<String>,
    pub error_status: Option<u64>,
    pub usage: Tokens,
    pub tool_call_id: String,
    pub tool_name: String,
    pub is_error: bool,
    /// Its shape depends on the tool.
    pub details: Value,
    pub files: Vec<Mention>,
    pub command: String,
    pub output: String,
    pub exit_code: Option<i64>,
    pub cancelled: bool,
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct Mention {
    pub path: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Block {
    Text {
        text: String,
    },
    Thinking {
        thinking: String,
    },
    Image {
        mime_type: String,
        data: String,
    },
    ToolCall {
        id: String,
        name: String,
        #[serde(default)]
        arguments: Value,
    },
}

/// A string or a list. A block of a kind that we do not show is left out.
fn blocks<'de, D: Deserializer<'de>>(content: D) -> Result<Vec<Block>, D::Error> {
    Ok(match Value::deserialize(content)? {
        Value::String(text) => vec![Block::Text { text }],
        Value::Array(blocks) => blocks
            .into_iter()
            .filter_map(|block| serde_json::from_value(block).ok())
            .collect(),
        _ => Vec::new(),
    })
}

impl Message {
    pub fn text(&self) -> String {
        let mut texts = Vec::new();
        for block in &self.content {
            if let Block::Text { text } = block {
                texts.push(text.as_str());
            }
        }
        texts.join("\n")
    }
}

/// One line of a session file.
#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Default, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum HistoryEntry {
    Title {
        title: String,
    },
    Session {
        id: String,
        cwd: String,
        title: String,
        version: Option<u32>,
        additional_directories: Vec<PathBuf>,
    },
    SessionInfo {
        name: Option<String>,
    },
    Message {
        #[serde_with(skip_apply)]
        message: Box<Message>,
    },
    CustomMessage {
        custom_type: String,
        details: Value,
    },
    Custom {
        custom_type: String,
        data: CustomData,
    },
    ModelChange {
        model: Option<String>,
        provider: Option<String>,
        model_id: Option<String>,
    },
    ThinkingLevelChange {
        configured: Option<String>,
        thinking_level: Option<String>,
    },
    Compaction,
    /// Written by us: a native agent's own id for the thread.
    AgentSession {
        session_id: Option<String>,
    },
    /// Written by us: after this many events, zot remembers only the summary.
    ContextRestart {
        after: u64,
        summary: Option<String>,
    },
    #[default]
    #[serde(other)]
    Unknown,
}

#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Default, Deserialize)]
pub struct Skill {
    pub prompt: Option<String>,
    pub name: String,
    pub args: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CustomData {
    /// Of our mark of an undo.
    pub undone: Vec<String>,
    /// Of a change to the to-do list.
    pub phases: Option<Value>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct PromptError {
    pub code: Option<String>,
}

/// The state of a side question.
#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct SideAnswer {
    pub id: String,
    pub status: String,
    pub answer: String,
    pub error: Option<String>,
}

#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubagentReport {
    pub parent_tool_call_id: String,
    pub progress: SubagentProgress,
}

#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubagentProgress {
    pub id: String,
    pub status: String,
    pub assignment: Option<String>,
    pub current_tool: Option<String>,
    pub current_tool_args: String,
    /// The latest first.
    pub recent_tools: Vec<SubagentCall>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct SubagentCall {
    pub tool: String,
    pub args: String,
}
