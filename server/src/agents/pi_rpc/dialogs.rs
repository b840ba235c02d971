//! The questions of OMP's extensions and of its `ask` tool.

use std::time::Duration;

use serde_json::{Value, json};

use super::frames::UiRequest;
use super::messages::plain;
use crate::agent::{Answer, Listener, Question};

/// `None` for a request that expects no answer.
pub fn question(request: &UiRequest) -> Option<Question> {
    let title = plain(&request.title);
    match &*request.method {
        "confirm" => Some(Question::Confirm { title, message: plain(&request.message) }),
        "select" => Some(Question::Select { title, options: request.options.clone() }),
        "input" | "editor" => Some(Question::Input { title, initial: request.prefill.as_deref().map(plain) }),
        _ => None,
    }
}

pub async fn respond(request: &UiRequest, question: Question, listener: Option<&dyn Listener>) -> Value {
    let patience = request.timeout.map_or(Duration::MAX, Duration::from_millis);
    let answer = match listener {
        Some(listener) => tokio::time::timeout(patience, listener.ask(question)).await.ok().flatten(),
        None => None,
    };
    let (field, value) = match answer {
        Some(Answer::Allow { .. }) => ("confirmed", json!(true)),
        Some(Answer::Reject { .. }) => ("confirmed", json!(false)),
        Some(Answer::Text(value)) => ("value", json!(value)),
        Some(Answer::GoOn(_)) | None => ("cancelled", json!(true)),
    };
    json!({"type": "extension_ui_response", "id": request.id, field: value})
}
