//! What the agent asks of the editor: files, terminals and permission.

use std::path::Path;
use std::sync::Arc;

use agent_client_protocol::v1::schema as wire;
use agent_client_protocol::{Error, UntypedMessage};
use omp_acp_policy::approval::UserRules;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::permission::Effect;
use omp_acp_policy::refusal::Refusal;
use serde_json::Value;

use super::peer::Peer;
use super::updates;
use crate::contract::{EditorRequest, Proposal, Signal, ToolContent, ToolKind};
use crate::disk::{Disk, blocking};
use crate::util::Locked;

fn failed(reason: impl ToString) -> Error {
    Error::new(-32603, reason.to_string())
}

impl Peer {
    pub async fn answer(&self, message: UntypedMessage) -> Result<Value, Error> {
        if message.method == "session/request_permission" {
            return Ok(serde_json::to_value(
                self.permission(serde_json::from_value(message.params)?).await,
            )?);
        }
        let request = serde_json::to_value(message)
            .and_then(serde_json::from_value)
            .or(Err(Error::method_not_found()))?;
        self.admit(&request)
            .await
            .map_err(|refusal| failed(refusal.explained()))?;
        let spec = self.context.spec().clone();
        let is_offered = match request {
            EditorRequest::ReadFile(_) => spec.services.read_text_file,
            EditorRequest::WriteFile(_) => spec.services.write_text_file,
            _ => spec.services.terminal && spec.profile.uses_terminal,
        };
        if let Some(listener) = self.context.listener().filter(|_| is_offered)
            && let Some(reply) = listener.use_editor(request.clone()).await
        {
            return reply;
        }
        blocking(move |disk| on_disk(request, &spec.place.cwd, disk)).await
    }

    async fn admit(&self, request: &EditorRequest) -> Result<(), Refusal> {
        let startup = self.context.startup.clone();
        match request {
            EditorRequest::ReadFile(read) if startup.spec.profile.is_gated => {
                let path = startup.spec.place.cwd.join(&read.path);
                let action = format!("Read {}", path.display());
                blocking(move |disk| startup.confinement.admit(&path, &disk))
                    .await
                    .map_err(|refusal| self.refuse(refusal, ToolKind::Read, action))
            }
            EditorRequest::WriteFile(write) => {
                let (path, new) = (startup.spec.place.cwd.join(&write.path), write.content.clone());
                let title = format!("Write {}", path.display());
                self.act(
                    ToolKind::Edit,
                    Effect::Writes(vec![path.clone()]),
                    title,
                    blocking(move |disk| ToolContent::Diff {
                        old: disk.text(&path),
                        new,
                        path,
                    })
                    .await,
                )
                .await
            }
            EditorRequest::CreateTerminal(run) => {
                let words: Vec<&str> = [&run.command]
                    .into_iter()
                    .chain(&run.args)
                    .map(String::as_str)
                    .collect();
                let line = shlex::try_join(words.iter().copied())
                    .ok()
                    .filter(|_| run.env.is_empty());
                let cwd = startup.spec.place.cwd.join(run.cwd.clone().unwrap_or_default());
                self.act(
                    ToolKind::Execute,
                    line.map_or(Effect::Unknown, |line| Effect::Command {
                        line,
                        cwd,
                        allowed: Vec::new(),
                    }),
                    words.join(" "),
                    ToolContent::Output(serde_json::to_string_pretty(run).unwrap_or_default()),
                )
                .await
            }
            _ => Ok(()),
        }
    }

    /// A write or a command, unless it belongs to a call that has just been allowed.
    async fn act(&self, kind: ToolKind, effect: Effect, title: String, preview: ToolContent) -> Result<(), Refusal> {
        let (name, refusal) = if kind == ToolKind::Edit {
            ("edit", Refusal::Write)
        } else {
            ("execute", Refusal::Execute)
        };
        if self.context.spec().profile.is_gated {
            return Err(self.refuse(refusal, kind, title));
        }
        let is_allowed = self
            .calls
            .locked()
            .values()
            .any(|call| call.is_allowed && call.known.kind == kind);
        if is_allowed {
            Ok(())
        } else {
            self.context
                .approve_own(name, kind, &title, vec![preview], effect)
                .await
        }
    }

    fn refuse(&self, refusal: Refusal, kind: ToolKind, action: String) -> Refusal {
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
        let known = self.calls.locked().get(&id).map(|call| {
            (
                Arc::new(updates::call(&call.known)),
                updates::content(&call.known.content),
            )
        });
        let verdict = match known.zip(self.context.listener()) {
            Some(((call, _), _)) if self.context.spec().profile.is_gated => {
                let refusal = if call.kind == ToolKind::Execute {
                    Refusal::Execute
                } else {
                    Refusal::Write
                };
                self.context.signal(Signal::Refused(refusal, call.title.clone()));
                Err(refusal)
            }
            Some(((call, mut preview), listener)) => {
                preview.extend(
                    preview
                        .is_empty()
                        .then(|| ToolContent::Output(format!("{:#}", call.input))),
                );
                // What its own tools do is not known, so each call is asked about.
                listener
                    .approve(Proposal {
                        call,
                        preview,
                        user_rules: UserRules::UNASKED,
                        effect: Effect::Unknown,
                    })
                    .await
                    .map(drop)
            }
            None => Err(Refusal::Unattended),
        };
        if let Some(call) = self.calls.locked().get_mut(&id) {
            (call.is_allowed, call.refusal) = (verdict.is_ok(), verdict.err().map(Refusal::explained));
        }
        // Never "always": the agent would stop asking, and a later change of mode would mean nothing.
        let wanted = if verdict.is_ok() {
            wire::PermissionOptionKind::AllowOnce
        } else {
            wire::PermissionOptionKind::RejectOnce
        };
        let chosen = request
            .options
            .into_iter()
            .find(|option| option.kind == wanted)
            .map(|option| wire::SelectedPermissionOutcome::new(option.option_id));
        wire::RequestPermissionResponse::new(chosen.map_or(
            wire::RequestPermissionOutcome::Cancelled,
            wire::RequestPermissionOutcome::Selected,
        ))
    }
}

/// For an editor that does not serve files, or has gone.
fn on_disk(request: EditorRequest, cwd: &Path, disk: Disk) -> Result<Value, Error> {
    Ok(match request {
        EditorRequest::ReadFile(read) => {
            let text = String::from_utf8(disk.read(&cwd.join(read.path)).map_err(failed)?).map_err(failed)?;
            let lines = text
                .split_inclusive('\n')
                .skip(read.line.unwrap_or(1).saturating_sub(1) as usize);
            serde_json::to_value(wire::ReadTextFileResponse::new(
                lines.take(read.limit.unwrap_or(u32::MAX) as usize).collect::<String>(),
            ))?
        }
        EditorRequest::WriteFile(write) => {
            disk.write(&cwd.join(write.path), write.content.as_bytes())
                .map_err(failed)?;
            serde_json::to_value(wire::WriteTextFileResponse::new())?
        }
        _ => return Err(failed("the editor has no terminal")),
    })
}
