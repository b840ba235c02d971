//! One pi process: its start, and our commands to it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_client_protocol::v1::schema as wire;
use async_trait::async_trait;
use omp_acp_policy::commands::Harmless;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::profile::Loads;
use serde::Deserialize;
use serde_json::json;

use super::replies::ask;
use super::{Pi, TOOLS, commands, launch, mcp};
use crate::agents::pi_rpc::history::journal;
use crate::agents::pi_rpc::{Link, messages};
use crate::agents::resources;
use crate::contract::{
    Activity, Catalog, Driver, Event, Model, Opening, Prompt, RuntimeContext, RuntimeError, Signal, SlashCommand, Usage,
};
use crate::disk::{Disk, blocking};
use crate::process::{self, GuardSocket};

const FORMAT: u32 = 3;

pub struct PiDriver {
    pi: Pi,
    link: Arc<Link>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Settings {
    quiet_startup: bool,
}

pub async fn start(pi: Pi, context: Arc<RuntimeContext>) -> Result<PiDriver, RuntimeError> {
    let socket = GuardSocket::new()?;
    let program = launch::prepare(&pi, &context, socket.inode()?).await?;
    let pipes = process::spawn(program, socket, &context, |words| {
        words.contains("No models").then_some(RuntimeError::NoModel)
    })?;
    let link = Link::new(context.clone(), pipes, &TOOLS);
    let initial = ask(&link, "get_state").await?.take_choice();
    link.await_proof(&pi.dialect.subject).await?;
    let models: Vec<Model> = ask(&link, "get_available_models")
        .await?
        .models
        .into_iter()
        .map(Model::from)
        .collect();
    models.first().ok_or(RuntimeError::NoModel)?;
    let listed = ask(&link, "get_commands").await?.commands;
    let extensions = listed
        .iter()
        .filter(|command| command.source == "extension")
        .map(|command| format!("/{}", command.name))
        .collect();
    let own = messages::slash_commands(listed, TOOLS.commands);
    let (greeter, named) = (pi.clone(), own.clone());
    let greeting = blocking(move |disk| greeting(&greeter, &context, &named, extensions, disk)).await;
    link.change_catalog(|catalog| {
        *catalog = Catalog {
            models,
            initial,
            commands: [commands::list(), own].concat(),
            greeting,
        }
    });
    Ok(PiDriver { pi, link })
}

fn greeting(
    pi: &Pi,
    context: &RuntimeContext,
    commands: &[SlashCommand],
    extensions: Vec<String>,
    disk: Disk,
) -> Option<String> {
    let spec = context.spec();
    let (agent, sessions) = pi.directories(&spec.environment);
    let project = (spec.profile.loads == Loads::Project).then(|| spec.place.cwd.join(pi.dialect.folder));
    let mut folders = project.into_iter().chain([agent, sessions.with_file_name("")]);
    let settings =
        folders.find_map(|folder| serde_json::from_str::<Settings>(&disk.text(&folder.join("settings.json"))?).ok());
    let title = format!("{} {}", pi.dialect.name, context.release.get()?);
    let instructions: Vec<PathBuf> = resources::context_files(&spec.place.cwd, disk).collect();
    settings
        .is_none_or(|settings| !settings.quiet_startup)
        .then(|| resources::greeting(&title, &instructions, commands, &extensions))
}

impl PiDriver {
    async fn offer_servers(&self, servers: Vec<wire::McpServer>) {
        let cwd = self.link.context.spec().place.cwd.clone();
        let problem = match self.pi.dialect.has_mcp {
            _ if servers.is_empty() => return,
            true if self.link.context.spec().profile.loads != Loads::Project => {
                Some("gsd reads them from the project, so run `omp-acp trust`".to_owned())
            }
            true => blocking(move |disk| mcp::merge(&cwd, &servers, disk))
                .await
                .err()
                .map(|error| error.to_string()),
            false => Some("pi has no MCP".to_owned()),
        };
        if let Some(problem) = problem {
            self.link.context.signal(Signal::Show(Event::warning(&format!(
                "The editor's MCP servers are not available: {problem}"
            ))));
        }
    }
}

#[async_trait]
impl Driver for PiDriver {
    fn catalog(&self) -> Arc<Catalog> {
        self.link.catalog()
    }

    async fn open(&self, opening: &Opening) -> Result<PathBuf, RuntimeError> {
        let (rpc, spec, id) = (&self.link.rpc, self.link.context.spec().clone(), opening.thread.clone());
        let file = opening
            .file
            .clone()
            .unwrap_or_else(|| self.pi.file_for(&id, &spec.place.cwd, &spec.environment));
        if opening.file.is_none() {
            let file = file.clone();
            blocking(move |disk| journal::create(&file, FORMAT, &id, &spec.place.cwd, disk)).await?;
        }
        if !opening.is_current {
            self.offer_servers(opening.mcp_servers.clone()).await;
            rpc.run(json!({"type": "switch_session", "sessionPath": file.to_string_lossy()}))
                .await?;
            if ask(&self.link, "get_state").await?.session_id != opening.thread {
                return Err(RuntimeError::Failed(format!(
                    "{} could not open {}",
                    self.pi.dialect.name,
                    file.display()
                )));
            }
        }
        if let Some((provider, id)) = opening.choice.model.as_ref().and_then(|model| model.split_once('/')) {
            rpc.run(json!({"type": "set_model", "provider": provider, "modelId": id}))
                .await?;
        }
        if let Some(level) = &opening.choice.thinking {
            rpc.run(json!({"type": "set_thinking_level", "level": level})).await?;
        }
        if let Some(title) = &opening.title {
            self.rename(title).await?;
        }
        Ok(file)
    }

    async fn prompt(&self, prompt: &Prompt) -> Result<(), RuntimeError> {
        let (link, command) = (&self.link, messages::prompt(prompt));
        if !link.context.admit_command(&self.catalog(), &command.message) {
            return Ok(());
        }
        let (name, argument) = resources::split_command(&command.message).unwrap_or_default();
        if let Some(output) = commands::run(link, name, argument).await? {
            link.context.say(&output);
            return Ok(());
        }
        let is_extensions = self
            .catalog()
            .commands
            .iter()
            .any(|known| known.name == name && known.harmless == Harmless::Never);
        link.prompt(command).await?;
        // Nothing says that an extension has dealt with the prompt, except that no run has begun.
        if (self.pi.dialect.answers_late || is_extensions) && !self.activity().await?.busy {
            link.context.signal(Signal::Ended);
        }
        Ok(())
    }

    async fn steer(&self, prompt: &Prompt) -> Result<bool, RuntimeError> {
        if !ask(&self.link, "get_state").await?.is_streaming {
            return Ok(false);
        }
        self.link.steer(prompt).await?;
        Ok(true)
    }

    async fn abort(&self) -> Result<(), RuntimeError> {
        self.link.rpc.run(json!({"type": "abort"})).await
    }

    async fn activity(&self) -> Result<Activity, RuntimeError> {
        let (stats, mut state) = (
            ask(&self.link, "get_session_stats").await?,
            ask(&self.link, "get_state").await?,
        );
        let busy = state.is_streaming || state.is_compacting || self.link.is_retrying();
        let usage = stats.context_usage.map(|context| Usage {
            used: context.tokens,
            size: context.context_window,
            dollars: stats.cost,
        });
        Ok(Activity {
            busy,
            choice: state.take_choice(),
            title: state.session_name,
            usage,
            ..Activity::default()
        })
    }

    async fn rename(&self, title: &str) -> Result<bool, RuntimeError> {
        self.link
            .rpc
            .run(json!({"type": "set_session_name", "name": title}))
            .await
            .map(|()| true)
    }

    async fn fork(&self, file: &Path) -> Result<String, RuntimeError> {
        let (id, spec, source) = (
            uuid::Uuid::now_v7().to_string(),
            self.link.context.spec().clone(),
            file.to_owned(),
        );
        let copy = self.pi.file_for(&id, &spec.place.cwd, &spec.environment);
        Ok(blocking(move |disk| journal::copy(&source, &copy, &id, &spec.place.cwd, disk).map(|()| id)).await?)
    }
}
