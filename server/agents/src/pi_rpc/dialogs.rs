//! What a runtime asks over its RPC: the questions of its extensions, of its `ask` tool, and its own.
//!
//! A runtime waits until a request is answered, so one that we do not understand is declined.

use std::time::Duration;

use omp_acp_base::util::fence;
use serde_json::{Value, json};

use super::form::Form;
use super::frames::UiRequest;
use super::messages::plain;
use crate::contract::{Answer, Listener, Question};

/// The methods that only show something, and wait for no answer.
const ANNOUNCEMENTS: [&str; 6] = [
    "notify",
    "setStatus",
    "setWidget",
    "setTitle",
    "set_editor_text",
    "open_url",
];
const DENY: &str = "Deny";

/// What an `extension_ui_request` wants.
pub enum Wanted {
    Nothing,
    Dialog(Dialog),
    /// Its method is new, its fields have another shape, or it is over a limit.
    Unknown,
}

pub enum Dialog {
    Question(Question),
    OwnApproval(OwnApproval),
    Form(Form),
}

/// OMP's own question whether something may run, where it lets only the user answer.
pub struct OwnApproval {
    tool: String,
    /// The provider has flagged the call.
    has_safety_checks: bool,
    /// The option that allows this call and no later one.
    yes: String,
}

pub fn wanted(request: &UiRequest) -> Wanted {
    if let Some(approval) = own_approval(request) {
        return Wanted::Dialog(Dialog::OwnApproval(approval));
    }
    let title = plain(&request.title);
    let question = match &*request.method {
        "confirm" => Question::Confirm {
            title,
            message: plain(&request.message),
        },
        "select" if !request.options.is_empty() => Question::Select {
            title,
            options: request.options.clone(),
        },
        "input" | "editor" => Question::Input {
            title,
            initial: request.prefill.as_deref().map(plain),
        },
        "form" => {
            return match Form::parse(&request.html) {
                Some(form) => Wanted::Dialog(Dialog::Form(form)),
                None => Wanted::Unknown,
            };
        }
        method if ANNOUNCEMENTS.contains(&method) => return Wanted::Nothing,
        _ => return Wanted::Unknown,
    };
    Wanted::Dialog(Dialog::Question(question))
}

fn own_approval(request: &UiRequest) -> Option<OwnApproval> {
    let is_offered = |wanted: &str| request.options.iter().any(|option| option == wanted);
    if request.method != "select" || !is_offered(DENY) {
        return None;
    }
    let title = plain(&request.title);
    let tool = title.lines().next()?.strip_prefix("Allow tool:")?;
    // Where both are offered, a bare "Approve" also allows later calls.
    let yes = ["Approve Once", "Approve"]
        .into_iter()
        .find(|option| is_offered(option))?;
    Some(OwnApproval {
        tool: tool.trim().to_owned(),
        has_safety_checks: title.contains("Provider safety checks:"),
        yes: yes.to_owned(),
    })
}

/// Asks the user, and returns the frame to send to the runtime.
pub async fn respond(request: &UiRequest, dialog: Dialog, listener: Option<&dyn Listener>) -> Value {
    match dialog {
        Dialog::Question(question) => match in_time(request, ask(listener, question)).await {
            Some(Answer::Allow { .. }) => response(request, "confirmed", true),
            Some(Answer::Reject { .. }) => response(request, "confirmed", false),
            Some(Answer::Text(value)) => response(request, "value", value),
            Some(Answer::GoOn(_)) | None => cancelled(&request.id),
        },
        Dialog::OwnApproval(approval) => match in_time(request, ask(listener, approval.question(request))).await {
            Some(Answer::Allow { .. }) => response(request, "value", approval.yes),
            _ => response(request, "value", DENY),
        },
        Dialog::Form(form) => match in_time(request, async { form.fill(listener?).await }).await {
            Some(data) => response(request, "data", data),
            None => cancelled(&request.id),
        },
    }
}

impl OwnApproval {
    /// A yes or a no, which an editor can ask even if it has no forms.
    fn question(&self, request: &UiRequest) -> Question {
        let text = plain(&request.title);
        // The model wrote part of it, so it must not become Markdown.
        let fence = fence(&text, 3);
        let title = if self.has_safety_checks {
            format!("Allow {}, despite the provider's safety checks?", self.tool)
        } else {
            format!("Allow {}?", self.tool)
        };
        Question::Confirm {
            title,
            message: format!("{fence}\n{text}\n{fence}"),
        }
    }
}

/// The frame that says no to a request of this `type`.
pub fn declined(kind: &str, id: &Value) -> Value {
    const REASON: &str = "omp-acp does not serve this request.";
    // For an unknown type, guess the answer's type from how the known ones are named.
    let stem = kind.strip_suffix("_request").unwrap_or(kind);
    match kind {
        "extension_ui_request" => cancelled(id),
        "host_tool_call" => {
            let result = json!({"content": [{"type": "text", "text": "The editor has no such tool."}]});
            json!({"type": "host_tool_result", "id": id, "isError": true, "result": result})
        }
        _ if kind.starts_with("host_") => {
            json!({"type": format!("{stem}_result"), "id": id, "isError": true, "error": REASON})
        }
        _ => json!({"type": format!("{stem}_response"), "id": id, "cancelled": true, "error": REASON}),
    }
}

/// The frame that declines an `extension_ui_request`. It never says `timedOut`, on which OMP submits a form's defaults.
pub fn cancelled(id: &Value) -> Value {
    json!({"type": "extension_ui_response", "id": id, "cancelled": true})
}

async fn ask(listener: Option<&dyn Listener>, question: Question) -> Option<Answer> {
    listener?.ask(question).await
}

/// `None` if the request's own timeout passes before the answer comes.
async fn in_time<T>(request: &UiRequest, answer: impl Future<Output = Option<T>>) -> Option<T> {
    let patience = request.timeout.map_or(Duration::MAX, Duration::from_millis);
    tokio::time::timeout(patience, answer).await.ok()?
}

fn response(request: &UiRequest, field: &str, value: impl Into<Value>) -> Value {
    json!({"type": "extension_ui_response", "id": request.id, field: value.into()})
}
