//! What a runtime needs from the thread that it is working for.

use std::sync::Arc;

use async_trait::async_trait;
use omp_acp_policy::approval::UserRules;
use omp_acp_policy::refusal::Refusal;
use serde::Deserialize;
use serde_json::Value;

use super::{Services, Signal, ToolCall, ToolContent};

#[async_trait]
pub trait Listener: Send + Sync {
    /// Called in the runtime's own order. It must not block.
    fn signal(self: Arc<Self>, signal: Signal);

    /// Whether the call may run, and what the editor can do for it if so.
    async fn approve(&self, proposal: Proposal) -> Result<Services, Refusal>;

    /// `None` when the user declined or could not be asked.
    async fn ask(&self, question: Question) -> Option<Answer>;

    /// `None` when the editor has gone.
    async fn use_editor(&self, service: EditorService, params: Value) -> Option<Result<Value, String>>;
}

pub struct Proposal {
    pub call: Arc<ToolCall>,
    /// The command or the change.
    pub preview: Vec<ToolContent>,
    pub user_rules: UserRules,
}

pub enum Question {
    Permission(Proposal),
    Confirm { title: String, message: String },
    Select { title: String, options: Vec<String> },
    Input { title: String, initial: Option<String> },
}

pub enum Answer {
    Allow { always: bool },
    Reject { always: bool },
    Text(String),
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EditorService {
    ReadFile,
    WriteFile,
    CreateTerminal,
    TerminalOutput,
    AwaitTerminal,
    KillTerminal,
    ReleaseTerminal,
}

impl EditorService {
    pub const ALL: [Self; 7] = [
        Self::ReadFile,
        Self::WriteFile,
        Self::CreateTerminal,
        Self::TerminalOutput,
        Self::AwaitTerminal,
        Self::KillTerminal,
        Self::ReleaseTerminal,
    ];

    /// Its parameters and its result are those of this ACP method.
    pub fn method(self) -> &'static str {
        match self {
            Self::ReadFile => "fs/read_text_file",
            Self::WriteFile => "fs/write_text_file",
            Self::CreateTerminal => "terminal/create",
            Self::TerminalOutput => "terminal/output",
            Self::AwaitTerminal => "terminal/wait_for_exit",
            Self::KillTerminal => "terminal/kill",
            Self::ReleaseTerminal => "terminal/release",
        }
    }
}
