//! One OMP process: its start, and our commands to it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use omp_acp_policy::trust::Loads;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::grammar::TOOLS;
use super::{Omp, SUBJECT, launch};
use crate::agent::{
    Activity, Catalog, Driver, Event, Opening, Place, Prompt, RuntimeContext, RuntimeError, Signal, Startup,
};
use crate::agents::pi_rpc::{Link, messages};
use crate::platform::Readable;
use crate::process::{self, GuardSocket};

pub struct OmpDriver {
    link: Arc<Link>,
    /// What the sandbox lets it read.
    readable: Option<Readable>,
    _databases: Mutex<Vec<rusqlite::Connection>>,
}

pub async fn start(omp: &Omp, context: Arc<RuntimeContext>) -> Result<OmpDriver, RuntimeError> {
    let socket = GuardSocket::new()?;
    let launch = launch::prepare(omp, &context, socket.inode()?).await?;
    let agent = context.startup.files.agent.clone();
    let explain = move |words: &str| explain(words, &agent);
    let pipes = process::spawn(launch.program, socket, &context, explain)?;
    let link = Link::new(context.clone(), pipes, &TOOLS);
    tokio::select! {
        _ = link.ready.wait() => {}
        cause = context.exited() => return Err(cause),
    }
    // A release without it shortens very long frames, and works otherwise.
    let _ = link.rpc.run(json!({"type": "negotiate_protocol", "protocolVersion": 2})).await;
    if !context.spec().is_confined() {
        let _ = link.rpc.run(json!({"type": "set_subagent_subscription", "level": "progress"})).await;
    }
    link.await_proof(&SUBJECT).await?;
    link.catalog().initial.model.as_ref().ok_or(RuntimeError::NoModel)?;
    let driver = OmpDriver { link, readable: launch.readable, _databases: Mutex::new(launch.databases) };
    if context.spec().loads != Loads::Project {
        driver.enter(&context.startup).await?;
    }
    Ok(driver)
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "open", rename_all = "camelCase")]
struct Open<'a> {
    #[serde(flatten)]
    opening: &'a Opening,
    more_directories: &'a [PathBuf],
}

#[derive(Deserialize)]
struct Opened {
    file: PathBuf,
    problems: Vec<String>,
}

#[async_trait]
impl Driver for OmpDriver {
    fn catalog(&self) -> Arc<Catalog> {
        self.link.catalog()
    }

    async fn await_discovery(&self) {
        let _ = self.link.guard.run(json!({"type": "discovered"})).await;
    }

    fn can_enter(&self, place: &Place) -> bool {
        let covers =
            |readable: &Readable| place.directories().all(|directory| readable.covers(directory, &place.inodes));
        self.readable.as_ref().is_none_or(covers)
    }

    async fn enter(&self, startup: &Arc<Startup>) -> Result<(), RuntimeError> {
        let cwd = &startup.spec.place.cwd;
        self.link.move_to(startup);
        // As a URL, no character of the path means anything to OMP.
        let address = url::Url::from_file_path(cwd).map_or_else(|()| String::new(), String::from);
        self.link.rpc.run(json!({"type": "prompt", "message": format!("/move {address}")})).await?;
        let now: Activity = self.link.guard.call(json!({"type": "activity"})).await?;
        (now.cwd.as_ref() == Some(cwd))
            .then_some(())
            .ok_or_else(|| RuntimeError::Start(format!("OMP could not enter {}", cwd.display())))
    }

    async fn language_servers(&self) -> Vec<String> {
        self.link.guard.call(json!({"type": "languageServers"})).await.unwrap_or_default()
    }

    async fn open(&self, opening: &Opening) -> Result<PathBuf, RuntimeError> {
        self.link.set_plans(opening.plans);
        let opened: Opened =
            self.link.guard.call(Open { opening, more_directories: &self.link.startup().spec.place.more }).await?;
        opened.problems.iter().for_each(|problem| self.link.context.signal(Signal::Show(Event::warning(problem))));
        Ok(opened.file)
    }

    async fn prompt(&self, prompt: &Prompt) -> Result<(), RuntimeError> {
        let command = messages::prompt(prompt);
        if self.link.context.admit_command(&self.catalog(), &command.message) {
            self.link.prompt(command).await
        } else {
            Ok(())
        }
    }

    async fn steer(&self, prompt: &Prompt) -> Result<bool, RuntimeError> {
        let messages::PromptCommand { message, images, .. } = messages::prompt(prompt);
        self.link.guard.call(json!({"type": "steer", "message": message, "images": images})).await
    }

    async fn stop_job(&self, id: &str) -> Result<(), RuntimeError> {
        self.link.guard.run(json!({"type": "stopJob", "job": id})).await
    }

    async fn abort(&self) -> Result<(), RuntimeError> {
        self.link.rpc.run(json!({"type": "abort"})).await
    }

    async fn activity(&self) -> Result<Activity, RuntimeError> {
        let activity = self.link.guard.call(json!({"type": "activity"})).await?;
        self.link.catch_up().await.map(|()| activity)
    }

    async fn rename(&self, title: &str) -> Result<bool, RuntimeError> {
        self.link.rpc.run(json!({"type": "set_session_name", "name": title})).await.map(|()| true)
    }

    async fn fork(&self, file: &Path) -> Result<String, RuntimeError> {
        self.link.guard.call(json!({"type": "fork", "file": file.to_string_lossy()})).await
    }
}

/// What OMP's last words mean.
fn explain(words: &str, agent: &Path) -> Option<RuntimeError> {
    if let Some((id, rest)) =
        words.split_once("Failed to load config file ").and_then(|(_, rest)| rest.split_once(", "))
    {
        let lines = rest.lines().enumerate().take_while(|(index, line)| *index == 0 || line.starts_with("  - "));
        let fault = lines.map(|(_, line)| line.trim()).collect::<Vec<_>>().join(" ");
        return Some(RuntimeError::Configuration { file: agent.join(format!("{id}.yml")), fault });
    }
    (words.contains("No models available") || words.contains("Set an API key")).then_some(RuntimeError::NoModel)
}
