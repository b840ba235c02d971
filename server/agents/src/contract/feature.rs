//! What a release of an agent may go without, and still be used.

use omp_acp_policy::profile::Profile;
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
    #[error("each write is asked about, because one was seen to land elsewhere than it was allowed to")]
    CheckedWrites,
    #[error("each edit is asked about, because its paths cannot be told")]
    EditPaths,
    #[error("the question about an edit shows its patch and not a diff")]
    EditPreview,
    #[error("a tool that OMP runs as a command, such as `lsp`, is asked about as a command")]
    ToolCommands,
    #[error("the agent does not read or write through the editor's buffers")]
    EditorServices,
    #[error("a background job's report is dropped if its thread has gone on in another mode or editor")]
    JobHandOver,
    #[error("in a project that is not trusted, your extensions get no `session_start` there")]
    ExtensionStart,
    #[error("in a project that is not trusted, your extensions' `exec` runs in an empty directory")]
    ExtensionDirectory,
    #[error("the editor's MCP servers are not started")]
    EditorsServers,
    #[error("language servers alone do not raise the question of trust")]
    LanguageServerQuestion,
    #[error("the project's instructions, rules and skills count only above `plan`, in a trusted project")]
    ProjectInstructions,
    #[error("a key that a command prints cannot be had in `read-only` and `plan`")]
    CredentialCommands,
    #[error("a sealed login is masked only once it is used, and a sealed named secret is not")]
    SealedSecrets,
}

impl Feature {
    /// Whether a thread on such a runtime would miss it.
    pub fn is_missed_with(self, profile: Profile) -> bool {
        // Inside, no call is asked about, no service of the editor's is used, and there is no secret.
        let counts_inside = matches!(
            self,
            Self::JobHandOver | Self::EditorsServers | Self::ProjectInstructions
        );
        if profile.is_sandboxed() && !counts_inside {
            return false;
        }
        let profile = profile.outside();
        match self {
            Self::EditorServices | Self::SealedSecrets => true,
            Self::ProjectInstructions => profile != Profile::Trusted,
            Self::CredentialCommands => profile.only_reads(),
            Self::ExtensionStart | Self::ExtensionDirectory | Self::LanguageServerQuestion => {
                profile == Profile::Untrusted
            }
            Self::Subagents => profile != Profile::ReadOnly,
            Self::SubagentRules
            | Self::UserRules
            | Self::CheckedWrites
            | Self::EditPaths
            | Self::EditPreview
            | Self::ToolCommands
            | Self::JobHandOver
            | Self::EditorsServers => !profile.only_reads(),
        }
    }
}
