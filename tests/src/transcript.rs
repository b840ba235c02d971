//! The updates that an editor was sent for one thread.

use serde_json::Value;

#[derive(Clone, Debug, Default)]
pub struct Transcript {
    pub updates: Vec<Value>,
    /// The result of the request that they came with.
    pub result: Value,
}

impl Transcript {
    pub fn of(&self, kind: &str) -> Vec<&Value> {
        self.updates
            .iter()
            .filter(|update| update["sessionUpdate"] == kind)
            .collect()
    }

    fn joined(&self, kind: &str) -> String {
        self.of(kind)
            .iter()
            .filter_map(|update| update["content"]["text"].as_str())
            .collect()
    }

    pub fn text(&self) -> String {
        self.joined("agent_message_chunk")
    }

    pub fn thoughts(&self) -> String {
        self.joined("agent_thought_chunk")
    }

    /// Each tool call as the editor ends up showing it.
    pub fn tools(&self) -> Vec<Value> {
        let mut calls: Vec<Value> = self.of("tool_call").into_iter().cloned().collect();
        for update in self.of("tool_call_update") {
            let call = calls
                .iter_mut()
                .find(|call| call["toolCallId"] == update["toolCallId"])
                .expect("the call was announced");
            call.as_object_mut()
                .unwrap()
                .extend(update.as_object().unwrap().clone());
        }
        calls
    }

    pub fn statuses(&self) -> Vec<String> {
        self.tools()
            .iter()
            .map(|call| call["status"].as_str().unwrap().to_owned())
            .collect()
    }

    /// The conversation, one line a message: `user: hello`.
    pub fn story(&self) -> Vec<String> {
        let mut story: Vec<String> = Vec::new();
        for update in &self.updates {
            let (speaker, text) = match update["sessionUpdate"].as_str().unwrap() {
                "user_message_chunk" => ("user: ", &update["content"]["text"]),
                "agent_message_chunk" => ("agent: ", &update["content"]["text"]),
                "agent_thought_chunk" => ("thought: ", &update["content"]["text"]),
                "tool_call" => ("tool: ", &update["title"]),
                _ => continue,
            };
            let text = text.as_str().unwrap_or_default();
            // Nearly every thread above read-only begins with this line.
            if text.starts_with("\nThis project is not trusted, so ") {
                continue;
            }
            match story.last_mut() {
                Some(line) if line.starts_with(speaker) && speaker != "tool: " => *line += text,
                _ => story.push(format!("{speaker}{text}")),
            }
        }
        story
    }

    pub fn stop_reason(&self) -> &str {
        self.result["stopReason"].as_str().unwrap_or_default()
    }

    pub fn disclosure(&self) -> &Value {
        &self.result["_meta"]["omp-acp"]["disclosure"]
    }
}
