//! What the agent asks of the editor: files, terminals and permission.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_client_protocol::v1::schema as wire;
use agent_client_protocol::{Error, UntypedMessage};
use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::util::Locked;
use omp_acp_policy::approval::UserRules;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::permission::Effect;
use omp_acp_policy::refusal::Refusal;
use serde_json::Value;

use super::client::{Access, AcpClient};
use super::permitted::Permitted;
use super::updates;
use crate::contract::{EditorRequest, Proposal, Signal, ToolContent, ToolKind};

fn failed(reason: impl std::fmt::Display) -> Error {
    Error::new(-32603, format!("{reason}"))
}

fn words(run: &wire::CreateTerminalRequest) -> Vec<&str> {
    let mut words = vec![run.command.as_str()];
    words.extend(run.args.iter().map(String::as_str));
    words
}

impl AcpClient {
    pub async fn answer(&self, message: UntypedMessage) -> Result<Value, Error> {
        if message.method == "session/request_permission" {
            let request = serde_json::from_value(message.params)?;
            let response = self.permission(request).await;
            return Ok(serde_json::to_value(response)?);
        }
        let Ok(request) = serde_json::to_value(message).and_then(serde_json::from_value) else {
            return Err(Error::method_not_found());
        };
        if let Err(refusal) = self.admit(&request).await {
            return Err(failed(refusal.explained()));
        }
        let spec = self.context.spec().clone();
        let is_offered = match request {
            EditorRequest::ReadFile(_) => spec.services.read_text_file,
            EditorRequest::WriteFile(_) => spec.services.write_text_file,
            _ => spec.services.terminal && self.access == Access::AsThreadAllows,
        };
        if is_offered
            && let Some(listener) = self.context.listener()
            && let Some(reply) = listener.use_editor(request.clone()).await
        {
            return reply;
        }
        blocking(move |disk| on_disk(request, &spec.place.cwd, disk)).await
    }

    async fn admit(&self, request: &EditorRequest) -> Result<(), Refusal> {
        let cwd = &self.context.spec().place.cwd;
        match (self.access, request) {
            (Access::ReadOnly, EditorRequest::ReadFile(read)) => self.admit_read(cwd.join(&read.path)).await,
            (Access::ReadOnly, EditorRequest::WriteFile(write)) => {
                let action = format!("Write {}", cwd.join(&write.path).display());
                Err(self.refuse(Refusal::Write, ToolKind::Edit, action))
            }
            (Access::ReadOnly, EditorRequest::CreateTerminal(run)) => {
                Err(self.refuse(Refusal::Execute, ToolKind::Execute, words(run).join(" ")))
            }
            (Access::AsThreadAllows, EditorRequest::WriteFile(write)) => {
                self.admit_write(cwd.join(&write.path), write.content.clone()).await
            }
            (Access::AsThreadAllows, EditorRequest::CreateTerminal(run)) => self.admit_command(run).await,
            _ => Ok(()),
        }
    }

    async fn admit_read(&self, path: PathBuf) -> Result<(), Refusal> {
        let startup = self.context.startup.clone();
        let action = format!("Read {}", path.display());
        let verdict = blocking(move |disk| startup.confinement.admit(&path, &disk)).await;
        verdict.map_err(|refusal| self.refuse(refusal, ToolKind::Read, action))
    }

    async fn admit_write(&self, path: PathBuf, new: String) -> Result<(), Refusal> {
        let title = format!("Write {}", path.display());
        let effect = Effect::Writes(vec![path.clone()]);
        if self.use_up(&Permitted::Write(path.clone())) || self.use_up(&Permitted::AnyWrite) {
            return Ok(());
        }
        let preview = blocking(move |disk| {
            let old = disk.text(&path);
            ToolContent::diff(path, old, new)
        })
        .await;
        self.context
            .approve_own("edit", ToolKind::Edit, &title, vec![preview], effect)
            .await
    }

    async fn admit_command(&self, run: &wire::CreateTerminalRequest) -> Result<(), Refusal> {
        if self.use_up(&Permitted::Command) {
            return Ok(());
        }
        let words = words(run);
        let cwd = self.context.spec().place.cwd.join(run.cwd.clone().unwrap_or_default());
        // Variables of its own can change what a command line means.
        let effect = match shlex::try_join(words.iter().copied()) {
            Ok(line) if run.env.is_empty() => Effect::Command {
                line,
                cwd,
                allowed: Vec::new(),
            },
            _ => Effect::Unknown,
        };
        let preview = ToolContent::Output(serde_json::to_string_pretty(run).unwrap_or_default());
        self.context
            .approve_own("execute", ToolKind::Execute, &words.join(" "), vec![preview], effect)
            .await
    }

    /// Takes it from a running call that has it, and returns whether one had.
    fn use_up(&self, wanted: &Permitted) -> bool {
        for call in self.calls.locked().values_mut() {
            if let Some(index) = call.permitted.iter().position(|given| given == wanted) {
                call.permitted.remove(index);
                return true;
            }
        }
        false
    }

    /// Tells the thread. If only one running call is of this kind, that call is marked to end as failed.
    fn refuse(&self, refusal: Refusal, kind: ToolKind, action: String) -> Refusal {
        let refusal = self.context.spec().profile.reword(refusal);
        let mut calls = self.calls.locked();
        let mut suspects = calls.values_mut().filter(|call| call.known.kind == kind);
        if let (Some(call), None) = (suspects.next(), suspects.next()) {
            call.refusal = Some(refusal.explained());
        }
        self.context.signal(Signal::Refused(refusal, action));
        refusal
    }

    async fn permission(&self, request: wire::RequestPermissionRequest) -> wire::RequestPermissionResponse {
        let id = request.tool_call.tool_call_id.clone();
        self.update_tool(request.tool_call).await;
        let verdict = self.judge_call(&id).await;
        if let Some(call) = self.calls.locked().get_mut(&id) {
            call.permitted = verdict.clone().unwrap_or_default();
            call.refusal = verdict.as_ref().err().copied().map(Refusal::explained);
        }
        // Never "always": the agent would stop asking, and a later change of mode would mean nothing.
        let wanted = if verdict.is_ok() {
            wire::PermissionOptionKind::AllowOnce
        } else {
            wire::PermissionOptionKind::RejectOnce
        };
        let outcome = match request.options.into_iter().find(|option| option.kind == wanted) {
            Some(option) => {
                wire::RequestPermissionOutcome::Selected(wire::SelectedPermissionOutcome::new(option.option_id))
            }
            None => wire::RequestPermissionOutcome::Cancelled,
        };
        wire::RequestPermissionResponse::new(outcome)
    }

    /// A yes covers the call as it was when the question was put, whatever the agent has said of it since.
    async fn judge_call(&self, id: &wire::ToolCallId) -> Result<Vec<Permitted>, Refusal> {
        let known = self.calls.locked().get(id).map(|call| call.known.clone());
        let known = known.ok_or(Refusal::Unattended)?;
        let listener = self.context.listener().ok_or(Refusal::Unattended)?;
        let call = updates::call(&known);
        if self.access == Access::ReadOnly {
            let refusal = if call.kind == ToolKind::Execute {
                Refusal::Execute
            } else {
                Refusal::Write
            };
            self.context.signal(Signal::Refused(refusal, call.title));
            return Err(refusal);
        }
        let mut preview = updates::content(&known.content);
        if preview.is_empty() {
            preview.push(ToolContent::Output(format!("{:#}", call.input)));
        }
        // What its own tools do is not known, so each call is asked about.
        let proposal = Proposal {
            call: Arc::new(call),
            user_rules: UserRules::UNASKED,
            effect: Effect::Unknown,
        };
        listener.approve(proposal, Box::pin(async { preview })).await?;
        Ok(Permitted::for_call(&known, &self.context.spec().place.cwd))
    }
}

/// Serves a request ourselves, for an editor that does not serve files or has gone.
fn on_disk(request: EditorRequest, cwd: &Path, disk: Disk) -> Result<Value, Error> {
    match request {
        EditorRequest::ReadFile(read) => {
            let bytes = disk.read(&cwd.join(read.path)).map_err(failed)?;
            let text = String::from_utf8(bytes).map_err(failed)?;
            let skipped = read.line.unwrap_or(1).saturating_sub(1) as usize;
            let limit = read.limit.unwrap_or(u32::MAX) as usize;
            let lines: String = text.split_inclusive('\n').skip(skipped).take(limit).collect();
            Ok(serde_json::to_value(wire::ReadTextFileResponse::new(lines))?)
        }
        EditorRequest::WriteFile(write) => {
            disk.write(&cwd.join(write.path), write.content.as_bytes())
                .map_err(failed)?;
            Ok(serde_json::to_value(wire::WriteTextFileResponse::new())?)
        }
        _ => Err(failed("the editor has no terminal")),
    }
}
