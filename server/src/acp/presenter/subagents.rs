//! Each subagent as a child session, for an editor that takes `subagent_update`.

use agent_client_protocol::v1::schema as wire;

use super::{Presenter, Update, title};
use crate::contract::{Event, SubagentState};

impl Presenter {
    /// One for each subagent that is new, or whose state has changed.
    pub(super) fn subagent_updates(&mut self, event: &Event) -> Vec<Update> {
        let mut updates = Vec::new();
        let Event::Subagents { call, agents } = event else {
            return updates;
        };
        if !self.shows.subagents {
            return updates;
        }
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
