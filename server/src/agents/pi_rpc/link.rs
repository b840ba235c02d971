//! One process of the pi_rpc: its RPC on stdio, and its guard on descriptor 3.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use omp_acp_policy::confinement::Confinement;
use omp_acp_policy::framing::mend_surrogates;
use omp_acp_policy::{limits, secrets};
use serde_json::{Value, json};
use tokio::io::AsyncRead;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use super::frames::{Decoder, Frame};
use super::gate::Tools;
use super::stream::Stream;
use super::{dialogs, guard, messages};
use crate::agent::proof::{Executable, Promise, Subject};
use crate::agent::{Catalog, Place, RuntimeContext, RuntimeError, Signal, Spec, proof};
use crate::lines::{self, Line};
use crate::process::Pipes;
use crate::process::calls::Calls;
use crate::util::Locked;

/// A process that has just been spawned.
pub struct Started {
    pub pipes: Pipes,
    pub tools: &'static Tools,
    /// At read-only.
    pub confinement: Option<Confinement>,
    pub credential_commands: Vec<Vec<String>>,
}

pub struct Link {
    /// As it was started. It may have moved since.
    pub spec: Arc<Spec>,
    pub context: Arc<RuntimeContext>,
    pub rpc: Calls,
    pub guard: Calls,
    /// Set by the frame `ready`, which only OMP sends.
    pub ready: SetOnce<()>,
    pub retrying: AtomicBool,
    pub(super) reported: SetOnce<Executable>,
    pub(super) tools: &'static Tools,
    pub(super) confinement: Mutex<Option<Arc<Confinement>>>,
    pub(super) credential_commands: Vec<Vec<String>>,
    pub(super) stream: Mutex<Stream>,
    place: Mutex<Place>,
    catalog: Mutex<Arc<Catalog>>,
    /// Questions that the runtime may still withdraw.
    dialogs: Mutex<HashMap<String, CancellationToken>>,
}

impl Link {
    pub fn new(
        spec: Arc<Spec>,
        context: Arc<RuntimeContext>,
        Started { pipes, tools, confinement, credential_commands }: Started,
    ) -> Arc<Self> {
        let (from_guard, to_guard) = pipes.guard.into_split();
        let link = Arc::new(Self {
            rpc: Calls::new(pipes.input, &context),
            guard: Calls::new(to_guard, &context),
            ready: SetOnce::new(),
            retrying: false.into(),
            reported: SetOnce::new(),
            confinement: Mutex::new(confinement.map(Arc::new)),
            credential_commands,
            tools,
            stream: Mutex::new(Stream::new(spec.place.cwd.clone(), spec.confined.then_some(tools))),
            place: Mutex::new(spec.place.clone()),
            catalog: Mutex::default(),
            dialogs: Mutex::default(),
            spec,
            context,
        });
        link.context.spawn(link.clone().read_frames(pipes.output));
        link.context.spawn(link.clone().read_guard(from_guard));
        link
    }

    /// Waits for the guard to say what it is running in, and for that executable's proof.
    pub async fn await_proof(&self, subject: &'static Subject, launcher: &Path) -> Result<(), RuntimeError> {
        let host = &self.context.host;
        let program = tokio::select! {
            program = self.reported.wait() => program,
            cause = self.context.exited() => return Err(cause),
            () = tokio::time::sleep(limits::GUARD_REPORT) => {
                self.context.log_last_words();
                let release = proof::release_of(&[launcher.into()], &self.spec.environment, &host.store.folder("empty")?).await;
                return Err(subject.refusal(&release, Promise::Guarded));
            }
        };
        if let Some(proof) = subject.require(program, &self.spec, host).await? {
            let _ = self.context.release.set(proof.release);
        }
        Ok(())
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.locked().clone()
    }

    pub fn place(&self) -> Place {
        self.place.locked().clone()
    }

    pub fn move_to(&self, place: &Place) {
        if let Some(confinement) = self.confinement.locked().as_mut().map(Arc::make_mut) {
            (confinement.cwd, confinement.more_directories) = (place.cwd.clone(), place.more.clone());
        }
        *self.place.locked() = place.clone();
        *self.stream.locked() = Stream::new(place.cwd.clone(), self.spec.confined.then_some(self.tools));
    }

    /// Sends a `prompt` command, and returns the data of its response.
    pub async fn prompt(&self, command: Value) -> Result<Value, RuntimeError> {
        match self.rpc.call(command).await {
            Err(RuntimeError::Failed(reason)) => Err(messages::failure(&reason, None)),
            accepted => accepted,
        }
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
                tracing::info!(bytes = noise.len(), "skipped text on a runtime's stdout that is no frame");
                tracing::debug!(text = ?self.context.host.vault.scrub(noise));
            }
            if let (Some(trial), Some(Frame::Text(_))) = (&self.context.host.trial, &frame) {
                trial.met_repeated_text.fetch_or(line.contains("\"content\""), Ordering::Relaxed);
            }
            let frame = match frame {
                Some(Frame::Other(frame)) => self.intercept(frame).map(Frame::Other),
                delta => delta,
            };
            let signals = frame.map(|frame| self.stream.locked().translate(frame));
            signals.into_iter().flatten().for_each(|signal| self.context.signal(signal));
        }
    }

    /// Deals with the frames that are for the driver, and hands back those for the thread.
    fn intercept(self: &Arc<Self>, frame: Value) -> Option<Value> {
        let id = frame["id"].as_str().unwrap_or_default().to_owned();
        match frame["type"].as_str()? {
            "ready" => drop(self.ready.set(())),
            "response" => return self.rpc.resolve(frame),
            "available_commands_update" => {
                self.change_catalog(|catalog| catalog.commands = messages::slash_commands(&frame["commands"]))
            }
            "message_end" => self.context.host.vault.learn_signatures(secrets::signatures(&frame["message"])),
            "auto_retry_start" | "auto_retry_end" => {
                self.retrying.store(frame["type"] == "auto_retry_start", Ordering::Relaxed)
            }
            "host_tool_call" => {
                let result = json!({"content": [{"type": "text", "text": "The editor has no such tool."}]});
                let driver = self.clone();
                self.context.spawn(async move {
                    driver
                        .rpc
                        .send(json!({"type": "host_tool_result", "id": id, "isError": true, "result": result}))
                        .await;
                });
            }
            "extension_ui_request" if frame["method"] == "cancel" => {
                self.dialogs.locked().get(frame["targetId"].as_str()?)?.cancel()
            }
            "extension_ui_request" => {
                let Some(question) = dialogs::question(&frame) else { return Some(frame) };
                let withdrawn = self.dialogs.locked().entry(id.clone()).or_default().clone();
                let driver = self.clone();
                self.context.spawn(async move {
                    let listener = driver.context.listener();
                    if let Some(response) =
                        withdrawn.run_until_cancelled(dialogs::respond(&frame, question, listener.as_deref())).await
                    {
                        driver.rpc.send(response).await;
                    }
                    driver.dialogs.locked().remove(&id);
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
            let (id, frame) = match line {
                Line::Whole(line) => {
                    match serde_json::from_str::<Value>(&mend_surrogates(&String::from_utf8_lossy(&line))) {
                        Ok(frame) => (frame["id"].clone(), frame),
                        Err(_) => (omp_acp_policy::framing::leading_id(&line), Value::Null),
                    }
                }
                Line::TooLong(start) => (omp_acp_policy::framing::leading_id(&start), Value::Null),
            };
            if frame["type"] == "response" {
                self.guard.resolve(frame);
                continue;
            }
            let driver = self.clone();
            self.context.spawn(async move {
                let answer = match serde_json::from_value::<guard::Request>(frame) {
                    Ok(request) => driver.answer(request).await,
                    Err(error) => Err(format!("omp-acp could not check this: {error}")),
                };
                let (key, value) = answer.map_or_else(|error| ("error", json!(error)), |data| ("data", data));
                driver.guard.send(json!({"id": id, "type": "response", key: value})).await;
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
        self.rpc.call(json!({"type": "get_session_stats"})).await.map(drop)
    }
}
