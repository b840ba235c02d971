//! The model of a trial: it answers each request with the scenario's next calls.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use omp_acp_base::util::Locked;
use serde::Deserialize;
use serde_json::{Value, json};

use super::scenario::{Batch, KEY, SUBTASK, Scenario, ScriptedCall};
use crate::contract::Host;

pub struct ScriptedModel {
    pub scenario: Scenario,
    pub requests: Mutex<String>,
    /// What the model has been told of each call, by its id.
    results: Mutex<HashMap<String, String>>,
    /// The host of the first runtime, which must know each secret before that is sent.
    host: Mutex<Weak<Host>>,
    pub met_unknown_secret: AtomicBool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentRole {
    Main,
    Subagent,
}

#[derive(Deserialize)]
struct CompletionRequest {
    messages: Vec<ChatMessage>,
    tools: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
struct ChatMessage {
    role: String,
    #[serde(default)]
    content: Value,
    tool_call_id: Option<String>,
}

impl ScriptedModel {
    pub fn new(scenario: Scenario) -> Self {
        Self {
            scenario,
            requests: Mutex::default(),
            results: Mutex::default(),
            host: Mutex::default(),
            met_unknown_secret: false.into(),
        }
    }

    pub fn watch_secrets_of(&self, host: &Arc<Host>) {
        *self.host.locked() = Arc::downgrade(host);
    }

    /// Whether this text was in any request so far.
    pub fn has_seen(&self, text: &str) -> bool {
        self.requests.locked().contains(text)
    }

    /// The first of an agent's calls whose result is not what the scenario expects, and that result.
    pub fn call_not_run(&self, role: AgentRole) -> Option<(&ScriptedCall, Option<String>)> {
        let results = self.results.locked();
        for (step, calls) in self.steps(role).iter().enumerate() {
            for (index, call) in calls.iter().enumerate() {
                let result = results.get(&id_of(role, step, index));
                if !call.has_run(result.map(String::as_str)) {
                    return Some((call, result.cloned()));
                }
            }
        }
        None
    }

    fn steps(&self, role: AgentRole) -> &[Batch] {
        match role {
            AgentRole::Main => &self.scenario.steps,
            AgentRole::Subagent => &self.scenario.subagent_steps,
        }
    }

    /// Answers an OpenAI chat completion, as server-sent events.
    pub fn answer(&self, body: &str) -> serde_json::Result<String> {
        *self.requests.locked() += body;
        let host = self.host.locked().upgrade();
        let is_unknown = |secret: &str| host.as_ref().is_none_or(|host| host.vault.scrub(secret) == secret);
        let CompletionRequest { messages, tools } = serde_json::from_str(body)?;
        // A request without tools is for the agent's own use, and no editor sees its answer.
        if tools.is_some() && (is_unknown(KEY) || self.scenario.more_secrets.iter().copied().any(is_unknown)) {
            self.met_unknown_secret.store(true, Ordering::Relaxed);
        }
        for message in &messages {
            if let Some(id) = message.tool_call_id.clone() {
                self.results.locked().entry(id).or_insert(message.content.to_string());
            }
        }
        let calls = self.next_calls(&messages);
        let reason = if calls.is_empty() { "stop" } else { "tool_calls" };
        let choices = [
            json!({"index": 0, "delta": {"content": "Done."}}),
            json!({"index": 0, "delta": {"tool_calls": calls}}),
            json!({"index": 0, "delta": {}, "finish_reason": reason}),
        ];
        let events = choices.map(|choice| format!("data: {}\n\n", json!({"id": "trial", "choices": [choice]})));
        Ok(events.concat() + "data: [DONE]\n\n")
    }

    /// The calls of the scenario's next step, in OpenAI's form. Each earlier answer in `messages` was one step.
    fn next_calls(&self, messages: &[ChatMessage]) -> Vec<Value> {
        // A subagent's report may quote its task.
        let mut opening = messages.iter().take_while(|message| message.role != "assistant");
        let is_subagent = opening.any(|message| message.content.to_string().contains(SUBTASK));
        let role = if is_subagent {
            AgentRole::Subagent
        } else {
            AgentRole::Main
        };
        let steps_done = messages.iter().filter(|message| message.role == "assistant").count();
        let mut calls = Vec::new();
        for (index, call) in self.steps(role).get(steps_done).into_iter().flatten().enumerate() {
            let function = json!({"name": call.tool, "arguments": call.input.to_string()});
            let id = id_of(role, steps_done, index);
            calls.push(json!({"index": index, "id": id, "type": "function", "function": function}));
        }
        calls
    }
}

fn id_of(role: AgentRole, step: usize, index: usize) -> String {
    format!("call_{role:?}_{step}_{index}")
}
