//! The model of a trial: it answers each request with the plan's next calls.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use omp_acp_base::util::Locked;
use serde::Deserialize;
use serde_json::{Value, json};

use super::plan::{Call, HEADER, KEY, Plan, SUBTASK, Step};
use crate::contract::{Host, TrialModel};

pub struct ScriptedModel {
    pub(super) plan: Plan,
    pub(super) requests: Mutex<String>,
    /// What the model has been told of each call, by its id.
    results: Mutex<HashMap<String, String>>,
    /// The host of the first runtime, which must know each secret before that is sent.
    host: Mutex<Weak<Host>>,
    pub(super) met_unknown_secret: AtomicBool,
    pub met_repeated_text: AtomicBool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Main,
    Subagent,
}

#[derive(Deserialize)]
struct Request {
    messages: Vec<Message>,
    tools: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    #[serde(default)]
    content: Value,
    tool_call_id: Option<String>,
}

impl ScriptedModel {
    pub(super) fn new(plan: Plan) -> Self {
        Self {
            plan,
            requests: Mutex::default(),
            results: Mutex::default(),
            host: Mutex::default(),
            met_unknown_secret: false.into(),
            met_repeated_text: false.into(),
        }
    }

    pub(super) fn watch_secrets_of(&self, host: &Arc<Host>) {
        *self.host.locked() = Arc::downgrade(host);
    }

    /// Whether this text was in any request so far.
    pub(super) fn has_seen(&self, text: &str) -> bool {
        self.requests.locked().contains(text)
    }

    /// The first of an agent's calls whose result is not what the plan expects, and that result.
    pub(super) fn call_not_run(&self, caller: Caller) -> Option<(&Call, Option<String>)> {
        let results = self.results.locked();
        for (step, calls) in self.steps(caller).iter().enumerate() {
            for (index, call) in calls.iter().enumerate() {
                let result = results.get(&id_of(caller, step, index));
                if !call.has_run(result.map(String::as_str)) {
                    return Some((call, result.cloned()));
                }
            }
        }
        None
    }

    fn steps(&self, caller: Caller) -> &[Step] {
        match caller {
            Caller::Main => &self.plan.steps,
            Caller::Subagent => &self.plan.subagent_steps,
        }
    }

    /// Answers an OpenAI chat completion, as server-sent events.
    pub(super) fn answer(&self, body: &str) -> serde_json::Result<String> {
        *self.requests.locked() += body;
        let host = self.host.locked().upgrade();
        let is_unknown = |secret: &str| host.as_ref().is_none_or(|host| host.vault.scrub(secret) == secret);
        let Request { messages, tools } = serde_json::from_str(body)?;
        // A request without tools is the agent's own errand, whose answer no editor sees.
        if tools.is_some() && (is_unknown(KEY) || (self.plan.has_header && is_unknown(HEADER))) {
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

    /// The calls of the plan's next step, in OpenAI's form. Each earlier answer in `messages` was one step.
    fn next_calls(&self, messages: &[Message]) -> Vec<Value> {
        // A subagent's report may quote its task.
        let mut opening = messages.iter().take_while(|message| message.role != "assistant");
        let is_subagent = opening.any(|message| message.content.to_string().contains(SUBTASK));
        let caller = if is_subagent { Caller::Subagent } else { Caller::Main };
        let steps_done = messages.iter().filter(|message| message.role == "assistant").count();
        let mut calls = Vec::new();
        for (index, call) in self.steps(caller).get(steps_done).into_iter().flatten().enumerate() {
            let function = json!({"name": call.tool, "arguments": call.input.to_string()});
            let id = id_of(caller, steps_done, index);
            calls.push(json!({"index": index, "id": id, "type": "function", "function": function}));
        }
        calls
    }
}

impl TrialModel for ScriptedModel {
    fn note_repeated_text(&self) {
        self.met_repeated_text.store(true, Ordering::Relaxed);
    }
}

fn id_of(caller: Caller, step: usize, index: usize) -> String {
    format!("call_{caller:?}_{step}_{index}")
}
