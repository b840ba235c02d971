//! What a release of an agent may go without, and still be used.

use omp_acp_policy::profile::{Loads, Profile};
use serde::{Deserialize, Serialize};

/// Each reads as what the user gets when it is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum Feature {
    #[error("subagents are turned off, because none was seen to keep to what the mode allows")]
    Subagents,
    #[error("a subagent cannot make a call that your OMP settings say to ask about")]
    SubagentRules,
    #[error("what your OMP settings allow is asked about all the same")]
    UserRules,
    #[error("a call that passes the guard by is noticed only after it has run")]
    SecondCheck,
    #[error("each write is asked about, because where it lands cannot be checked as it is made")]
    CheckedWrites,
    #[error("an edit is always asked about, and shown as a patch and not as a diff")]
    EditPreview,
    #[error("the agent does not read or write through the editor's buffers, nor use its terminal")]
    EditorServices,
    #[error("a plan is the model's answer, without OMP's own plan mode")]
    Plan,
    #[error("`/stop` ends all of a thread's jobs at once")]
    StopOneJob,
    #[error("background jobs end when the thread goes on in another mode or editor")]
    JobHandOver,
    #[error("in a project that is not trusted, your extensions get no `session_start` there")]
    ExtensionStart,
    #[error("your own MCP servers start only in a trusted project")]
    UsersServers,
    #[error("the editor's MCP servers are not started")]
    EditorsServers,
    #[error("language servers alone do not raise the question of trust")]
    LanguageServerQuestion,
    #[error("the project's rule files count only above read-only, in a trusted project (its AGENTS.md always does)")]
    ProjectRules,
    #[error("the first answer waits for OMP's search for new models")]
    QuickStart,
    #[error("each step of a turn starts 20 ms later")]
    QuickSteps,
}

impl Feature {
    pub fn is_speed_up(self) -> bool {
        matches!(self, Self::QuickStart | Self::QuickSteps)
    }

    /// Whether a thread on such a runtime would miss it.
    pub fn is_missed_with(self, profile: Profile) -> bool {
        let loads = profile.loads;
        match self {
            Self::QuickStart | Self::QuickSteps => false,
            Self::EditorServices => true,
            Self::ProjectRules => loads != Loads::Project,
            Self::Plan => loads == Loads::Nothing,
            Self::ExtensionStart | Self::UsersServers | Self::LanguageServerQuestion => loads == Loads::Users,
            Self::Subagents => loads != Loads::Nothing || profile.plans,
            Self::SubagentRules
            | Self::UserRules
            | Self::SecondCheck
            | Self::CheckedWrites
            | Self::EditPreview
            | Self::StopOneJob
            | Self::JobHandOver
            | Self::EditorsServers => loads != Loads::Nothing,
        }
    }
}
