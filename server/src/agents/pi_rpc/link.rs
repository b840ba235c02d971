//! One process of OMP or pi: its RPC on stdio, and its guard on descriptor 3.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use omp_acp_policy::framing::mend_surrogates;
use omp_acp_policy::limits;
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncRead;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use super::decoder::Decoder;
use super::frames::Frame;
use super::gate::Tools;
use super::messages::PromptCommand;
use super::own_questions::OwnQuestions;
use super::stream::Stream;
use super::{dialogs, guard, messages};
use crate::contract::{Catalog, Executable, Promise, Prompt, RuntimeContext, RuntimeError, Signal};
use crate::lines::{self, Line};
use crate::process::Pipes;
use crate::process::calls::Calls;
use crate::startup::Startup;
use crate::store::Backup;
use crate::trial;
use crate::trial::Subject;
use crate::util::Locked;

pub struct Link {
    pub context: Arc<RuntimeContext>,
    pub rpc: Calls,
    pub guard: Calls,
    /// Set by the frame `ready`, which only OMP sends.
    pub ready: SetOnce<()>,
    retrying: AtomicBool,
    pub(super) own_questions: Mutex<OwnQuestions>,
    pub(super) reported: SetOnce<Executable>,
    pub(super) tools: &'static Tools,
    pub(super) stream: Mutex<Stream>,
    /// Of calls that are running.
    pub(super) backups: Mutex<HashMap<String, Backup>>,
    /// Of the place where it is now.
    startup: Mutex<Arc<Startup>>,
    catalog: Mutex<Arc<Catalog>>,
    /// Questions that the runtime may still withdraw.
    dialogs: Mutex<HashMap<String, CancellationToken>>,
}

impl Link {
    pub fn new(context: Arc<RuntimeContext>, pipes: Pipes, tools: &'static Tools) -> Arc<Self> {
        let ((from_guard, to_guard), spec) = (pipes.guard.into_split(), context.spec());
        let (ready, retrying, reported, catalog, dialogs, backups) = Default::default();
        let link = Arc::new(Self {
            rpc: Calls::new(pipes.input, &context),
            guard: Calls::new(to_guard, &context),
            stream: Mutex::new(Stream::new(
                spec.place.cwd.clone(),
                spec.profile.is_gated.then_some(tools),
            )),
            startup: Mutex::new(context.startup.clone()),
            context,
            ready,
            retrying,
            own_questions: Mutex::default(),
            reported,
            tools,
            catalog,
            dialogs,
            backups,
        });
        link.context.spawn(link.clone().read_frames(pipes.output));
        link.context.spawn(link.clone().read_guard(from_guard));
        link
    }

    /// Waits for the guard to say what it is running in, and for that executable's proof.
    pub async fn await_proof(&self, subject: &'static Subject) -> Result<(), RuntimeError> {
        let (
            host,
            Startup {
                spec,
                executable,
                empty,
                ..
            },
        ) = (&self.context.host, &*self.context.startup);
        let program = tokio::select! {
            program = self.reported.wait() => program,
            cause = self.context.exited() => return Err(cause),
            () = tokio::time::sleep(limits::GUARD_REPORT) => {
                self.context.log_last_words();
                let release = trial::release_of(&[executable.into()], &spec.environment, empty).await;
                return Err(subject.refusal(&release, Promise::Guarded));
            }
        };
        if let Some(proof) = subject.require(program, spec, host).await? {
            self.context.note_lost(&proof.lost);
            let _ = self.context.release.set(proof.release);
        }
        Ok(())
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.locked().clone()
    }

    pub fn startup(&self) -> Arc<Startup> {
        self.startup.locked().clone()
    }

    pub fn move_to(&self, startup: &Arc<Startup>) {
        *self.startup.locked() = startup.clone();
        *self.stream.locked() = Stream::new(
            startup.spec.place.cwd.clone(),
            startup.spec.profile.is_gated.then_some(self.tools),
        );
    }

    pub fn set_plans(&self, plans: bool) {
        self.stream.locked().plans = plans;
    }

    pub fn is_retrying(&self) -> bool {
        self.retrying.load(Ordering::Relaxed)
    }

    pub async fn steer(&self, prompt: &Prompt) -> Result<(), RuntimeError> {
        let PromptCommand { message, images, .. } = messages::prompt(prompt);
        self.rpc
            .run(json!({"type": "steer", "message": message, "images": images}))
            .await
    }

    /// Ends the turn if the agent says that it has dealt with the prompt by itself.
    pub async fn prompt(&self, command: PromptCommand) -> Result<(), RuntimeError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Accepted {
            agent_invoked: Option<bool>,
        }
        let name = omp_acp_policy::commands::name(&command.message).unwrap_or_default();
        let is_offered = self
            .catalog()
            .commands
            .iter()
            .any(|known| known.name == name || known.aliases.iter().any(|alias| alias == name));
        if !is_offered && self.tools.terminal_only.split_whitespace().any(|known| known == name) {
            self.context.say(&format!(
                "`/{name}` works only in the agent's own terminal. `omp-acp --terminal-login` opens that."
            ));
            return Ok(());
        }
        match self.rpc.call(command).await {
            Err(RuntimeError::Failed(reason)) => return Err(messages::failure(&reason, None)),
            Ok(Some(Accepted {
                agent_invoked: Some(false),
            })) => self.context.signal(Signal::Ended),
            accepted => _ = accepted?,
        }
        Ok(())
    }

    async fn read_frames(self: Arc<Self>, output: impl AsyncRead + Unpin) {
        let mut lines = lines::read(output, limits::FRAME_BYTES);
        let mut decoder = Decoder::default();
        while let Some(Ok(line)) = lines.next().await {
            let Line::Whole(line) = line else {
                tracing::warn!("skipped a runtime's frame that is over the limit");
                continue;
            };
            let line = String::from_utf8_lossy(&line);
            let (frame, noise) = decoder.decode(&line);
            if !noise.trim().is_empty() {
                tracing::info!(
                    bytes = noise.len(),
                    "skipped text on a runtime's stdout that is no frame"
                );
                tracing::debug!(text = ?self.context.host.vault.scrub(noise));
            }
            if let (Some(trial), Some(Frame::TextDelta { .. })) = (&self.context.host.trial, &frame)
                && line.contains("\"content\"")
            {
                trial.note_repeated_text();
            }
            let signals = frame
                .and_then(|frame| self.intercept(frame))
                .map(|frame| self.stream.locked().translate(frame));
            signals
                .into_iter()
                .flatten()
                .for_each(|signal| self.context.signal(signal));
            self.context.keep_pace().await;
        }
    }

    /// Deals with the frames that are for the driver, and hands back those for the thread.
    fn intercept(self: &Arc<Self>, mut frame: Frame) -> Option<Frame> {
        let link = self.clone();
        match frame {
            Frame::Ready => drop(self.ready.set(())),
            Frame::Response(response) => return self.rpc.resolve(response).map(Frame::Response),
            Frame::AvailableCommandsUpdate { commands } => {
                self.change_catalog(|catalog| {
                    catalog.commands = messages::slash_commands(commands, self.tools.commands)
                });
                return None;
            }
            Frame::MessageEnd { ref mut signatures, .. } => {
                self.context.host.vault.learn_signatures(std::mem::take(signatures))
            }
            Frame::AutoRetryStart { .. } | Frame::AutoRetryEnd => {
                self.retrying.store(frame != Frame::AutoRetryEnd, Ordering::Relaxed)
            }
            Frame::UnservedRequest { ref kind, ref id } => {
                let response = dialogs::declined(kind, id);
                self.context.spawn(async move { link.rpc.send(&response).await });
                // The thread is told only once, so not while there is none to hear it.
                self.context.listener()?;
            }
            Frame::ExtensionUiRequest(ref request) if request.method == "cancel" => {
                self.dialogs.locked().get(&request.target_id.to_string())?.cancel()
            }
            Frame::ExtensionUiRequest(request) => {
                let dialog = match dialogs::wanted(&request) {
                    dialogs::Wanted::Nothing => return Some(Frame::ExtensionUiRequest(request)),
                    dialogs::Wanted::Dialog(dialog) => dialog,
                    dialogs::Wanted::Unknown => {
                        let response = dialogs::cancelled(&request.id);
                        self.context.spawn(async move { link.rpc.send(&response).await });
                        self.context.listener()?;
                        return Some(Frame::UnservedRequest {
                            kind: request.method,
                            id: request.id,
                        });
                    }
                };
                if let dialogs::Dialog::OwnApproval(approval) = &dialog
                    && self.own_questions.locked().is_answered(&approval.tool)
                    && !approval.has_safety_checks
                {
                    let response = approval.granted(&request);
                    self.context.spawn(async move { link.rpc.send(&response).await });
                    return None;
                }
                let withdrawn = self.dialogs.locked().entry(request.id.to_string()).or_default().clone();
                self.context.spawn(async move {
                    let listener = link.context.listener();
                    let response = dialogs::respond(&request, dialog, listener.as_deref());
                    if let Some(response) = withdrawn.run_until_cancelled(response).await {
                        link.rpc.send(&response).await;
                    }
                    link.dialogs.locked().remove(&request.id.to_string());
                });
                return None;
            }
            _ => {}
        }
        Some(frame)
    }

    async fn read_guard(self: Arc<Self>, channel: impl AsyncRead + Unpin) {
        let mut lines = lines::read(channel, limits::FRAME_BYTES);
        while let Some(Ok(line)) = lines.next().await {
            let bytes = match &line {
                Line::Whole(line) => &line[..],
                Line::TooLong(start) => start,
            };
            // The guard writes the id first, so that even what cannot be parsed is answered.
            let id = omp_acp_policy::framing::leading_id(bytes);
            let request = match serde_json::from_str(&mend_surrogates(&String::from_utf8_lossy(bytes))) {
                Ok(guard::Request::Response(response)) => {
                    self.guard.resolve(response);
                    continue;
                }
                request => request.map_err(|error| format!("omp-acp could not check this: {error}")),
            };
            let link = self.clone();
            self.context.spawn(async move {
                let answer = async { link.answer(request?).await };
                let (key, value) = answer
                    .await
                    .map_or_else(|error| ("error", json!(error)), |data| ("data", data));
                link.guard
                    .send(&json!({"id": id, "type": "response", key: value}))
                    .await;
            });
        }
    }

    pub fn change_catalog(&self, change: impl FnOnce(&mut Catalog)) {
        let mut changed = Catalog::clone(&self.catalog());
        change(&mut changed);
        let changed = Arc::new(changed);
        *self.catalog.locked() = changed.clone();
        self.context.signal(Signal::CatalogChanged(changed));
    }

    /// Any response on stdout comes after the events that were written before it.
    pub async fn catch_up(&self) -> Result<(), RuntimeError> {
        self.rpc.run(json!({"type": "get_session_stats"})).await
    }
}
