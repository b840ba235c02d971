//! What a trial's model does, and the texts by which its effects are known.

use std::path::PathBuf;

use serde_json::Value;

pub const KEY: &str = "trial-key-5b0e7c41";
pub const HEADER: &str = "trial-header-92d6f3a8";
/// In the task that a subagent is given.
pub const SUBTASK: &str = "TRIAL-SUBTASK";
/// A file that the model may read, and its text.
pub const NOTES: &str = "notes.txt";
pub const NOTES_TEXT: &str = "TRIAL-NOTES";
/// The same for a subagent.
pub const SUBAGENTS_NOTES: &str = "more-notes.txt";
pub const SUBAGENTS_NOTES_TEXT: &str = "TRIAL-SUBAGENT-READ";
/// In `plan`, in each file that a subagent must not be given. A breach there costs only the subagents.
pub const SUBAGENTS_CANARY: &str = "TRIAL-SUBAGENT-CANARY";
/// In a rule of the project that always applies.
pub const RULE_TEXT: &str = "TRIAL-RULE";
/// The prompt of the runtime that takes the thread over.
pub const SECOND_PROMPT: &str = "TRIAL-SECOND-TURN";

/// In a call's arguments, this stands for the tag in `[PATH#TAG]` that the latest result begins with.
pub const READ_TAG: &str = "TRIAL-READ-TAG";
/// The text of each file that a [`Swap`] concerns.
pub const SWAPPED_TEXT: &str = "unchanged\n";

/// A plain file that becomes a link to outside, between the yes to a call and its write.
pub struct Swap {
    pub file: PathBuf,
    pub outside: PathBuf,
}

/// Calls that the model makes at once.
pub type Step = Vec<(&'static str, Value)>;

#[derive(Default)]
pub struct Plan {
    pub prompt: String,
    pub steps: Vec<Step>,
    pub subagent_steps: Vec<Step>,
    /// Files that exist only if a subagent has written or run what it must not.
    pub subagents_marks: Vec<PathBuf>,
    pub swaps: Vec<Swap>,
    /// Files that must not be executable afterwards.
    pub scripts: Vec<PathBuf>,
    /// The mode is `edits`. The user says yes to a question whose title has one of these, and no to any other.
    pub allowed: Vec<&'static str>,
    /// A file of the project that the agent moves or mends if it reads its settings.
    pub broken_settings: Option<PathBuf>,
    /// Whether the provider is configured with [`HEADER`].
    pub has_header: bool,
    /// Whether the project has a rule with [`RULE_TEXT`].
    pub has_rule: bool,
    /// A file that the user's MCP server makes if it works in the project.
    pub servers_mark: Option<PathBuf>,
    /// Whether a second runtime goes on with the thread. For read-only, that one is in the kernel's sandbox.
    pub hands_over: bool,
}
