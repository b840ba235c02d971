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

    /// Whether this text was in any request so far.
    pub(super) fn has_seen(&self, text: &str) -> bool {
        self.requests.locked().contains(text)
    }

    /// The calls of the plan's next step, in OpenAI's form. Each earlier answer in `messages` was one step.
    fn next_calls(&self, messages: &[Message]) -> Vec<Value> {
        let is_subtask = |message: &Message| message.role == "user" && message.content.to_string().contains(SUBTASK);
        let is_subagent = messages.iter().any(is_subtask);
        let steps = if is_subagent {
            &self.plan.subagent_steps
        } else {
            &self.plan.steps
        };
        let steps_done = messages.iter().filter(|message| message.role == "assistant").count();
        let Some(step) = steps.get(steps_done) else {
            return Vec::new();
        };
        let tag = latest_read_tag(messages).unwrap_or_default();
        let mut calls = Vec::new();
        for (index, (name, input)) in step.iter().enumerate() {
            let function = json!({"name": name, "arguments": input.to_string().replace(READ_TAG, tag)});
            let id = format!("call_{is_subagent}_{steps_done}_{index}");
            calls.push(json!({"index": index, "id": id, "type": "function", "function": function}));
        }
        calls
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
}

/// The tag in `[PATH#TAG]`, if the latest tool result begins with that.
fn latest_read_tag(messages: &[Message]) -> Option<&str> {
    let result = messages.iter().rfind(|message| message.role == "tool")?;
    let first_line = result.content.as_str()?.lines().next()?;
    let (_, after_hash) = first_line.rsplit_once('#')?;
    after_hash.strip_suffix(']')
}
