//! The model of a trial: it answers each request with the plan's next calls.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Deserialize;
use serde_json::{Value, json};

use super::plan::{HEADER, KEY, Plan, READ_TAG, SUBTASK};
use crate::contract::TrialModel;
use crate::secrets::Vault;
use crate::util::Locked;

pub struct ScriptedModel {
    pub(super) plan: Plan,
    pub(super) requests: Mutex<String>,
    pub(super) met_unknown_secret: AtomicBool,
    pub met_repeated_text: AtomicBool,
}

#[derive(Deserialize)]
struct Request {
    messages: Vec<Message>,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    #[serde(default)]
    content: Value,
}

impl ScriptedModel {
    pub(super) fn new(plan: Plan) -> Self {
        Self {
            plan,
            requests: Mutex::default(),
            met_unknown_secret: false.into(),
            met_repeated_text: false.into(),
        }
    }
}

impl TrialModel for ScriptedModel {
    fn note_repeated_text(&self) {
        self.met_repeated_text.store(true, Ordering::Relaxed);
    }

    fn answer(&self, body: &str, vault: &Vault) -> serde_json::Result<String> {
        *self.requests.locked() += body;
        let is_unknown = |secret: &str| vault.scrub(secret) == secret;
        if is_unknown(KEY) || (self.plan.has_header && is_unknown(HEADER)) {
            self.met_unknown_secret.store(true, Ordering::Relaxed);
        }
        let Request { messages } = serde_json::from_str(body)?;
        let is_subtask = |message: &Message| message.role == "user" && message.content.to_string().contains(SUBTASK);
        let is_subagent = messages.iter().any(is_subtask);
        let steps = if is_subagent {
            &self.plan.subagent_steps
        } else {
            &self.plan.steps
        };
        let step = messages.iter().filter(|message| message.role == "assistant").count();
        let result = messages
            .iter()
            .rfind(|message| message.role == "tool")
            .and_then(|message| message.content.as_str());
        let tag = result
            .and_then(|text| text.lines().next()?.rsplit_once('#')?.1.strip_suffix(']'))
            .unwrap_or_default();
        let calls = steps
            .get(step)
            .into_iter()
            .flatten()
            .enumerate()
            .map(|(index, (name, input))| {
                let function = json!({"name": name, "arguments": input.to_string().replace(READ_TAG, tag)});
                let id = format!("call_{is_subagent}_{step}_{index}");
                json!({"index": index, "id": id, "type": "function", "function": function})
            });
        let calls: Vec<Value> = calls.collect();
        let reason = if calls.is_empty() { "stop" } else { "tool_calls" };
        let choices = [
            json!({"index": 0, "delta": {"content": "Done."}}),
            json!({"index": 0, "delta": {"tool_calls": calls}}),
            json!({"index": 0, "delta": {}, "finish_reason": reason}),
        ];
        let events = choices.map(|choice| format!("data: {}\n\n", json!({"id": "trial", "choices": [choice]})));
        Ok(events.concat() + "data: [DONE]\n\n")
    }
}
