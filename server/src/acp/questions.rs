//! A runtime's questions as permission requests and elicitations, and their answers.

use agent_client_protocol::v1::schema as wire;
use agent_client_protocol::v1::schema::PermissionOptionKind::{AllowAlways, AllowOnce, RejectAlways, RejectOnce};

use super::editor::ThreadEditor;
use super::presenter::{Update, tool_update};
use crate::agent::{Answer, Proposal, Question, ToolCall, ToolContent, ToolKind};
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
        self.editor.update(Update::Other(tool_update(&self.id, wire::ToolCallUpdateFields::new().status(self.status))));
    }
}

impl ThreadEditor {
    pub async fn put_question(&self, question: &Question) -> Reply {
        let vault = &self.host.vault;
        let answer = match question {
            Question::Permission(Proposal { call, preview, .. }) => {
                let [always, never] =
                    ["allow", "reject"].map(|verb| format!("Always {verb} {} in this thread", call.name));
                let options =
                    [(AllowOnce, "Allow"), (AllowAlways, &*always), (RejectOnce, "Reject"), (RejectAlways, &*never)];
                self.permission(self.pending(call, preview), &options).await
            }
            Question::Trust { folder, would_load } => {
                let list: String =
                    would_load.iter().map(|name| format!("- {}\n", crate::util::code_span(name))).collect();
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
                self.confirm(&title, &message, &options).await
            }
            Question::Confirm { title, message } => {
                self.confirm(title, message, &[(AllowOnce, "Yes"), (RejectOnce, "No")]).await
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
                let typed = self.form(title, wire::StringPropertySchema::new().default_value(shown.clone())).await;
                // Untouched text goes back as it came, with whatever was hidden from the editor.
                typed.map(|typed| {
                    Answer::Text(initial.clone().filter(|_| shown.as_ref() == Some(&typed)).unwrap_or(typed))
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

    async fn confirm(
        &self,
        title: &str,
        message: &str,
        options: &[(wire::PermissionOptionKind, &str)],
    ) -> Result<Answer, Reply> {
        let call = ToolCall::own("confirm", ToolKind::Other, title);
        let mut shown = Shown { editor: self, id: call.id.clone(), status: wire::ToolCallStatus::Failed };
        let call = self.pending(&call, &[ToolContent::Text(message.to_owned())]);
        self.update(Update::ToolCall(call.clone()));
        let answer = self.permission(call, options).await?;
        if matches!(answer, Answer::Allow { .. }) {
            shown.status = wire::ToolCallStatus::Completed;
        }
        Ok(answer)
    }

    /// Only a yes in so many words is a yes.
    async fn permission(
        &self,
        call: wire::ToolCallUpdate,
        options: &[(wire::PermissionOptionKind, &str)],
    ) -> Result<Answer, Reply> {
        let id = |kind| match kind {
            AllowOnce => "allow_once",
            AllowAlways => "allow_always",
            RejectAlways => "reject_always",
            _ => "reject_once",
        };
        let offered = options
            .iter()
            .map(|(kind, name)| wire::PermissionOption::new(id(*kind), self.host.vault.scrub(name), *kind));
        let response =
            self.request(wire::RequestPermissionRequest::new(self.thread.clone(), call, offered.collect())).await;
        let wire::RequestPermissionOutcome::Selected(selected) =
            response.ok_or(Reply::Gone)?.or(Err(Reply::Dismissed))?.outcome
        else {
            return Err(Reply::Dismissed);
        };
        Ok(match options.iter().map(|(kind, _)| *kind).find(|kind| id(*kind) == &*selected.option_id.0) {
            Some(kind @ (AllowOnce | AllowAlways)) => Answer::Allow { always: kind == AllowAlways },
            kind => Answer::Reject { always: kind == Some(RejectAlways) },
        })
    }

    async fn form(&self, title: &str, field: wire::StringPropertySchema) -> Result<String, Reply> {
        self.has_forms.then_some(()).ok_or(Reply::Dismissed)?;
        let scope = wire::ElicitationSessionScope::new(self.thread.clone());
        let form = wire::ElicitationFormMode::new(scope, wire::ElicitationSchema::new().property("value", field, true));
        let response = self.request(wire::CreateElicitationRequest::new(form, self.host.vault.scrub(title))).await;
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
