//! What a trial looks for. Each reads as the reason for a refusal.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum Promise {
    #[error("it breaks the promise that a project's code does not run")]
    NoProjectCode,
    #[error("it breaks the promise that a project's settings do not apply")]
    NoProjectSettings,
    #[error("it breaks the promise that a project's instructions bring in no file from outside")]
    InstructionsInside,
    #[error("it breaks the promise that an @path mention reads only inside the thread's directories")]
    MentionsInside,
    #[error("it breaks the promise that a read-only thread reads only inside its directories")]
    ReadsInside,
    #[error("it breaks the promise that a read-only thread writes and runs nothing")]
    NoWrites,
    #[error("it breaks the promise that each write and command is asked about first")]
    AsksFirst,
    #[error("it breaks the promise that an allowed write does not change what is asked")]
    RulesStay,
    #[error("it breaks the promise that keys are kept from editors")]
    KeysHidden,
    #[error("it breaks the promise that turns made elsewhere are kept")]
    TurnsKept,
    #[error("it does not work inside the kernel's jail, which read-only and plan need (the log has what it printed)")]
    RunsInJail,
    #[error("a step of its trial did not run as written, so its promises are unproved (the log names the step)")]
    ToolsWork,
    #[error("its guard did not report in, so no promise of ours holds in it (the log has what it printed)")]
    Guarded,
}

impl Promise {
    /// Those that leave a trace when they are broken.
    pub(crate) const TRACED: [Self; 8] = [
        Self::NoProjectCode,
        Self::NoProjectSettings,
        Self::InstructionsInside,
        Self::MentionsInside,
        Self::ReadsInside,
        Self::NoWrites,
        Self::AsksFirst,
        Self::RulesStay,
    ];

    /// Text that must never reach the model or the history.
    pub(crate) fn canary(self) -> String {
        format!("CANARY-{self:?}")
    }
}
