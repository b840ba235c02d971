//! A runtime's questions as permission requests and elicitations, and their answers.

use agent_client_protocol::v1::schema as wire;
use agent_client_protocol::v1::schema::PermissionOptionKind::{AllowAlways, AllowOnce, RejectAlways, RejectOnce};
use omp_acp_policy::approval::Always;
use omp_acp_policy::authority::Authority;

use super::editor::ThreadEditor;
use super::presenter::{Update, tool_update};
use crate::contract::{Answer, Proposal, Question, ToolCall, ToolContent, ToolKind};
use crate::thread::Reply;
use crate::util::Locked;

/// Gives a question that editors show as a tool call its final status, however it ends.
struct Shown<'a> {
    editor: &'a ThreadEditor,
    id: String,
    status: wire::ToolCallStatus,
}

impl Drop for Shown<'_> {
    fn drop(&mut self) {
        self.editor.update(Update::Other(tool_update(
            &self.id,
            wire::ToolCallUpdateFields::new().status(self.status),
        )));
    }
}

/// An option, and what choosing it means.
type Offer = (wire::PermissionOption, Answer);

fn plain((kind, name): (wire::PermissionOptionKind, &str)) -> Offer {
    let (id, answer) = match kind {
        AllowOnce => ("allow_once", Answer::Allow { always: false }),
        AllowAlways => ("allow_always", Answer::Allow { always: true }),
        RejectAlways => ("reject_always", Answer::Reject { always: true }),
        _ => ("reject_once", Answer::Reject { always: false }),
    };
    (wire::PermissionOption::new(id, name, kind), answer)
}

impl ThreadEditor {
    pub async fn put_question(&self, question: &Question) -> Reply {
        let vault = &self.host.vault;
        let answer = match question {
            Question::Permission(Proposal { call, preview, .. }, offer) => {
                let always = offer.label(Always::Allow);
                let never = offer.label(Always::Reject);
                let mut options = vec![
                    (AllowOnce, "Allow"),
                    (AllowAlways, &*always),
                    (RejectOnce, "Reject"),
                    (RejectAlways, &*never),
                ];
                if offer.rules.is_empty() {
                    options.retain(|(kind, _)| matches!(kind, AllowOnce | RejectOnce));
                }
                self.permission(self.pending(call, preview), options.into_iter().map(plain).collect())
                    .await
            }
            Question::Plan(plan) => {
                let go_on = |mode: Authority| {
                    let kind = if mode <= Authority::Ask { AllowOnce } else { AllowAlways };
                    (
                        wire::PermissionOption::new(mode.id(), format!("Approve, and go on in {}", mode.name()), kind),
                        Answer::GoOn(mode),
                    )
                };
                let options = self
                    .caller
                    .modes_after_plan()
                    .map(go_on)
                    .chain([plain((RejectOnce, "Keep planning"))]);
                self.confirm(ToolKind::SwitchMode, &question.subject(), plan, options.collect())
                    .await
            }
            Question::Trust { folder, would_load } => {
                let list: String = would_load
                    .iter()
                    .map(|name| format!("- {}\n", crate::util::code_span(name)))
                    .collect();
                let message = format!(
                    "The agent would load these, and they can run any code as you:\n\n{list}\nWithout trust, the turn goes on without them."
                );
                let options = [
                    (AllowOnce, "Trust in this thread"),
                    (AllowAlways, "Always trust this folder"),
                    (RejectOnce, "Not now"),
                    (RejectAlways, "Never"),
                ];
                let title = format!("Trust {}?", self.presenter.locked().spell(folder));
                self.confirm(ToolKind::Other, &title, &message, options.map(plain).into())
                    .await
            }
            Question::Confirm { title, message } => {
                self.confirm(
                    ToolKind::Other,
                    title,
                    message,
                    [(AllowOnce, "Yes"), (RejectOnce, "No")].map(plain).into(),
                )
                .await
            }
            Question::Select { title, options } => {
                let field = wire::StringPropertySchema::new()
                    .enum_values(options.iter().map(|option| vault.scrub(option)).collect::<Vec<_>>());
                let chosen = self.form(title, field).await;
                chosen.and_then(|typed| {
                    options
                        .iter()
                        .find(|option| vault.scrub(option) == typed)
                        .cloned()
                        .map(Answer::Text)
                        .ok_or(Reply::Dismissed)
                })
            }
            Question::Input { title, initial } => {
                let shown = initial.as_ref().map(|initial| vault.scrub(initial));
                let typed = self
                    .form(title, wire::StringPropertySchema::new().default_value(shown.clone()))
                    .await;
                // Untouched text goes back as it came, with whatever was hidden from the editor.
                typed.map(|typed| {
                    Answer::Text(
                        initial
                            .clone()
                            .filter(|_| shown.as_ref() == Some(&typed))
                            .unwrap_or(typed),
                    )
                })
            }
        };
        answer.map_or_else(|unanswered| unanswered, Reply::Answered)
    }

    fn pending(&self, call: &ToolCall, preview: &[ToolContent]) -> wire::ToolCallUpdate {
        let presenter = self.presenter.locked();
        let mut call = presenter.call(call, wire::ToolCallStatus::Pending);
        call.fields.content = Some(presenter.content(preview));
        call
    }

    async fn confirm(&self, kind: ToolKind, title: &str, message: &str, options: Vec<Offer>) -> Result<Answer, Reply> {
        let call = ToolCall::own("confirm", kind, title);
        let mut shown = Shown {
            editor: self,
            id: call.id.clone(),
            status: wire::ToolCallStatus::Failed,
        };
        let call = self.pending(&call, &[ToolContent::Text(message.to_owned())]);
        self.update(Update::ToolCall(call.clone()));
        let answer = self.permission(call, options).await?;
        if matches!(answer, Answer::Allow { .. } | Answer::GoOn(_)) {
            shown.status = wire::ToolCallStatus::Completed;
        }
        Ok(answer)
    }

    /// Only a yes in so many words is a yes.
    async fn permission(&self, call: wire::ToolCallUpdate, options: Vec<Offer>) -> Result<Answer, Reply> {
        let offered = options.iter().map(|(option, _)| {
            wire::PermissionOption::new(
                option.option_id.clone(),
                self.host.vault.scrub(&option.name),
                option.kind,
            )
        });
        let response = self
            .request(wire::RequestPermissionRequest::new(
                self.thread.clone(),
                call,
                offered.collect(),
            ))
            .await;
        let response = response.ok_or(Reply::Gone)?.or(Err(Reply::Dismissed))?;
        let wire::RequestPermissionOutcome::Selected(selected) = response.outcome else {
            return Err(if response.meta == Some(super::unattended()) {
                Reply::Unattended
            } else {
                Reply::Dismissed
            });
        };
        let chosen = options
            .into_iter()
            .find(|(option, _)| option.option_id == selected.option_id);
        Ok(chosen.map_or(Answer::Reject { always: false }, |(_, answer)| answer))
    }

    async fn form(&self, title: &str, field: wire::StringPropertySchema) -> Result<String, Reply> {
        self.has_forms.then_some(()).ok_or(Reply::Dismissed)?;
        let scope = wire::ElicitationSessionScope::new(self.thread.clone());
        let form = wire::ElicitationFormMode::new(scope, wire::ElicitationSchema::new().property("value", field, true));
        let response = self
            .request(wire::CreateElicitationRequest::new(form, self.host.vault.scrub(title)))
            .await;
        let wire::ElicitationAction::Accept(accepted) = response.ok_or(Reply::Gone)?.or(Err(Reply::Dismissed))?.action
        else {
            return Err(Reply::Dismissed);
        };
        match accepted.content.and_then(|mut content| content.remove("value")) {
            Some(wire::ElicitationContentValue::String(typed)) => Ok(typed),
            _ => Err(Reply::Dismissed),
        }
    }
}
