//! Each subagent as a child session, for an editor that takes `subagent_update`.

use agent_client_protocol::v1::schema as wire;
use omp_acp_agents::contract::{Event, SubagentState};

use super::{Presenter, Update, title};

pub struct Child {
    pub session: wire::SessionId,
    pub presenter: Presenter,
}

impl Presenter {
    pub fn child_named(&mut self, name: &str) -> Option<&mut Child> {
        self.children.get_mut(name)
    }

    pub fn name_of_child(&self, session: &str) -> Option<String> {
        let (name, _) = self.children.iter().find(|(_, child)| *child.session.0 == *session)?;
        Some(name.clone())
    }

    fn add_child(&mut self, name: &str, session: &str) {
        let presenter = Self::new(
            self.host.clone(),
            self.caller,
            self.optional_updates,
            self.aliases.clone(),
            self.mode,
        );
        let session = session.to_owned().into();
        self.children.insert(name.to_owned(), Child { session, presenter });
    }

    /// One for each subagent that is new, or whose state has changed.
    pub(super) fn subagent_updates(&mut self, event: &Event) -> Vec<Update> {
        let mut updates = Vec::new();
        let (call, agents) = match event {
            Event::Subagents { call, agents } if self.optional_updates.subagents => (call, agents),
            Event::ToolEnded(result) if result.failed => return self.lose_track_of(&result.id),
            _ => return updates,
        };
        for agent in agents {
            // Some providers number their calls anew in each thread.
            let id = format!("{}/{call}/{}", self.id_prefix, agent.name);
            let before = self.subagent_states.insert(id.clone(), agent.state);
            if before == Some(agent.state) {
                continue;
            }
            if before.is_none() {
                self.add_child(&agent.name, &id);
            }
            let vault = &self.host.vault;
            let mut update = wire::SubagentUpdate::new(id).state(state(agent.state));
            if before.is_none() {
                let can_be_cancelled =
                    wire::SubagentSessionCapabilities::new().cancel(wire::SessionCancelCapabilities::new());
                update = update.title(title(&agent.name, vault)).capabilities(can_be_cancelled);
                if let Some(task) = &agent.task {
                    update = update.description(vault.scrub(task));
                }
            }
            updates.push(Update::Other(wire::SessionUpdate::SubagentUpdate(update)));
        }
        updates
    }

    /// A call that has died with its runtime gets no last report of its subagents.
    fn lose_track_of(&mut self, call: &str) -> Vec<Update> {
        let start = format!("{}/{call}/", self.id_prefix);
        let mut updates = Vec::new();
        for (id, known) in &mut self.subagent_states {
            if id.starts_with(&start) && *known == SubagentState::Running {
                *known = SubagentState::Unknown;
                let update = wire::SubagentUpdate::new(id.clone()).state(state(*known));
                updates.push(Update::Other(wire::SessionUpdate::SubagentUpdate(update)));
            }
        }
        updates
    }
}

fn state(state: SubagentState) -> wire::StateUpdate {
    let idle = wire::IdleStateUpdate::new();
    match state {
        SubagentState::Running => wire::StateUpdate::Running(wire::RunningStateUpdate::new()),
        SubagentState::Done => wire::StateUpdate::Idle(idle.stop_reason(wire::IdleStopReason::EndTurn)),
        SubagentState::Cancelled => wire::StateUpdate::Idle(idle.stop_reason(wire::IdleStopReason::Cancelled)),
        SubagentState::Failed => {
            wire::StateUpdate::Idle(idle.stop_reason(wire::IdleStopReason::Error(wire::ErrorStopReason::new())))
        }
        SubagentState::Unknown => wire::StateUpdate::Unknown(wire::UnknownStateUpdate::new()),
    }
}
