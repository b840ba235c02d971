//! One pi process: its start, and our commands to it.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use async_trait::async_trait;
use omp_acp_policy::commands::Harmless;
use omp_acp_policy::confinement::Files;
use serde_json::{Value, json};

use super::{Pi, TOOLS, commands, launch, mcp};
use crate::agent::{
    Activity, Agent, Catalog, Choice, Driver, Event, Model, Opening, Prompt, RuntimeContext, RuntimeError, Signal,
    SlashCommand, Spec, Usage,
};
use crate::agents::pi_rpc::history::journal;
use crate::agents::pi_rpc::messages::blocks;
use crate::agents::pi_rpc::{Link, Started, messages};
use crate::agents::resources;
use crate::process::{self, GuardSocket};
use crate::store::Disk;
use crate::util::Locked;

const FORMAT: u32 = 3;

pub struct PiDriver {
    pi: Pi,
    link: Arc<Link>,
    /// The thread's file as this runtime left it. If it differs, someone else has had a turn.
    held: Mutex<Option<(PathBuf, u64, SystemTime)>>,
}

pub async fn start(pi: Pi, spec: Arc<Spec>, context: Arc<RuntimeContext>) -> Result<PiDriver, RuntimeError> {
    let (confinement, credential_commands) = pi.user_files(&spec.environment).gate(&spec, &context.host).await;
    let socket = GuardSocket::new()?;
    let program = launch::prepare(&pi, &spec, confinement.as_ref(), &credential_commands, socket.inode()?).await?;
    let pipes = process::spawn(program, socket, &context, |words| {
        words.contains("No models").then_some(RuntimeError::NoModel)
    })?;
    let link = Link::new(spec, context, Started { pipes, tools: &TOOLS, confinement, credential_commands: Vec::new() });
    let driver = PiDriver { pi, link, held: Mutex::default() };

    let initial = choice(&driver.call("get_state").await?);
    driver.link.await_proof(&driver.pi.dialect.subject, &driver.pi.executable(&driver.link.spec.environment)?).await?;
    let models: Vec<Model> = blocks(&driver.call("get_available_models").await?["models"]).filter_map(model).collect();
    if models.is_empty() {
        return Err(RuntimeError::NoModel);
    }
    let listed = driver.call("get_commands").await?["commands"].take();
    let own = messages::slash_commands(&listed);
    let greeting = driver.greeting(&own, &listed).await;
    driver.link.change_catalog(|catalog| {
        *catalog = Catalog { models, initial, commands: [commands::list(), own].concat(), greeting }
    });
    Ok(driver)
}

fn model(model: &Value) -> Option<Model> {
    let is_offered = |level: &&str| match model["thinkingLevelMap"].get(level) {
        _ if model["reasoning"] != true => *level == "off",
        Some(mapped) => !mapped.is_null(),
        None => !["xhigh", "max"].contains(level),
    };
    let levels = ["off", "minimal", "low", "medium", "high", "xhigh", "max"]
        .into_iter()
        .filter(is_offered)
        .map(str::to_owned)
        .collect();
    let id = format!("{}/{}", model["provider"].as_str()?, model["id"].as_str()?);
    Some(Model { name: model["name"].as_str().unwrap_or(&id).to_owned(), id, levels })
}

fn choice(state: &Value) -> Choice {
    Choice {
        model: model(&state["model"]).map(|model| model.id),
        thinking: state["thinkingLevel"].as_str().map(str::to_owned),
    }
}

impl PiDriver {
    async fn call(&self, command: &str) -> Result<Value, RuntimeError> {
        self.link.rpc.call(json!({"type": command})).await
    }

    async fn greeting(&self, commands: &[SlashCommand], listed: &Value) -> Option<String> {
        let spec = &self.link.spec;
        let (agent, sessions) = self.pi.directories(&spec.environment);
        let project = (!spec.confined).then(|| spec.place.cwd.join(self.pi.dialect.folder));
        let folders = project.into_iter().chain([agent, sessions.with_file_name("")]);
        let quiet = |folder: PathBuf| {
            serde_json::from_str::<Value>(&Disk.text(&folder.join("settings.json"))?).ok()?["quietStartup"].as_bool()
        };
        if folders.into_iter().find_map(quiet) == Some(true) {
            return None;
        }
        let title = format!("{} {}", self.pi.dialect.name, self.link.context.release.get()?);
        let extensions = blocks(listed).filter(|command| command["source"] == "extension");
        let extensions: Vec<String> =
            extensions.filter_map(|command| Some(format!("/{}", command["name"].as_str()?))).collect();
        Some(resources::greeting(
            title.trim(),
            &resources::context_files(&spec.place.cwd).collect::<Vec<_>>(),
            commands,
            &extensions,
        ))
    }

    fn offer_servers(&self, servers: &[Value]) {
        let problem = match self.pi.dialect.has_mcp {
            _ if servers.is_empty() => None,
            true => mcp::merge(&self.link.spec.place.cwd, servers).err().map(|error| error.to_string()),
            false => Some("pi has no MCP".to_owned()),
        };
        if let Some(problem) = problem {
            self.link
                .context
                .signal(Signal::Show(Event::aside(&format!("The editor's MCP servers are not available: {problem}"))));
        }
    }
}

#[async_trait]
impl Driver for PiDriver {
    fn catalog(&self) -> Arc<Catalog> {
        self.link.catalog()
    }

    async fn open(&self, opening: &Opening) -> Result<PathBuf, RuntimeError> {
        let (rpc, spec) = (&self.link.rpc, &self.link.spec);
        let file = opening
            .file
            .clone()
            .unwrap_or_else(|| self.pi.file_for(&opening.thread, &spec.place.cwd, &spec.environment));
        if opening.file.is_none() {
            journal::create(&file, FORMAT, &opening.thread, &spec.place.cwd)?;
        }
        if *self.held.locked() != journal::fingerprint(&file) {
            self.offer_servers(&opening.mcp_servers);
            rpc.call(json!({"type": "switch_session", "sessionPath": file.to_string_lossy()})).await?;
            if self.call("get_state").await?["sessionId"] != opening.thread {
                return Err(RuntimeError::Failed(format!(
                    "{} could not open {}",
                    self.pi.dialect.name,
                    file.display()
                )));
            }
        }
        if let Some((provider, id)) = opening.choice.model.as_ref().and_then(|model| model.split_once('/')) {
            rpc.call(json!({"type": "set_model", "provider": provider, "modelId": id})).await?;
        }
        if let Some(level) = &opening.choice.thinking {
            rpc.call(json!({"type": "set_thinking_level", "level": level})).await?;
        }
        if let Some(title) = &opening.title {
            self.rename(title).await?;
        }
        Ok(file)
    }

    async fn prompt(&self, prompt: &Prompt) -> Result<(), RuntimeError> {
        let (link, command) = (&self.link, messages::prompt(prompt));
        let text = command["message"].as_str().unwrap_or_default().to_owned();
        if !link.context.admit_command(&link.spec, &self.catalog(), &text) {
            return Ok(());
        }
        let (name, argument) = resources::split_command(&text).unwrap_or_default();
        if let Some(output) = commands::run(link, name, argument).await? {
            link.context.say(&output);
            return Ok(());
        }
        link.prompt(command).await?;
        // Nothing says that an extension has dealt with the prompt, except that no run has begun.
        let is_extensions =
            self.catalog().commands.iter().any(|known| known.name == name && known.harmless == Harmless::Never);
        if (self.pi.dialect.answers_late || is_extensions) && !self.activity().await?.busy {
            link.context.signal(Signal::Ended);
        }
        Ok(())
    }

    async fn abort(&self) -> Result<(), RuntimeError> {
        self.call("abort").await.map(drop)
    }

    async fn activity(&self) -> Result<Activity, RuntimeError> {
        let (stats, state) = (self.call("get_session_stats").await?, self.call("get_state").await?);
        let busy =
            state["isStreaming"] == true || state["isCompacting"] == true || self.link.retrying.load(Ordering::Relaxed);
        if !busy {
            *self.held.locked() = state["sessionFile"].as_str().and_then(|file| journal::fingerprint(file.as_ref()));
        }
        let context = stats["contextUsage"]["tokens"].as_u64().zip(stats["contextUsage"]["contextWindow"].as_u64());
        let usage =
            context.map(|(used, size)| Usage { used, size, dollars: stats["cost"].as_f64().unwrap_or_default() });
        Ok(Activity {
            busy,
            background: false,
            choice: choice(&state),
            title: state["sessionName"].as_str().map(str::to_owned),
            usage,
        })
    }

    async fn rename(&self, title: &str) -> Result<bool, RuntimeError> {
        self.link.rpc.call(json!({"type": "set_session_name", "name": title})).await.map(|_| true)
    }

    async fn fork(&self, file: &Path) -> Result<String, RuntimeError> {
        let (id, spec) = (uuid::Uuid::now_v7().to_string(), &self.link.spec);
        journal::copy(file, &self.pi.file_for(&id, &spec.place.cwd, &spec.environment), &id, &spec.place.cwd)?;
        Ok(id)
    }
}
