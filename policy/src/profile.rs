//! What a mode means for the runtime that serves it. Nothing else asks for the mode to decide these.

use serde::Serialize;

use crate::authority::Authority;
use crate::refusal::Refusal;

/// Whose code and settings a runtime loads, in rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Loads {
    /// Only instructions.
    Nothing,
    /// Also the user's own extensions, tools and settings.
    Users,
    /// Also the project's.
    Project,
}

/// A project, as far as trust is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProjectTrust {
    Trusted,
    /// Not trusted, and it holds nothing that an agent would load.
    WithoutCode,
    WithUntrustedCode,
}

/// Whether an agent can work in a project without loading the project's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentKind {
    CanLeaveOutProject,
    AlwaysLoadsProject,
}

/// The ways in which a runtime works.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Profile {
    /// In the kernel's jail, where the machine has one. It has only the tools that read, and the gate judges each call.
    /// It gets none of the editor's MCP servers, nor its terminal, nor writes to its buffers.
    #[default]
    ReadOnly,
    /// The same, with subagents and questions. An owner may let it read beyond the thread's directories.
    Plan,
    /// It may act, and loads the user's own extensions, tools and settings.
    Untrusted,
    /// It also loads the project's.
    Trusted,
    /// All of it runs in its thread's sandbox, on a copy of the directories. It gets none of the editor's services.
    Sandboxed { is_trusted: bool },
}

impl Profile {
    pub fn of(mode: Authority, project: ProjectTrust, agent: AgentKind) -> Self {
        match mode {
            Authority::ReadOnly => Self::ReadOnly,
            Authority::Plan => Self::Plan,
            Authority::Sandbox => Self::Sandboxed {
                is_trusted: project == ProjectTrust::Trusted,
            },
            Authority::Ask | Authority::Edits | Authority::Auto => match (project, agent) {
                (ProjectTrust::Trusted, _) => Self::Trusted,
                (ProjectTrust::WithUntrustedCode, AgentKind::AlwaysLoadsProject) => Self::ReadOnly,
                (ProjectTrust::WithUntrustedCode | ProjectTrust::WithoutCode, _) => Self::Untrusted,
            },
        }
    }

    /// What the mode gives before anything is known of the project.
    pub fn of_mode(mode: Authority) -> Self {
        Self::of(mode, ProjectTrust::WithoutCode, AgentKind::CanLeaveOutProject)
    }

    /// Whether trust changes what the mode loads. If not, nobody is asked about it.
    pub fn depends_on_trust(mode: Authority) -> bool {
        !Self::of_mode(mode).only_reads()
    }

    pub fn only_reads(self) -> bool {
        self.loads() == Loads::Nothing
    }

    pub fn loads(self) -> Loads {
        match self {
            Self::ReadOnly | Self::Plan => Loads::Nothing,
            Self::Untrusted | Self::Sandboxed { is_trusted: false } => Loads::Users,
            Self::Trusted | Self::Sandboxed { is_trusted: true } => Loads::Project,
        }
    }

    pub fn is_sandboxed(self) -> bool {
        matches!(self, Self::Sandboxed { .. })
    }

    /// The profile that loads the same, and has no sandbox.
    pub fn outside(self) -> Self {
        match self {
            Self::Sandboxed { is_trusted: false } => Self::Untrusted,
            Self::Sandboxed { is_trusted: true } => Self::Trusted,
            other => other,
        }
    }

    /// Whether the agent's own tool for questions is offered, if the editor can show them.
    pub fn asks_questions(self) -> bool {
        self != Self::ReadOnly
    }

    /// The same refusal in words that fit this mode. A thread that plans is not called read-only.
    pub fn reword(self, refusal: Refusal) -> Refusal {
        match (self, refusal) {
            (Self::Plan, Refusal::Write) => Refusal::WriteInPlan,
            (Self::Plan, Refusal::Execute) => Refusal::ExecuteInPlan,
            (Self::Plan, Refusal::McpServers) => Refusal::McpServersInPlan,
            (_, other) => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::AgentKind::{AlwaysLoadsProject, CanLeaveOutProject};
    use super::ProjectTrust::{Trusted, WithUntrustedCode, WithoutCode};
    use super::*;

    #[test]
    fn each_mode_trust_and_agent_has_its_profile() {
        let above_read_only = [
            (Trusted, CanLeaveOutProject, Profile::Trusted),
            (Trusted, AlwaysLoadsProject, Profile::Trusted),
            (WithoutCode, CanLeaveOutProject, Profile::Untrusted),
            (WithoutCode, AlwaysLoadsProject, Profile::Untrusted),
            (WithUntrustedCode, CanLeaveOutProject, Profile::Untrusted),
            (WithUntrustedCode, AlwaysLoadsProject, Profile::ReadOnly),
        ];
        for (project, agent, expected) in above_read_only {
            assert_eq!(Profile::of(Authority::ReadOnly, project, agent), Profile::ReadOnly);
            assert_eq!(Profile::of(Authority::Plan, project, agent), Profile::Plan);
            let is_trusted = project == Trusted;
            assert_eq!(
                Profile::of(Authority::Sandbox, project, agent),
                Profile::Sandboxed { is_trusted }
            );
            for mode in [Authority::Ask, Authority::Edits, Authority::Auto] {
                assert_eq!(
                    Profile::of(mode, project, agent),
                    expected,
                    "{mode} {project:?} {agent:?}"
                );
            }
        }
    }
}
