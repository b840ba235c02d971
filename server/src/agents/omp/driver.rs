//! One OMP process: its start, and our commands to it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Omp, SUBJECT, TOOLS, launch};
use crate::agent::{
    Activity, Agent, Catalog, Driver, Event, Opening, Place, Prompt, RuntimeContext, RuntimeError, Signal, Spec,
};
use crate::agents::pi_rpc::{Link, Started, messages};
use crate::platform::Readable;
use crate::process::{self, GuardSocket};

pub struct OmpDriver {
    link: Arc<Link>,
    /// What the sandbox lets it read.
    readable: Readable,
    _databases: Mutex<Vec<rusqlite::Connection>>,
}

pub async fn start(omp: &Omp, spec: Arc<Spec>, context: Arc<RuntimeContext>) -> Result<OmpDriver, RuntimeError> {
    let (confinement, credential_commands) = omp.user_files(&spec.environment).gate(&spec, &context.host).await;
    let socket = GuardSocket::new()?;
    let launch = launch::prepare(&spec, omp, &credential_commands, socket.inode()?).await?;
    let explain = |words: &str| {
        (words.contains("No models available") || words.contains("Set an API key")).then_some(RuntimeError::NoModel)
    };
    let pipes = process::spawn(launch.program, socket, &context, explain)?;
    let link = Link::new(spec, context, Started { pipes, tools: &TOOLS, confinement, credential_commands });
    let driver = OmpDriver { link, readable: launch.readable, _databases: Mutex::new(launch.databases) };
    driver.greet(&omp.executable(&driver.link.spec.environment)?).await.map(|()| driver)
}

impl OmpDriver {
    async fn greet(&self, launcher: &Path) -> Result<(), RuntimeError> {
        let link = &self.link;
        tokio::select! {
            _ = link.ready.wait() => {}
            cause = link.context.exited() => return Err(cause),
        }
        // A release without it shortens very long frames, and works otherwise.
        let _ = link.rpc.call(json!({"type": "negotiate_protocol", "protocolVersion": 2})).await;
        link.await_proof(&SUBJECT, launcher).await?;
        if link.catalog().initial.model.is_none() {
            return Err(RuntimeError::NoModel);
        }
        if link.spec.confined { self.enter(&link.spec.place).await } else { Ok(()) }
    }

    async fn ask_guard<T: DeserializeOwned>(&self, command: Value) -> Result<T, RuntimeError> {
        serde_json::from_value(self.link.guard.call(command).await?)
            .map_err(|error| RuntimeError::Failed(error.to_string()))
    }
}

#[async_trait]
impl Driver for OmpDriver {
    fn catalog(&self) -> Arc<Catalog> {
        self.link.catalog()
    }

    fn can_enter(&self, place: &Place) -> bool {
        self.link.spec.confined && place.directories().all(|directory| self.readable.covers(directory))
    }

    async fn enter(&self, place: &Place) -> Result<(), RuntimeError> {
        self.link.move_to(place);
        // As a URL, no character of the path means anything to OMP.
        let address = url::Url::from_file_path(&place.cwd).map_or_else(|()| String::new(), String::from);
        self.link.rpc.call(json!({"type": "prompt", "message": format!("/move {address}")})).await?;
        match self.link.guard.call(json!({"type": "activity"})).await?["cwd"].as_str() {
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
            self.link.place().more.iter().map(|directory| directory.to_string_lossy()).collect();
        let opened: Opened = self.ask_guard(command).await?;
        opened.problems.iter().for_each(|problem| self.link.context.signal(Signal::Show(Event::aside(problem))));
        Ok(opened.file)
    }

    async fn prompt(&self, prompt: &Prompt) -> Result<(), RuntimeError> {
        let command = messages::prompt(prompt);
        let text = command["message"].as_str().unwrap_or_default();
        if self.link.context.admit_command(&self.link.spec, &self.catalog(), text)
            && self.link.prompt(command).await?["agentInvoked"] == false
        {
            self.link.context.signal(Signal::Ended);
        }
        Ok(())
    }

    async fn abort(&self) -> Result<(), RuntimeError> {
        self.link.rpc.call(json!({"type": "abort"})).await.map(drop)
    }

    async fn activity(&self) -> Result<Activity, RuntimeError> {
        let activity = self.ask_guard(json!({"type": "activity"})).await?;
        self.link.catch_up().await?;
        Ok(activity)
    }

    async fn rename(&self, title: &str) -> Result<bool, RuntimeError> {
        self.link.rpc.call(json!({"type": "set_session_name", "name": title})).await.map(|_| true)
    }

    async fn fork(&self, file: &Path) -> Result<String, RuntimeError> {
        self.ask_guard(json!({"type": "fork", "file": file.to_string_lossy()})).await
    }
}
