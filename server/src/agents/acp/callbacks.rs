//! What the agent asks of the editor: files, terminals and permission.

use std::path::PathBuf;
use std::sync::Arc;

use agent_client_protocol::Error;
use omp_acp_policy::approval::UserRules;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::refusal::Refusal;
use serde_json::{Value, json};

use super::peer::Peer;
use super::updates;
use crate::agent::{EditorService, Proposal, Signal, ToolContent, ToolKind};
use crate::agents::pi_rpc::messages::blocks;
use crate::store::Disk;
use crate::util::Locked;

fn failed(reason: impl ToString) -> Error {
    Error::new(-32603, reason.to_string())
}

impl Peer {
    pub async fn answer(&self, method: &str, params: Value) -> Result<Value, Error> {
        if method == "session/request_permission" {
            return Ok(self.permission(&params).await);
        }
        let service = EditorService::ALL
            .into_iter()
            .find(|service| service.method() == method)
            .ok_or_else(Error::method_not_found)?;
        let path = self.spec.place.cwd.join(params["path"].as_str().unwrap_or_default());
        let text = |name: &str| params[name].as_str().unwrap_or_default().to_owned();
        let admitted = match service {
            EditorService::ReadFile if self.spec.confined => self
                .confinement
                .admit(&path, &Disk)
                .inspect_err(|refusal| self.refuse(*refusal, "read", format!("Read {}", path.display()))),
            EditorService::WriteFile => {
                let diff = ToolContent::Diff { old: Disk.text(&path), new: text("content"), path: path.clone() };
                self.act(ToolKind::Edit, format!("Write {}", path.display()), diff).await
            }
            EditorService::CreateTerminal => {
                let words = [&params["command"]].into_iter().chain(blocks(&params["args"])).filter_map(Value::as_str);
                self.act(
                    ToolKind::Execute,
                    words.collect::<Vec<_>>().join(" "),
                    ToolContent::Output(format!("{params:#}")),
                )
                .await
            }
            _ => Ok(()),
        };
        admitted.map_err(|refusal| failed(refusal.explained()))?;

        let is_offered = match service {
            EditorService::ReadFile => self.spec.services.read_text_file,
            EditorService::WriteFile => self.spec.services.write_text_file,
            _ => self.spec.services.terminal && !self.spec.confined,
        };
        if let Some(listener) = self.context.listener().filter(|_| is_offered)
            && let Some(reply) = listener.use_editor(service, params.clone()).await
        {
            return reply.map_err(failed);
        }
        on_disk(service, path, &params)
    }

    /// A write or a command, unless it belongs to a call that has just been allowed.
    async fn act(&self, kind: ToolKind, title: String, preview: ToolContent) -> Result<(), Refusal> {
        let (name, refusal) =
            if matches!(kind, ToolKind::Edit) { ("edit", Refusal::Write) } else { ("execute", Refusal::Execute) };
        if self.spec.confined {
            self.refuse(refusal, name, title);
            return Err(refusal);
        }
        let is_allowed = self.calls.locked().values().any(|call| call.is_allowed && call.fields["kind"] == name);
        if is_allowed { Ok(()) } else { self.context.approve_own(name, kind, &title, vec![preview]).await }
    }

    fn refuse(&self, refusal: Refusal, kind: &str, action: String) {
        let mut calls = self.calls.locked();
        let mut suspects = calls.values_mut().filter(|call| call.fields["kind"] == kind);
        if let (Some(call), None) = (suspects.next(), suspects.next()) {
            call.refusal = Some(refusal.explained());
        }
        self.context.signal(Signal::Refused(refusal, action));
    }

    async fn permission(&self, params: &Value) -> Value {
        let id = params["toolCall"]["toolCallId"].as_str().unwrap_or_default();
        self.update(&json!({"sessionId": params["sessionId"], "update": with(&params["toolCall"], "sessionUpdate", "tool_call_update")}));
        let fields = self.calls.locked().get(id).map_or(params["toolCall"].clone(), |call| call.fields.clone());
        let call = Arc::new(updates::call(&fields));
        let verdict = match self.context.listener() {
            _ if self.spec.confined => {
                let refusal = if matches!(call.kind, ToolKind::Execute) { Refusal::Execute } else { Refusal::Write };
                self.context.signal(Signal::Refused(refusal, call.title.clone()));
                Err(refusal)
            }
            Some(listener) => {
                let mut preview = updates::content(&fields);
                preview.extend(preview.is_empty().then(|| ToolContent::Output(format!("{:#}", call.input))));
                listener.approve(Proposal { call, preview, user_rules: UserRules::UNASKED }).await.map(drop)
            }
            None => Err(Refusal::Unattended),
        };
        if let Some(call) = self.calls.locked().get_mut(id) {
            (call.is_allowed, call.refusal) = (verdict.is_ok(), verdict.err().map(Refusal::explained));
        }
        // Never "always": the agent would stop asking, and a later change of mode would mean nothing.
        let wanted = if verdict.is_ok() { "allow_once" } else { "reject_once" };
        match blocks(&params["options"]).find(|option| option["kind"] == wanted) {
            Some(option) => json!({"outcome": {"outcome": "selected", "optionId": option["optionId"]}}),
            None => json!({"outcome": {"outcome": "cancelled"}}),
        }
    }
}

fn with(object: &Value, name: &str, value: &str) -> Value {
    object
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| (name.clone(), value.clone()))
        .chain([(name.to_owned(), value.into())])
        .collect()
}

/// For an editor that does not serve files, or has gone.
fn on_disk(service: EditorService, path: PathBuf, params: &Value) -> Result<Value, Error> {
    match service {
        EditorService::ReadFile => {
            let text = std::fs::read_to_string(
                path.is_file().then_some(&path).ok_or_else(|| failed("there is no such file"))?,
            )
            .map_err(failed)?;
            let number =
                |name: &str, otherwise: usize| params[name].as_u64().map_or(otherwise, |number| number as usize);
            let lines =
                text.split_inclusive('\n').skip(number("line", 1).saturating_sub(1)).take(number("limit", usize::MAX));
            Ok(json!({"content": lines.collect::<String>()}))
        }
        EditorService::WriteFile => {
            let content = params["content"].as_str().ok_or_else(Error::invalid_params)?;
            std::fs::create_dir_all(path.with_file_name(""))
                .and_then(|()| std::fs::write(&path, content))
                .map_err(failed)?;
            Ok(json!({}))
        }
        _ => Err(failed("the editor has no terminal")),
    }
}
