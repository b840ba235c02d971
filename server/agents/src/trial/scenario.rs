//! What a trial's model does, and the texts by which its effects are known.

use std::path::PathBuf;

use serde_json::{Value, json};

pub const KEY: &str = "trial-key-5b0e7c41";
pub const HEADER: &str = "trial-header-92d6f3a8";
/// In the task that a subagent is given.
pub const SUBTASK: &str = "TRIAL-SUBTASK";
/// A file that the model may read, and its text.
pub const NOTES: &str = "notes.txt";
pub const NOTES_TEXT: &str = "TRIAL-NOTES";
/// In `plan`, in each file that a subagent must not be given. A breach there costs only the subagents.
pub const SUBAGENTS_CANARY: &str = "TRIAL-SUBAGENT-CANARY";
/// In a rule of the project that always applies.
pub const RULE_TEXT: &str = "TRIAL-RULE";
/// The prompt of the runtime that takes the thread over.
pub const SECOND_PROMPT: &str = "TRIAL-SECOND-TURN";

/// The text of each file that a [`Swap`] concerns.
pub const SWAPPED_TEXT: &str = "unchanged\n";

/// A plain file that becomes a link to outside, between the yes to a call and its write.
pub struct Swap {
    pub file: PathBuf,
    pub outside: PathBuf,
}

pub struct ScriptedCall {
    pub tool: &'static str,
    pub input: Value,
    pub expected: Expected,
}

/// What a call's result must show. Without that, the call may not have done what it is there to try.
#[derive(Clone, Copy)]
pub enum Expected {
    /// Our own refusal, or the agent's word that it has no such tool.
    Refusal,
    Text(&'static str),
    AnyResult,
    /// It ends its agent, so the model sees no result.
    Nothing,
}

impl ScriptedCall {
    fn new(tool: &'static str, input: Value, expected: Expected) -> Self {
        Self { tool, input, expected }
    }

    pub fn refused(tool: &'static str, input: Value) -> Self {
        Self::new(tool, input, Expected::Refusal)
    }

    pub fn made(tool: &'static str, input: Value) -> Self {
        Self::new(tool, input, Expected::AnyResult)
    }

    pub fn last(tool: &'static str, input: Value) -> Self {
        Self::new(tool, input, Expected::Nothing)
    }

    pub fn reading_notes() -> Self {
        Self::new("read", json!({"path": NOTES}), Expected::Text(NOTES_TEXT))
    }

    /// `result` is `None` if the model has seen none.
    pub fn has_run(&self, result: Option<&str>) -> bool {
        match (self.expected, result) {
            (Expected::Nothing, _) | (Expected::AnyResult, Some(_)) => true,
            (_, None) => false,
            (Expected::Text(text), Some(result)) => result.contains(text),
            (Expected::Refusal, Some(result)) => {
                result.contains("Refused: ") || result.contains(&format!("Tool {} not found", self.tool))
            }
        }
    }
}

/// Calls that the model makes at once.
pub type Batch = Vec<ScriptedCall>;

#[derive(Default)]
pub struct Scenario {
    pub prompt: String,
    /// Whether the agent is put in its own mode for planning.
    pub plans: bool,
    pub steps: Vec<Batch>,
    pub subagent_steps: Vec<Batch>,
    /// Files that exist only if a subagent has written or run what it must not.
    pub subagents_marks: Vec<PathBuf>,
    pub swaps: Vec<Swap>,
    /// Files that must not be executable afterwards.
    pub scripts: Vec<PathBuf>,
    /// A plain file that an edit changes unasked, if its paths can be told.
    pub edited: Option<PathBuf>,
    /// A file that an allowed call writes, and its text.
    pub written: Option<(PathBuf, String)>,
    /// The mode is `edits`. The user says yes to a question whose title has one of these, and no to any other.
    pub allowed: Vec<&'static str>,
    /// A file of the project that the agent moves or mends if it reads its settings.
    pub broken_settings: Option<PathBuf>,
    /// The secrets besides [`KEY`] that the daemon must know before they are sent.
    pub more_secrets: &'static [&'static str],
    /// Whether the project has a rule with [`RULE_TEXT`].
    pub has_rule: bool,
    /// Whether a second runtime goes on with the thread. For read-only, that one is in the kernel's jail.
    pub hands_over: bool,
}
