//! The allowlist: one table drives dispatch and the declared capabilities.

use Entry::{Refused, Served};

use crate::authority::{Authority, Caller, Peer};
use crate::refusal::Refusal;

/// A method that has a handler. Dispatch can only get one from [`admit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Initialize,
    Authenticate,
    New,
    Prompt,
    Steer,
    Cancel,
    Close,
    SetConfigOption,
    SetMode,
    SetModel,
    CancelRequest,
    List,
    Load,
    Resume,
    Fork,
    SetTitle,
    Delete,
    Status,
    Threads,
    CancelAny,
    HoldPrompts,
    Rejoin,
    UsageLimits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Guest,
    Owner,
    /// An owner whose ceiling is above read-only.
    Writer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Served(Method, Needs),
    Refused(Refusal),
}

pub const STATUS: &str = "_omp-acp/status";

pub const THREADS: &str = "_omp-acp/threads";
/// Ends the turn of a thread that the caller need not have open.
pub const CANCEL: &str = "_omp-acp/cancel";
/// A restart is coming: new prompts wait, for as long as the caller stays connected.
pub const HOLD_PROMPTS: &str = "_omp-acp/drain";
/// From the daemon to the shim: send no more, and connect to the next daemon.
pub const RESTART: &str = "_omp-acp/restart";
/// From the shim after that: its editor still follows this thread.
pub const REJOIN: &str = "_omp-acp/rejoin";

pub const TABLE: &[(&str, Entry)] = &[
    ("initialize", Served(Method::Initialize, Needs::Guest)),
    ("session/new", Served(Method::New, Needs::Guest)),
    ("session/prompt", Served(Method::Prompt, Needs::Guest)),
    ("_session/steering", Served(Method::Steer, Needs::Guest)),
    ("session/cancel", Served(Method::Cancel, Needs::Guest)),
    ("session/close", Served(Method::Close, Needs::Guest)),
    (
        "session/set_config_option",
        Served(Method::SetConfigOption, Needs::Guest),
    ),
    ("session/set_mode", Served(Method::SetMode, Needs::Guest)),
    // No longer in the schema, but older editors send it.
    ("session/set_model", Served(Method::SetModel, Needs::Guest)),
    ("$/cancel_request", Served(Method::CancelRequest, Needs::Guest)),
    ("session/list", Served(Method::List, Needs::Owner)),
    ("session/load", Served(Method::Load, Needs::Owner)),
    ("session/resume", Served(Method::Resume, Needs::Owner)),
    ("session/fork", Served(Method::Fork, Needs::Owner)),
    (STATUS, Served(Method::Status, Needs::Owner)),
    (THREADS, Served(Method::Threads, Needs::Owner)),
    (CANCEL, Served(Method::CancelAny, Needs::Owner)),
    (HOLD_PROMPTS, Served(Method::HoldPrompts, Needs::Owner)),
    (REJOIN, Served(Method::Rejoin, Needs::Owner)),
    ("session/set_title", Served(Method::SetTitle, Needs::Writer)),
    ("session/delete", Served(Method::Delete, Needs::Writer)),
    ("authenticate", Served(Method::Authenticate, Needs::Owner)),
    // As `omp acp` names it.
    ("_omp/usage", Served(Method::UsageLimits, Needs::Owner)),
    ("logout", Refused(Refusal::Credentials)),
    ("auth/status", Refused(Refusal::Credentials)),
    ("quota/status", Refused(Refusal::Credentials)),
    ("providers/list", Refused(Refusal::Credentials)),
    ("providers/set", Refused(Refusal::Credentials)),
    ("providers/disable", Refused(Refusal::Credentials)),
    ("session/archive", Refused(Refusal::NotSupported)),
    ("session/unarchive", Refused(Refusal::NotSupported)),
    ("session/status", Refused(Refusal::NotSupported)),
    ("session/options", Refused(Refusal::NotSupported)),
    ("mcp/message", Refused(Refusal::NotSupported)),
    ("proxy/initialize", Refused(Refusal::NotSupported)),
    ("proxy/successor", Refused(Refusal::NotSupported)),
    ("session/update", Refused(Refusal::EditorMethod)),
    ("session/request_permission", Refused(Refusal::EditorMethod)),
    ("fs/read_text_file", Refused(Refusal::EditorMethod)),
    ("fs/write_text_file", Refused(Refusal::EditorMethod)),
    ("terminal/create", Refused(Refusal::EditorMethod)),
    ("terminal/output", Refused(Refusal::EditorMethod)),
    ("terminal/release", Refused(Refusal::EditorMethod)),
    ("terminal/wait_for_exit", Refused(Refusal::EditorMethod)),
    ("terminal/kill", Refused(Refusal::EditorMethod)),
    ("elicitation/create", Refused(Refusal::EditorMethod)),
    ("elicitation/complete", Refused(Refusal::EditorMethod)),
    ("auth/status_update", Refused(Refusal::EditorMethod)),
    ("quota/status_update", Refused(Refusal::EditorMethod)),
];

pub fn admit(name: &str, caller: Caller) -> Result<Method, Refusal> {
    let (_, entry) = TABLE
        .iter()
        .find(|(known, _)| *known == name)
        .ok_or(Refusal::UnknownMethod)?;
    match *entry {
        Refused(refusal) => Err(refusal),
        Served(method, Needs::Guest) => Ok(method),
        Served(..) if caller.peer() == Peer::Guest => Err(Refusal::OwnerOnly),
        Served(_, Needs::Writer) if !caller.may_have(Authority::Ask) => Err(Refusal::AboveCeiling),
        Served(method, _) => Ok(method),
    }
}

pub fn serves(method: Method, caller: Caller) -> bool {
    TABLE.iter().any(|(name, _)| admit(name, caller) == Ok(method))
}

/// What an agent can do, of the things that not every agent can.
#[derive(Clone, Copy, Default)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "an agent may have any combination of these"
)]
pub struct Offers {
    /// It can go on with a stored thread.
    pub history: bool,
    pub fork: bool,
    pub images: bool,
    pub embedded_context: bool,
    pub mcp_http: bool,
    pub mcp_sse: bool,
    pub more_directories: bool,
    pub steering: bool,
}

impl Offers {
    pub const ALL: Self = Self {
        history: true,
        fork: true,
        images: true,
        embedded_context: true,
        mcp_http: true,
        mcp_sse: true,
        more_directories: true,
        steering: true,
    };

    pub fn has(self, method: Method) -> bool {
        match method {
            Method::List | Method::Load | Method::Resume => self.history,
            Method::Fork => self.fork,
            Method::Steer => self.steering,
            _ => true,
        }
    }
}
