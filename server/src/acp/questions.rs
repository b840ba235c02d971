//! A runtime's questions as permission requests and elicitations, and their answers.

use std::fmt::Write;
use std::path::Path;

use agent_client_protocol::v1::schema as wire;
use agent_client_protocol::v1::schema::PermissionOptionKind::{AllowAlways, AllowOnce, RejectAlways, RejectOnce};
use omp_acp_agents::contract::{Answer, Question, ToolCall, ToolContent, ToolKind};
use omp_acp_base::util::{Locked, code_span};
use omp_acp_policy::approval::Always;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::rules::Offer;

use super::editor::ThreadEditor;
use super::presenter::{Update, tool_update};
use crate::thread::QuestionOutcome;

/// The ids of the options that apply plain files and protected ones. Our terminal commands know the questions by them.
pub const APPLY: &str = "apply";
pub const APPLY_PROTECTED: &str = "apply_protected";

/// Gives a question that editors show as a tool call its final status, however it ends.
struct QuestionCallGuard<'a> {
    editor: &'a ThreadEditor,
    id: String,
    status: wire::ToolCallStatus,
}

impl Drop for QuestionCallGuard<'_> {
    fn drop(&mut self) {
        let fields = wire::ToolCallUpdateFields::new().status(self.status);
        self.editor.update(Update::Other(tool_update(&self.id, fields)));
    }
}

/// An option of a permission request, and what choosing it means.
struct Button {
    id: &'static str,
    label: String,
    kind: wire::PermissionOptionKind,
    answer: Answer,
}

impl Button {
    /// One that means what its kind says.
    fn plain(kind: wire::PermissionOptionKind, label: &str) -> Self {
        let (id, answer) = match kind {
            AllowOnce => ("allow_once", Answer::Allow { always: false }),
            AllowAlways => ("allow_always", Answer::Allow { always: true }),
            RejectAlways => ("reject_always", Answer::Reject { always: true }),
            _ => ("reject_once", Answer::Reject { always: false }),
        };
        Self {
            id,
            label: label.to_owned(),
            kind,
            answer,
        }
    }

    /// One that approves a plan.
    fn go_on_in(mode: Authority) -> Self {
        Self {
            id: mode.id(),
            label: format!("Approve, and go on in {}", mode.name()),
            kind: if mode <= Authority::Ask { AllowOnce } else { AllowAlways },
            answer: Answer::GoOn(mode),
        }
    }
}

/// Allow and reject, and the same for always if the offer has rules.
fn buttons_for(offer: &Offer) -> Vec<Button> {
    let mut buttons = vec![
        Button::plain(AllowOnce, "Allow"),
        Button::plain(AllowAlways, &offer.label(Always::Allow)),
        Button::plain(RejectOnce, "Reject"),
        Button::plain(RejectAlways, &offer.label(Always::Reject)),
    ];
    if offer.rules.is_empty() {
        buttons.retain(|button| matches!(button.kind, AllowOnce | RejectOnce));
    }
    buttons
}

/// With no offer, the files are protected ones.
fn buttons_to_apply(offer: Option<&Offer>) -> Vec<Button> {
    let id = if offer.is_some() { APPLY } else { APPLY_PROTECTED };
    let mut buttons = vec![Button {
        id,
        ..Button::plain(AllowOnce, "Apply")
    }];
    if let Some(offer) = offer.filter(|offer| !offer.rules.is_empty()) {
        buttons.push(Button::plain(AllowAlways, &offer.label(Always::Allow)));
    }
    buttons.push(Button::plain(RejectOnce, "Not now"));
    buttons
}

impl ThreadEditor {
    pub async fn put_question(&self, question: &Question) -> QuestionOutcome {
        let answer = match question {
            Question::Permission { call, preview, offer } => {
                self.permission(self.pending(call, preview), buttons_for(offer)).await
            }
            Question::Apply { call, preview, offer } => {
                self.show_and_ask(call, preview, buttons_to_apply(offer.as_ref())).await
            }
            Question::Undo { call, preview } => {
                let buttons = vec![
                    Button::plain(AllowOnce, "Take back"),
                    Button::plain(RejectOnce, "Keep, and undo the rest"),
                ];
                self.show_and_ask(call, preview, buttons).await
            }
            Question::Plan { text } => {
                let mut buttons: Vec<_> = self.caller.modes_after_plan().map(Button::go_on_in).collect();
                buttons.push(Button::plain(RejectOnce, "Keep planning"));
                self.confirm(ToolKind::SwitchMode, &question.subject(), text, buttons)
                    .await
            }
            Question::Trust { folder, would_load } => self.trust(folder, would_load).await,
            Question::Confirm { title, message } => {
                let buttons = vec![Button::plain(AllowOnce, "Yes"), Button::plain(RejectOnce, "No")];
                self.confirm(ToolKind::Other, title, message, buttons).await
            }
            Question::Select { title, options } => self.select(title, options).await,
            Question::Input { title, initial } => self.input(title, initial.as_deref()).await,
        };
        match answer {
            Ok(answer) => QuestionOutcome::Answered(answer),
            Err(unanswered) => unanswered,
        }
    }

    async fn trust(&self, folder: &Path, would_load: &[String]) -> Result<Answer, QuestionOutcome> {
        let title = format!("Trust {}?", self.presenter.locked().editors_path(folder));
        let mut message = "The agent would load these, and they can run any code as you:\n\n".to_owned();
        for name in would_load {
            let _ = writeln!(message, "- {}", code_span(name));
        }
        message.push_str("\nWithout trust, the turn goes on without them.");
        let buttons = vec![
            Button::plain(AllowOnce, "Trust in this thread"),
            Button::plain(AllowAlways, "Always trust this folder"),
            Button::plain(RejectOnce, "Not now"),
            Button::plain(RejectAlways, "Never"),
        ];
        self.confirm(ToolKind::Other, &title, &message, buttons).await
    }

    async fn select(&self, title: &str, options: &[String]) -> Result<Answer, QuestionOutcome> {
        let vault = &self.host.vault;
        let shown: Vec<String> = options.iter().map(|option| vault.scrub(option)).collect();
        let typed = self
            .form(title, wire::StringPropertySchema::new().enum_values(shown))
            .await?;
        match options.iter().find(|option| vault.scrub(option) == typed) {
            Some(chosen) => Ok(Answer::Text(chosen.clone())),
            None => Err(QuestionOutcome::Dismissed),
        }
    }

    async fn input(&self, title: &str, initial: Option<&str>) -> Result<Answer, QuestionOutcome> {
        let shown = initial.map(|initial| self.host.vault.scrub(initial));
        let field = wire::StringPropertySchema::new().default_value(shown.clone());
        let typed = self.form(title, field).await?;
        match initial {
            // Untouched text goes back as it came, with whatever was hidden from the editor.
            Some(initial) if shown.as_ref() == Some(&typed) => Ok(Answer::Text(initial.to_owned())),
            _ => Ok(Answer::Text(typed)),
        }
    }

    fn pending(&self, call: &ToolCall, preview: &[ToolContent]) -> wire::ToolCallUpdate {
        let presenter = self.presenter.locked();
        let mut call = presenter.call(call, wire::ToolCallStatus::Pending);
        call.fields.content = Some(presenter.content(preview));
        call
    }

    async fn confirm(
        &self,
        kind: ToolKind,
        title: &str,
        message: &str,
        buttons: Vec<Button>,
    ) -> Result<Answer, QuestionOutcome> {
        let call = ToolCall::own("confirm", kind, title);
        self.show_and_ask(&call, &[ToolContent::Text(message.to_owned())], buttons)
            .await
    }

    /// For a question that is about none of the agent's calls.
    async fn show_and_ask(
        &self,
        call: &ToolCall,
        preview: &[ToolContent],
        buttons: Vec<Button>,
    ) -> Result<Answer, QuestionOutcome> {
        let mut shown = QuestionCallGuard {
            editor: self,
            id: call.id.clone(),
            status: wire::ToolCallStatus::Failed,
        };
        let call = self.pending(call, preview);
        self.update(Update::ToolCall(call.clone()));
        let answer = self.permission(call, buttons).await?;
        if matches!(answer, Answer::Allow { .. } | Answer::GoOn(_)) {
            shown.status = wire::ToolCallStatus::Completed;
        }
        Ok(answer)
    }

    /// An option that was not offered counts as a rejection.
    async fn permission(&self, call: wire::ToolCallUpdate, buttons: Vec<Button>) -> Result<Answer, QuestionOutcome> {
        let as_option =
            |button: &Button| wire::PermissionOption::new(button.id, self.host.vault.scrub(&button.label), button.kind);
        let options = buttons.iter().map(as_option).collect();
        let request = wire::RequestPermissionRequest::new(self.thread.clone(), call, options);
        let response = self.request(request).await.ok_or(QuestionOutcome::Gone)?;
        let response = response.map_err(|_| QuestionOutcome::Dismissed)?;
        let wire::RequestPermissionOutcome::Selected(selected) = response.outcome else {
            return Err(if response.meta == Some(super::unattended()) {
                QuestionOutcome::Unattended
            } else {
                QuestionOutcome::Dismissed
            });
        };
        match buttons.into_iter().find(|button| button.id == &*selected.option_id.0) {
            Some(chosen) => Ok(chosen.answer),
            None => Ok(Answer::Reject { always: false }),
        }
    }

    async fn form(&self, title: &str, field: wire::StringPropertySchema) -> Result<String, QuestionOutcome> {
        if !self.has_forms {
            return Err(QuestionOutcome::Dismissed);
        }
        let scope = wire::ElicitationSessionScope::new(self.thread.clone());
        let form = wire::ElicitationFormMode::new(scope, wire::ElicitationSchema::new().property("value", field, true));
        let request = wire::CreateElicitationRequest::new(form, self.host.vault.scrub(title));
        let response = self.request(request).await.ok_or(QuestionOutcome::Gone)?;
        let response = response.map_err(|_| QuestionOutcome::Dismissed)?;
        let wire::ElicitationAction::Accept(accepted) = response.action else {
            return Err(QuestionOutcome::Dismissed);
        };
        match accepted.content.and_then(|mut content| content.remove("value")) {
            Some(wire::ElicitationContentValue::String(typed)) => Ok(typed),
            _ => Err(QuestionOutcome::Dismissed),
        }
    }
}
