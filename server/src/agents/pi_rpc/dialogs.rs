//! The questions of OMP's extensions and of its `ask` tool.

use std::time::Duration;

use serde_json::{Value, json};

use super::messages::{blocks, plain};
use crate::agent::{Answer, Listener, Question};

/// `None` for a request that expects no answer.
pub fn question(request: &Value) -> Option<Question> {
    let field = |name: &str| request[name].as_str().map(plain);
    let title = field("title").unwrap_or_default();
    match request["method"].as_str()? {
        "confirm" => Some(Question::Confirm { title, message: field("message").unwrap_or_default() }),
        "select" => {
            let options = blocks(&request["options"]).filter_map(Value::as_str).map(str::to_owned).collect();
            Some(Question::Select { title, options })
        }
        "input" | "editor" => Some(Question::Input { title, initial: field("prefill") }),
        _ => None,
    }
}

pub async fn respond(request: &Value, question: Question, listener: Option<&dyn Listener>) -> Value {
    let patience = request["timeout"].as_u64().map_or(Duration::MAX, Duration::from_millis);
    let answer = match listener {
        Some(listener) => tokio::time::timeout(patience, listener.ask(question)).await.ok().flatten(),
        None => None,
    };
    let mut response = match answer {
        Some(Answer::Allow { .. }) => json!({"confirmed": true}),
        Some(Answer::Reject { .. }) => json!({"confirmed": false}),
        Some(Answer::Text(value)) => json!({"value": value}),
        None => json!({"cancelled": true}),
    };
    response["type"] = json!("extension_ui_response");
    response["id"] = request["id"].clone();
    response
}
