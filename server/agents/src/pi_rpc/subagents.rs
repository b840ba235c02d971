//! What subagents are doing, gathered by the call that started them.

use std::collections::{BTreeMap, VecDeque};

use super::frames::{SubagentProgress, SubagentReport};
use crate::contract::{Event, Subagent, SubagentState};

/// How many calls' subagents are remembered.
const MOST_CALLS: usize = 32;

/// The latest call comes first.
#[derive(Default)]
pub struct Subagents(VecDeque<ParentCall>);

struct ParentCall {
    id: String,
    /// By name.
    agents: BTreeMap<String, Subagent>,
}

impl Subagents {
    pub fn knows(&self, call: &str) -> bool {
        self.0.iter().any(|known| known.id == call)
    }

    /// `None` if the report says nothing new.
    pub fn note(&mut self, report: SubagentReport) -> Option<Event> {
        let call = report.parent_tool_call_id;
        if !self.knows(&call) {
            self.0.push_front(ParentCall {
                id: call.clone(),
                agents: BTreeMap::new(),
            });
            self.0.truncate(MOST_CALLS);
        }
        let parent = self.0.iter_mut().find(|known| known.id == call)?;
        let described = describe(&report.progress);
        if parent.agents.get(&report.progress.id) == Some(&described) {
            return None;
        }
        parent.agents.insert(report.progress.id, described);
        let agents = parent.agents.values().cloned().collect();
        Some(Event::Subagents { call, agents })
    }
}

fn describe(agent: &SubagentProgress) -> Subagent {
    let mut lines = vec![format!("{}: {}", agent.id, agent.status)];
    for call in agent.recent_tools.iter().rev() {
        lines.push(format!("  {} {}", call.tool, call.args));
    }
    if let Some(tool) = &agent.current_tool {
        lines.push(format!("  {tool} {}", agent.current_tool_args));
    }
    let state = match agent.status.as_str() {
        "pending" | "running" => SubagentState::Running,
        "completed" => SubagentState::Done,
        "aborted" => SubagentState::Cancelled,
        "failed" => SubagentState::Failed,
        _ => SubagentState::Unknown,
    };
    Subagent {
        name: agent.id.clone(),
        task: agent.assignment.clone(),
        state,
        lines,
    }
}
