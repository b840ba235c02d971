//! One pi process: its start, and our commands to it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use agent_client_protocol::v1::schema as wire;
use async_trait::async_trait;
use omp_acp_base::disk::{Disk, blocking};
use omp_acp_policy::commands::Harmless;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::profile::Profile;
use serde::Deserialize;
use serde_json::json;

use super::replies::ask;
use super::{Pi, PiDirectories, TOOLS, commands, launch, mcp};
use crate::contract::{
    Activity, Catalog, Driver, Model, Opening, Prompt, RuntimeContext, RuntimeError, Signal, SlashCommand,
    SteeringQueue, Usage,
};
use crate::pi_rpc::history::journal;
use crate::pi_rpc::{RpcRuntime, messages};
use crate::process::{self, GuardSocket};
use crate::resources;
use crate::startup::Spec;

/// The version of pi's session files that we write.
const FORMAT: u32 = 3;

pub struct PiDriver {
    pi: Pi,
    runtime: Arc<RpcRuntime>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PiSettings {
    quiet_startup: bool,
}

pub async fn start(pi: Pi, context: Arc<RuntimeContext>) -> Result<PiDriver, RuntimeError> {
    let socket = GuardSocket::new()?;
    let program = launch::prepare(&pi, &context, socket.inode()?).await?;
    let explain_exit = |stderr: &str| stderr.contains("No models").then_some(RuntimeError::NoModel);
    let pipes = process::spawn(program, socket, &context, explain_exit)?;
    let runtime = RpcRuntime::new(context.clone(), pipes, &TOOLS);
    let initial = ask(&runtime, "get_state").await?.take_choice();
    runtime.await_trial(&pi.dialect.trial).await?;

    let available = ask(&runtime, "get_available_models").await?.models;
    if available.is_empty() {
        return Err(RuntimeError::NoModel);
    }
    let models = available.into_iter().map(Model::from).collect();

    let listed = ask(&runtime, "get_commands").await?.commands;
    let extensions: Vec<String> = listed
        .iter()
        .filter(|command| command.source == "extension")
        .map(|command| format!("/{}", command.name))
        .collect();
    let own = messages::slash_commands(listed, TOOLS.commands);
    let commands = [commands::list(), own.clone()].concat();
    let greeter = pi.clone();
    let greeting = blocking(move |disk| greeting(&greeter, &context, &own, &extensions, disk)).await;
    runtime.context.change_catalog(|catalog| {
        *catalog = Catalog {
            presets: crate::contract::Presets::default(),
            models,
            initial,
            commands,
            greeting,
        }
    });
    Ok(PiDriver { pi, runtime })
}

fn greeting(
    pi: &Pi,
    context: &RuntimeContext,
    commands: &[SlashCommand],
    extensions: &[String],
    disk: Disk,
) -> Option<String> {
    let spec = context.spec();
    if starts_quietly(pi, spec, disk) {
        return None;
    }
    let title = format!("{} {}", pi.dialect.name, context.release.get()?);
    let instructions: Vec<PathBuf> = resources::context_files(&spec.place.cwd, disk).collect();
    Some(resources::greeting(&title, &instructions, commands, extensions))
}

/// The first `settings.json` that has `quietStartup` decides.
fn starts_quietly(pi: &Pi, spec: &Spec, disk: Disk) -> bool {
    let PiDirectories { agent, sessions } = pi.directories(&spec.environment);
    let mut folders = vec![agent, sessions.with_file_name("")];
    if spec.profile == Profile::Trusted {
        folders.insert(0, spec.place.cwd.join(pi.dialect.folder));
    }
    for folder in folders {
        if let Some(text) = disk.text(&folder.join("settings.json"))
            && let Ok(settings) = serde_json::from_str::<PiSettings>(&text)
        {
            return settings.quiet_startup;
        }
    }
    false
}

impl PiDriver {
    /// An `Err` tells the user why the agent will not have the servers.
    async fn offer_servers(&self, servers: Vec<wire::McpServer>) -> Result<(), String> {
        let spec = self.runtime.context.spec();
        if servers.is_empty() {
            return Ok(());
        }
        if !self.pi.dialect.has_mcp {
            return Err("pi has no MCP".to_owned());
        }
        if !self.runtime.judge.trusts_project() {
            return Err("gsd reads them from the project, so run `omp-acp trust`".to_owned());
        }
        let cwd = spec.place.cwd.clone();
        let merged = blocking(move |disk| mcp::merge(&cwd, &servers, disk)).await;
        merged.map_err(|error| error.to_string())
    }

    async fn create_file(&self, thread: String) -> Result<PathBuf, RuntimeError> {
        let spec = self.runtime.context.spec().clone();
        let file = self.pi.file_for(&thread, &spec.place.cwd, &spec.environment);
        let created = file.clone();
        blocking(move |disk| journal::create(&created, FORMAT, &thread, &spec.place.cwd, disk)).await?;
        Ok(file)
    }

    /// Whether a cancelled turn has left steering in pi's queue, which pi would send with the next prompt.
    async fn has_stale_steering(&self) -> Result<bool, RuntimeError> {
        let state = ask(&self.runtime, "get_state").await?;
        Ok(state.pending_message_count > 0 && !state.is_streaming)
    }

    async fn switch_to(&self, file: &Path, opening: &Opening) -> Result<(), RuntimeError> {
        if let Err(problem) = self.offer_servers(opening.mcp_servers.clone()).await {
            let warning = format!("The editor's MCP servers are not available: {problem}");
            self.runtime.context.warn(&warning);
        }
        let command = json!({"type": "switch_session", "sessionPath": file.to_string_lossy()});
        self.runtime.rpc.run(command).await?;
        if ask(&self.runtime, "get_state").await?.session_id != opening.thread {
            let reason = format!("{} could not open {}", self.pi.dialect.name, file.display());
            return Err(RuntimeError::Failed(reason));
        }
        Ok(())
    }
}

#[async_trait]
impl Driver for PiDriver {
    fn catalog(&self) -> Arc<Catalog> {
        self.runtime.context.catalog()
    }

    async fn open(&self, opening: &Opening) -> Result<PathBuf, RuntimeError> {
        let file = match &opening.file {
            Some(file) => file.clone(),
            None => self.create_file(opening.thread.clone()).await?,
        };
        if !opening.is_current || self.has_stale_steering().await? {
            self.switch_to(&file, opening).await?;
        }
        if let Some((provider, id)) = opening.choice.model.as_ref().and_then(|model| model.split_once('/')) {
            self.runtime.set_model(provider, id).await?;
        }
        self.runtime.set_level_and_title(opening).await?;
        Ok(file)
    }

    async fn prompt(&self, prompt: &Prompt) -> Result<(), RuntimeError> {
        let runtime = &self.runtime;
        let command = messages::prompt(prompt);
        if !runtime.context.admit_command(&command.message) {
            return Ok(());
        }
        let (name, argument) = resources::split_command(&command.message).unwrap_or_default();
        if let Some(output) = commands::run(runtime, name, argument).await? {
            runtime.context.say(&output);
            return Ok(());
        }
        let is_extension_command = self
            .catalog()
            .commands
            .iter()
            .any(|known| known.name == name && known.harmless == Harmless::Never);
        runtime.prompt(command).await?;
        // Nothing says that an extension has dealt with the prompt, except that no run has begun.
        if (self.pi.dialect.answers_late || is_extension_command) && !self.activity().await?.busy {
            runtime.context.signal(Signal::Ended);
        }
        Ok(())
    }

    async fn steer(&self, prompt: &Prompt, queue: SteeringQueue) -> Result<bool, RuntimeError> {
        if !ask(&self.runtime, "get_state").await?.is_streaming {
            return Ok(false);
        }
        self.runtime.steer(messages::prompt(prompt), queue).await?;
        Ok(true)
    }

    async fn abort(&self) -> Result<(), RuntimeError> {
        // A release without this command keeps the steering in its queue, until `open` reads the thread again.
        let _ = self.runtime.rpc.run(json!({"type": "clear_queue"})).await;
        self.runtime.rpc.run(json!({"type": "abort"})).await
    }

    async fn activity(&self) -> Result<Activity, RuntimeError> {
        self.runtime.calls.background.follow(&[], Instant::now()).await;
        let totals = ask(&self.runtime, "get_session_stats").await?;
        let mut state = ask(&self.runtime, "get_state").await?;
        let busy = state.is_streaming || state.is_compacting || self.runtime.is_retrying();
        let usage = totals.context_usage.map(|context| Usage {
            used: context.tokens,
            size: context.context_window,
            dollars: totals.cost,
        });
        Ok(Activity {
            busy,
            choice: state.take_choice(),
            title: state.session_name,
            usage,
            ..Activity::default()
        })
    }

    async fn rest(&self) {
        self.runtime.calls.background.end_turn().await;
    }

    async fn rename(&self, title: &str) -> Result<bool, RuntimeError> {
        self.runtime.rename(title).await?;
        Ok(true)
    }

    async fn fork(&self, file: &Path) -> Result<String, RuntimeError> {
        let id = uuid::Uuid::now_v7().to_string();
        let spec = self.runtime.context.spec().clone();
        let source = file.to_owned();
        let copy = self.pi.file_for(&id, &spec.place.cwd, &spec.environment);
        blocking(move |disk| {
            journal::copy(&source, &copy, &id, &spec.place.cwd, disk)?;
            Ok(id)
        })
        .await
    }
}
