//! One OMP process: its start, its two channels, and our commands to it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::StreamExt;
use omp_acp_policy::confinement::{Confinement, Files};
use omp_acp_policy::framing::mend_surrogates;
use omp_acp_policy::{commands, limits, secrets};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::AsyncRead;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use super::credentials::Credentials;
use super::frames::{Decoder, Frame};
use super::layout::Layout;
use super::stream::Stream;
use super::{dialogs, guard, launch, messages};
use crate::lines::{self, Line};
use crate::platform::Readable;
use crate::runtime::calls::Calls;
use crate::runtime::handle::Ties;
use crate::runtime::process::{self, GuardSocket};
use crate::runtime::{Activity, Catalog, Disk, Driver, Event, Opening, Place, Prompt, RuntimeError, Signal, Spec};
use crate::util::{Locked, blocking};

pub struct OmpDriver {
    /// As it was started. `place` is where it is now.
    pub(super) spec: Arc<Spec>,
    pub(super) place: Mutex<Place>,
    pub(super) ties: Arc<Ties>,
    pub(super) confinement: Mutex<Option<Arc<Confinement>>>,
    /// What the sandbox lets it read.
    readable: Readable,
    pub(super) credential_commands: Vec<Vec<String>>,
    pub(super) stream: Mutex<Stream>,
    /// Set when the guard has reported in.
    pub(super) reported: SetOnce<()>,
    ready: SetOnce<()>,
    rpc: Calls,
    guard: Calls,
    catalog: Mutex<Arc<Catalog>>,
    /// Questions that OMP may still withdraw.
    dialogs: Mutex<HashMap<String, CancellationToken>>,
    _databases: Mutex<Vec<rusqlite::Connection>>,
}

pub async fn start(spec: Arc<Spec>, ties: Arc<Ties>) -> Result<Arc<OmpDriver>, RuntimeError> {
    let (confinement, credential_commands) = blocking({
        let (spec, host) = (spec.clone(), ties.host.clone());
        move || {
            let layout = Layout::new(&spec.environment, &host.launcher);
            let protected = layout.credential_paths().into_iter().chain([host.store.path().to_owned()]);
            let confinement = Confinement {
                cwd: spec.place.cwd.clone(),
                more_directories: spec.place.more.clone(),
                home: Disk.resolve(&layout.home),
                protected: protected.map(|path| Disk.resolve(&path)).collect(),
            };
            spec.confined
                .then(|| (Arc::new(confinement), Credentials::read(&layout, &spec.environment, None).commands))
                .unzip()
        }
    })
    .await;
    let credential_commands = credential_commands.unwrap_or_default();

    let socket = GuardSocket::new()?;
    let launch = launch::prepare(&spec, &ties.host, &credential_commands, socket.inode()?).await?;
    let explain = |words: &str| {
        (words.contains("No models available") || words.contains("Set an API key")).then_some(RuntimeError::NoModel)
    };
    let pipes = process::spawn(launch.program, socket, &ties, explain)?;
    let (from_guard, to_guard) = pipes.guard.into_split();
    let driver = Arc::new(OmpDriver {
        rpc: Calls::new(pipes.input, &ties),
        guard: Calls::new(to_guard, &ties),
        stream: Mutex::new(Stream::new(spec.place.cwd.clone(), spec.confined)),
        place: Mutex::new(spec.place.clone()),
        reported: SetOnce::new(),
        ready: SetOnce::new(),
        catalog: Mutex::default(),
        dialogs: Mutex::default(),
        _databases: Mutex::new(launch.databases),
        spec,
        ties: ties.clone(),
        confinement: Mutex::new(confinement),
        readable: launch.readable,
        credential_commands,
    });
    ties.spawn(driver.clone().read_frames(pipes.output));
    ties.spawn(driver.clone().read_guard(from_guard));
    tokio::select! {
        greeted = driver.greet() => greeted.map(|()| driver.clone()),
        cause = ties.exited() => Err(cause),
    }
}

impl OmpDriver {
    async fn greet(&self) -> Result<(), RuntimeError> {
        self.ready.wait().await;
        // A release without it shortens very long frames, and works otherwise.
        if let Err(died @ RuntimeError::Died(_)) =
            self.rpc.call(json!({"type": "negotiate_protocol", "protocolVersion": 2})).await
        {
            return Err(died);
        }
        tokio::time::timeout(limits::GUARD_REPORT, self.reported.wait()).await.map_err(|_| RuntimeError::Unguarded)?;
        if self.catalog().initial.model.is_none() {
            return Err(RuntimeError::NoModel);
        }
        if self.spec.confined { self.enter(&self.spec.place).await } else { Ok(()) }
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
                tracing::debug!(text = ?self.ties.host.vault.scrub(noise));
            }
            let frame = match frame {
                Some(Frame::Other(frame)) => self.intercept(frame).map(Frame::Other),
                delta => delta,
            };
            let signals = frame.map(|frame| self.stream.locked().translate(frame));
            signals.into_iter().flatten().for_each(|signal| self.ties.signal(signal));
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
            "message_end" => self.ties.host.vault.learn_signatures(secrets::signatures(&frame["message"])),
            "host_tool_call" => {
                let result = json!({"content": [{"type": "text", "text": "The editor has no such tool."}]});
                let driver = self.clone();
                self.ties.spawn(async move {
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
                self.ties.spawn(async move {
                    let listener = driver.ties.listener();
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
            self.ties.spawn(async move {
                let answer = match serde_json::from_value::<guard::Request>(frame) {
                    Ok(request) => driver.answer(request).await,
                    Err(error) => Err(format!("omp-acp could not check this: {error}")),
                };
                let (key, value) = answer.map_or_else(|error| ("error", json!(error)), |data| ("data", data));
                driver.guard.send(json!({"id": id, "type": "response", key: value})).await;
            });
        }
    }

    pub(super) fn change_catalog(&self, change: impl FnOnce(&mut Catalog)) {
        let mut changed = Catalog::clone(&self.catalog());
        change(&mut changed);
        let changed = Arc::new(changed);
        *self.catalog.locked() = changed.clone();
        self.ties.signal(Signal::CatalogChanged(changed));
    }

    /// Any response on stdout comes after the events that were written before it.
    pub(super) async fn catch_up(&self) -> Result<(), RuntimeError> {
        self.rpc.call(json!({"type": "get_session_stats"})).await.map(drop)
    }

    async fn ask_guard<T: DeserializeOwned>(&self, command: Value) -> Result<T, RuntimeError> {
        serde_json::from_value(self.guard.call(command).await?).map_err(|error| RuntimeError::Failed(error.to_string()))
    }
}

#[async_trait]
impl Driver for OmpDriver {
    fn catalog(&self) -> Arc<Catalog> {
        self.catalog.locked().clone()
    }

    fn can_enter(&self, place: &Place) -> bool {
        self.spec.confined && place.directories().all(|directory| self.readable.covers(directory))
    }

    async fn enter(&self, place: &Place) -> Result<(), RuntimeError> {
        if let Some(confinement) = self.confinement.locked().as_mut().map(Arc::make_mut) {
            (confinement.cwd, confinement.more_directories) = (place.cwd.clone(), place.more.clone());
        }
        *self.place.locked() = place.clone();
        *self.stream.locked() = Stream::new(place.cwd.clone(), true);
        // As a URL, no character of the path means anything to OMP.
        let address = url::Url::from_file_path(&place.cwd).map_or_else(|()| String::new(), String::from);
        self.rpc.call(json!({"type": "prompt", "message": format!("/move {address}")})).await?;
        match self.guard.call(json!({"type": "activity"})).await?["cwd"].as_str() {
            Some(cwd) if place.cwd == Path::new(cwd) => Ok(()),
            _ => Err(RuntimeError::Start(format!("OMP could not enter {}", place.cwd.display()))),
        }
    }

    async fn open(&self, opening: &Opening) -> Result<PathBuf, RuntimeError> {
        #[derive(Deserialize)]
        struct Opened {
            file: PathBuf,
            problems: Vec<String>,
        }
        let mut command = serde_json::to_value(opening).map_err(|error| RuntimeError::Failed(error.to_string()))?;
        command["type"] = json!("open");
        command["moreDirectories"] =
            self.place.locked().more.iter().map(|directory| directory.to_string_lossy()).collect();
        let opened: Opened = self.ask_guard(command).await?;
        opened.problems.iter().for_each(|problem| self.ties.signal(Signal::Show(Event::aside(problem))));
        Ok(opened.file)
    }

    async fn prompt(&self, prompt: &Prompt) -> Result<(), RuntimeError> {
        let command = messages::prompt(prompt);
        let text = command["message"].as_str().unwrap_or_default();
        let catalog = self.catalog();
        let known: Vec<&str> = catalog
            .commands
            .iter()
            .flat_map(|known| known.aliases.iter().chain([&known.name]))
            .map(String::as_str)
            .collect();
        if self.spec.confined
            && let Err(refusal) = commands::admit(text, known)
        {
            self.ties.signal(Signal::Refused(refusal, format!("/{}", commands::name(text).unwrap_or_default())));
            self.ties.signal(Signal::Ended);
            return Ok(());
        }
        match self.rpc.call(command).await {
            Ok(accepted) if accepted["agentInvoked"] == false => self.ties.signal(Signal::Ended),
            Ok(_) => {}
            Err(RuntimeError::Failed(reason)) => return Err(messages::failure(&reason, None)),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn abort(&self) -> Result<(), RuntimeError> {
        self.rpc.call(json!({"type": "abort"})).await.map(drop)
    }

    async fn activity(&self) -> Result<Activity, RuntimeError> {
        let activity = self.ask_guard(json!({"type": "activity"})).await?;
        self.catch_up().await?;
        Ok(activity)
    }

    async fn rename(&self, title: &str) -> Result<(), RuntimeError> {
        self.rpc.call(json!({"type": "set_session_name", "name": title})).await.map(drop)
    }

    async fn fork(&self, file: &Path) -> Result<String, RuntimeError> {
        self.ask_guard(json!({"type": "fork", "file": file.to_string_lossy()})).await
    }
}
