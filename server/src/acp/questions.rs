//! A runtime's questions as permission requests and elicitations, and their answers.

use serde_json::{Value, json};

use super::presenter::Presenter;
use crate::agent::{Answer, Question, ToolContent};
use crate::secrets::Vault;
use crate::thread::Reply;

const PERMISSION: &str = "session/request_permission";
const ELICITATION: &str = "elicitation/create";

/// `None` where the editor has no way to ask it.
pub fn request(
    question: &Question,
    presenter: &Presenter,
    vault: &Vault,
    has_forms: bool,
) -> Option<(&'static str, Value)> {
    let option = |kind: &str, name: &str| json!({"optionId": kind, "kind": kind, "name": name});
    let form = |title: &str, field: Value| {
        let schema = json!({"type": "object", "properties": {"value": field}, "required": ["value"]});
        has_forms
            .then(|| (ELICITATION, json!({"mode": "form", "message": vault.scrub(title), "requestedSchema": schema})))
    };
    match question {
        Question::Permission(proposal) => {
            let mut call = presenter.call(&proposal.call, "pending");
            call["content"] = presenter.content(&proposal.preview);
            let tool = &proposal.call.name;
            let options = [
                option("allow_once", "Allow"),
                option("allow_always", &format!("Always allow {tool} in this thread")),
                option("reject_once", "Reject"),
                option("reject_always", &format!("Always reject {tool} in this thread")),
            ];
            Some((PERMISSION, json!({"toolCall": call, "options": options})))
        }
        Question::Confirm { title, message } => {
            let content = presenter.content(&[ToolContent::Text(message.clone())]);
            let id = format!("confirm-{}", uuid::Uuid::now_v7());
            let call = json!({"toolCallId": id, "title": vault.scrub(title), "kind": "other", "status": "pending", "content": content});
            Some((
                PERMISSION,
                json!({"toolCall": call, "options": [option("allow_once", "Yes"), option("reject_once", "No")]}),
            ))
        }
        Question::Select { title, options } => form(
            title,
            json!({"type": "string", "enum": options.iter().map(|option| vault.scrub(option)).collect::<Value>()}),
        ),
        Question::Input { title, initial: None } => form(title, json!({"type": "string"})),
        Question::Input { title, initial: Some(initial) } => {
            form(title, json!({"type": "string", "default": vault.scrub(initial)}))
        }
    }
}

/// Only a yes in so many words is a yes.
pub fn reply(question: &Question, response: &Value, vault: &Vault) -> Reply {
    let selected = response["outcome"]["optionId"].as_str().filter(|_| response["outcome"]["outcome"] == "selected");
    let typed = response["content"]["value"].as_str().filter(|_| response["action"] == "accept");
    let answer = match question {
        Question::Permission(_) | Question::Confirm { .. } => selected.map(|kind| match kind {
            "allow_once" | "allow_always" => Answer::Allow { always: kind == "allow_always" },
            _ => Answer::Reject { always: kind == "reject_always" },
        }),
        Question::Select { options, .. } => {
            options.iter().find(|option| Some(&*vault.scrub(option)) == typed).cloned().map(Answer::Text)
        }
        // Untouched text goes back as it came, with whatever was hidden from the editor.
        Question::Input { initial: Some(initial), .. } if Some(&*vault.scrub(initial)) == typed => {
            Some(Answer::Text(initial.clone()))
        }
        Question::Input { .. } => typed.map(|text| Answer::Text(text.to_owned())),
    };
    answer.map_or(Reply::Dismissed, Reply::Answered)
}
