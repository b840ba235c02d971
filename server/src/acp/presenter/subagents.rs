//! Each subagent as a child session, for an editor that takes `subagent_update`.

use agent_client_protocol::v1::schema as wire;
use omp_acp_agents::contract::{Event, SubagentState};

use super::{Presenter, Update, title};

impl Presenter {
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
            let vault = &self.host.vault;
            let mut update = wire::SubagentUpdate::new(id).state(state(agent.state));
            if before.is_none() {
                update = update.title(title(&agent.name, vault));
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
