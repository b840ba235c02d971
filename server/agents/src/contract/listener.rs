//! What a runtime needs from the thread that it is working for.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use agent_client_protocol::v1::schema as wire;
use async_trait::async_trait;
use futures::future::BoxFuture;
use jiff::Timestamp;
use omp_acp_checkpoint::Owner;
use omp_acp_policy::approval::UserRules;
use omp_acp_policy::authority::{Authority, Caller};
use omp_acp_policy::permission::Effect;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::rules::Offer;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Signal, ToolCall, ToolContent};
use crate::startup::{Digest, Place};

#[async_trait]
pub trait Listener: Send + Sync {
    /// Called in the runtime's own order. It must not block.
    fn signal(&self, signal: Signal);

    /// Returns once every signal so far has been dealt with.
    async fn caught_up(&self) {}

    /// Returns when the runtime may start a turn of its own, to tell the model of a job that was started at this time
    /// and has ended. False if the model is not to be told.
    async fn await_turn(&self, _job_started: Option<Timestamp>) -> bool {
        true
    }

    /// Returns when the next round of the runtime's loop or goal may begin.
    async fn begin_round(&self, _pursuit: String) {}

    /// Whether an editor is attached to the thread.
    fn is_followed(&self) -> bool {
        false
    }

    /// Whether the call may run. `preview` is awaited only if the user is asked.
    async fn approve(&self, proposal: Proposal, preview: Preview<'_>) -> Result<Permit, Refusal>;

    /// Who has sent the runtime's latest turn.
    fn caller(&self) -> Option<Caller> {
        None
    }

    /// Asks whether a thread that plans may make this call, which reads a URL or outside its directories.
    async fn may_read_beyond(&self, _call: Arc<ToolCall>, _named: String) -> Result<(), Refusal> {
        Err(Refusal::Rejected)
    }

    /// Where the thread keeps the start of its latest request from a mode that has all tools.
    fn request_start(&self) -> Option<&Mutex<Option<RequestStart>>> {
        None
    }

    /// Puts a finished plan to the user. After a yes the runtime is to stop, since the turn goes on in another.
    async fn review_plan(&self, _plan: String) -> bool {
        false
    }

    /// The turn whose change it is, if an agent that was started at this time, or else the main one, changes a file now.
    async fn owner(&self, _agent_since: Option<Timestamp>) -> Option<Owner> {
        None
    }

    /// Stops the job of this id in the thread's other runtimes. Returns whether there was one.
    async fn stop_job_elsewhere(&self, _id: &str) -> bool {
        false
    }

    /// `None` when the user declined or could not be asked.
    async fn ask(&self, question: Question) -> Option<Answer>;

    async fn use_editor(&self, request: EditorRequest) -> EditorReply;
}

/// The tools and the system prompt of a request to the model. `plan` sends them again, to keep the provider's cache.
pub struct RequestStart {
    /// What they were made from. With another place or other files they are out of date.
    pub place: Place,
    pub digest: Digest,
    /// Only the guard reads these two.
    pub start: Value,
    pub start_digest: String,
}

pub struct Proposal {
    pub call: Arc<ToolCall>,
    pub user_rules: UserRules,
    pub effect: Effect,
}

/// What a question shows of a call: the command, or the change.
pub type Preview<'a> = BoxFuture<'a, Vec<ToolContent>>;

/// The permission to run one call.
#[derive(Default)]
pub struct Permit {
    /// The user has just said yes to this very call.
    pub was_asked: bool,
}

pub enum Question {
    Permission {
        call: Arc<ToolCall>,
        preview: Vec<ToolContent>,
        /// The rules that "always" would add.
        offer: Offer,
    },
    /// Whether what waits in the thread's copy may reach the user's files.
    Apply {
        call: Arc<ToolCall>,
        preview: Vec<ToolContent>,
        /// `None` for protected files, which have no "always".
        offer: Option<Offer>,
    },
    /// Whether an undo may replace files whose changes may be the user's.
    Undo {
        call: Arc<ToolCall>,
        preview: Vec<ToolContent>,
    },
    Plan {
        text: String,
    },
    Trust {
        folder: PathBuf,
        would_load: Vec<String>,
    },
    Confirm {
        title: String,
        message: String,
    },
    Select {
        title: String,
        options: Vec<String>,
    },
    Input {
        title: String,
        initial: Option<String>,
    },
}

impl Question {
    /// False if nothing is lost when nobody is there to be asked.
    pub fn waits_for_editor(&self) -> bool {
        !matches!(self, Self::Apply { .. } | Self::Undo { .. })
    }

    /// In a few words, for a list.
    pub fn subject(&self) -> String {
        match self {
            Self::Permission { call, .. } | Self::Apply { call, .. } | Self::Undo { call, .. } => call.title.clone(),
            Self::Plan { .. } => "Go on with this plan?".to_owned(),
            Self::Trust { folder, .. } => format!("Trust {}?", folder.display()),
            Self::Confirm { title, .. } | Self::Select { title, .. } | Self::Input { title, .. } => title.clone(),
        }
    }
}

pub enum Answer {
    Allow {
        always: bool,
    },
    Reject {
        always: bool,
    },
    Text(String),
    /// A plan is approved.
    GoOn(Authority),
}

/// What an editor does for an agent. We replace the agent's session id in it with the thread's.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "method", content = "params")]
pub enum EditorRequest {
    #[serde(rename = "fs/read_text_file")]
    ReadFile(wire::ReadTextFileRequest),
    #[serde(rename = "fs/write_text_file")]
    WriteFile(wire::WriteTextFileRequest),
    #[serde(rename = "terminal/create")]
    CreateTerminal(wire::CreateTerminalRequest),
    #[serde(rename = "terminal/output")]
    TerminalOutput(wire::TerminalOutputRequest),
    #[serde(rename = "terminal/wait_for_exit")]
    AwaitTerminal(wire::WaitForTerminalExitRequest),
    #[serde(rename = "terminal/kill")]
    KillTerminal(wire::KillTerminalRequest),
    #[serde(rename = "terminal/release")]
    ReleaseTerminal(wire::ReleaseTerminalRequest),
}

/// The editor's result, which only the agent reads. `None` when the editor has gone, or does not serve that file.
pub type EditorReply = Option<Result<Value, agent_client_protocol::Error>>;
