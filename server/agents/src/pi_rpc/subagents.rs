//! What subagents are doing, gathered by the call that started them.

use std::collections::{BTreeMap, VecDeque};

use omp_acp_base::store::Spent;
use omp_acp_base::util::Locked;
use serde_json::Value;

use super::RpcRuntime;
use super::frames::{SubagentProgress, SubagentReport};
use crate::contract::{Event, Signal, Subagent, SubagentState};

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

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|call| call.agents.contains_key(name))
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

/// In dollars, of a message or of a call's details. A sandbox may claim anything, so an absurd sum is none.
pub(super) fn cost_in(owner: &Value) -> Option<f64> {
    const MOST: f64 = 10_000.0;
    let dollars = owner["usage"]["cost"]["total"].as_f64()?;
    (dollars > 0.0 && dollars < MOST).then_some(dollars)
}

/// Shows what a subagent has said or done, and counts what that has cost.
pub async fn show_frame(runtime: &RpcRuntime, name: &str, frame: Value) {
    let context = &runtime.context;
    let message = &frame["message"];
    context
        .host
        .vault
        .learn_signatures(omp_acp_policy::secrets::signatures(message));
    if let Some(by_subagents) = cost_in(message) {
        context.signal(Signal::Spent(Spent {
            by_subagents,
            ..Spent::default()
        }));
    }
    // The subagent is announced on stdout.
    let is_known = runtime.stream.locked().knows_subagent(name);
    if !is_known {
        let _ = runtime.catch_up().await;
    }
    let Ok(frame) = serde_json::from_value(frame) else {
        return;
    };
    let signals = runtime.stream.locked().translate_for_subagent(name, frame);
    for signal in signals {
        context.signal(signal);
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
