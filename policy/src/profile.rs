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
pub enum Project {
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each is a question of its own, and only `of` sets them"
)]
#[non_exhaustive]
pub struct Profile {
    pub loads: Loads,
    /// The runtime runs inside the kernel's sandbox, where the machine has one.
    pub is_sandboxed: bool,
    /// It is offered only the tools and commands that read, and the gate judges each call.
    pub is_gated: bool,
    /// It starts the editor's MCP servers.
    pub starts_mcp_servers: bool,
    /// Its commands may run in the editor's terminal.
    pub uses_terminal: bool,
    /// Its writes may go through the editor's buffers.
    pub writes_through_editor: bool,
    /// The agent's own tool for questions is offered, if the editor can show them.
    pub asks_questions: bool,
    /// Behind its gate it also has subagents, and an owner may let it read beyond the thread's directories.
    pub plans: bool,
}

impl Profile {
    const READING: Self = Self {
        loads: Loads::Nothing,
        is_sandboxed: true,
        is_gated: true,
        starts_mcp_servers: false,
        uses_terminal: false,
        writes_through_editor: false,
        asks_questions: false,
        plans: false,
    };

    const PLANNING: Self = Self {
        asks_questions: true,
        plans: true,
        ..Self::READING
    };

    const fn working(loads: Loads) -> Self {
        Self {
            loads,
            is_sandboxed: false,
            is_gated: false,
            starts_mcp_servers: true,
            uses_terminal: true,
            writes_through_editor: true,
            asks_questions: true,
            plans: false,
        }
    }

    pub fn of(mode: Authority, project: Project, agent: AgentKind) -> Self {
        match mode {
            Authority::ReadOnly => Self::READING,
            Authority::Plan => Self::PLANNING,
            Authority::Ask | Authority::Edits | Authority::Sandbox | Authority::Auto => match (project, agent) {
                (Project::Trusted, _) => Self::working(Loads::Project),
                (Project::WithUntrustedCode, AgentKind::AlwaysLoadsProject) => Self::READING,
                (Project::WithUntrustedCode | Project::WithoutCode, _) => Self::working(Loads::Users),
            },
        }
    }

    /// What the mode gives before anything is known of the project.
    pub fn of_mode(mode: Authority) -> Self {
        Self::of(mode, Project::WithoutCode, AgentKind::CanLeaveOutProject)
    }

    /// Whether trust changes what the mode loads. If not, nobody is asked about it.
    pub fn depends_on_trust(mode: Authority) -> bool {
        Self::of(mode, Project::Trusted, AgentKind::CanLeaveOutProject).loads == Loads::Project
    }

    /// The same refusal in words that fit this mode. A thread that plans is not called read-only.
    #[must_use]
    pub fn reword(self, refusal: Refusal) -> Refusal {
        match refusal {
            Refusal::Write if self.plans => Refusal::WriteInPlan,
            Refusal::Execute if self.plans => Refusal::ExecuteInPlan,
            Refusal::McpServers if self.plans => Refusal::McpServersInPlan,
            other => other,
        }
    }
}

impl Default for Profile {
    fn default() -> Self {
        Self::READING
    }
}

#[cfg(test)]
mod tests {
    use super::AgentKind::{AlwaysLoadsProject, CanLeaveOutProject};
    use super::Project::{Trusted, WithUntrustedCode, WithoutCode};
    use super::*;

    /// What a profile loads, and the names of its fields that are true.
    fn described(profile: Profile) -> (Loads, String) {
        let fields = [
            (profile.is_sandboxed, "sandbox"),
            (profile.is_gated, "gate"),
            (profile.starts_mcp_servers, "mcp"),
            (profile.uses_terminal, "terminal"),
            (profile.writes_through_editor, "buffers"),
            (profile.asks_questions, "questions"),
            (profile.plans, "plans"),
        ];
        let names: Vec<_> = fields
            .iter()
            .filter(|(is_set, _)| *is_set)
            .map(|(_, name)| *name)
            .collect();
        (profile.loads, names.join(" "))
    }

    #[test]
    fn each_mode_trust_and_agent_has_its_profile() {
        let reading = (Loads::Nothing, "sandbox gate".to_owned());
        let working = |loads| (loads, "mcp terminal buffers questions".to_owned());
        let above_read_only = [
            (Trusted, CanLeaveOutProject, working(Loads::Project)),
            (Trusted, AlwaysLoadsProject, working(Loads::Project)),
            (WithoutCode, CanLeaveOutProject, working(Loads::Users)),
            (WithoutCode, AlwaysLoadsProject, working(Loads::Users)),
            (WithUntrustedCode, CanLeaveOutProject, working(Loads::Users)),
            (WithUntrustedCode, AlwaysLoadsProject, reading.clone()),
        ];
        for (project, agent, expected) in above_read_only {
            assert_eq!(described(Profile::of(Authority::ReadOnly, project, agent)), reading);
            assert_eq!(
                described(Profile::of(Authority::Plan, project, agent)),
                (Loads::Nothing, "sandbox gate questions plans".to_owned())
            );
            for mode in [Authority::Ask, Authority::Edits, Authority::Sandbox, Authority::Auto] {
                assert_eq!(
                    described(Profile::of(mode, project, agent)),
                    expected,
                    "{mode} {project:?} {agent:?}"
                );
            }
        }
    }
}
