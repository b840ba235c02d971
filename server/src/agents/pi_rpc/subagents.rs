//! What subagents are doing, gathered by the call that started them.

use std::collections::{BTreeMap, VecDeque};

use super::frames::{Subagent, SubagentReport};
use crate::contract::Event;

/// The calls whose subagents are remembered.
const CALLS: usize = 32;

#[derive(Default)]
pub struct Subagents(VecDeque<(String, BTreeMap<String, Vec<String>>)>);

impl Subagents {
    pub fn knows(&self, call: &str) -> bool {
        self.0.iter().any(|(known, _)| known == call)
    }

    /// `None` if it says nothing new.
    pub fn note(
        &mut self,
        SubagentReport {
            parent_tool_call_id: call,
            progress,
        }: SubagentReport,
    ) -> Option<Event> {
        if !self.knows(&call) {
            self.0.push_front((call.clone(), BTreeMap::new()));
            self.0.truncate(CALLS);
        }
        let (_, agents) = self.0.iter_mut().find(|(known, _)| *known == call)?;
        let lines = describe(&progress);
        (agents.insert(progress.id, lines.clone()) != Some(lines)).then(|| Event::Subagents {
            call,
            lines: agents.values().flatten().cloned().collect(),
        })
    }
}

fn describe(agent: &Subagent) -> Vec<String> {
    let done = agent.recent_tools.iter().rev().map(|call| (&call.tool, &call.args));
    let calls = done.chain(agent.current_tool.as_ref().map(|tool| (tool, &agent.current_tool_args)));
    [format!("{}: {}", agent.id, agent.status)]
        .into_iter()
        .chain(calls.map(|(tool, words)| format!("  {tool} {words}")))
        .collect()
}
