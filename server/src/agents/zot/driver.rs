//! A zot runtime: a new process whenever the thread, the model or the tools change, told what came before.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use async_trait::async_trait;
use omp_acp_policy::instructions;
use serde_json::{Value, json};

use super::events::Withheld;
use super::process::{Process, Purpose};
use super::{Zot, commands, history};
use crate::agent::{
    Activity, Agent, Catalog, Choice, Driver, History, Model, Opening, Prompt, RuntimeContext, RuntimeError, Snapshot,
    Spec, ToolKind,
};
use crate::agents::pi_rpc::history::journal;
use crate::agents::pi_rpc::messages::{self, blocks};
use crate::agents::resources::{self, PromptFile};
use crate::store::Disk;
use crate::util::{Locked, blocking};

pub struct ZotDriver {
    zot: Zot,
    spec: Arc<Spec>,
    context: Arc<RuntimeContext>,
    catalog: Arc<Catalog>,
    prompt_files: Vec<PromptFile>,
    state: Mutex<State>,
}

struct State {
    process: Arc<Process>,
    /// The open thread's file and model.
    file: PathBuf,
    model: Option<String>,
    /// That file as the process left it, once the process has been told the thread.
    held: Option<(PathBuf, u64, SystemTime)>,
    is_told: bool,
}

pub async fn start(zot: Zot, spec: Arc<Spec>, context: Arc<RuntimeContext>) -> Result<ZotDriver, RuntimeError> {
    // No one process is the runtime, so its end is only our saying so.
    let runtime = context.clone();
    context.host.tasks.spawn(async move {
        runtime.stop.cancelled().await;
        runtime.exit(RuntimeError::Died("stopped".to_owned()));
    });
    let withheld = spec.confined.then_some(Withheld::ReadOnly);
    let (process, hello) =
        Process::start(&zot, &spec, &context, Purpose { thread: None, model: None, withheld }).await?;
    let id = |provider: &Value, id: &Value| Some(format!("{}/{}", provider.as_str()?, id.as_str()?));
    let initial = id(&hello["provider"], &hello["model"]);
    let listed = process.rpc.call(json!({"type": "get_models"})).await?;
    let mut ids: Vec<String> =
        blocks(&listed["models"]).filter_map(|model| id(&model["provider"], &model["id"])).collect();
    ids.extend(initial.clone().filter(|initial| !ids.contains(initial)));
    let models = ids.into_iter().map(|id| Model { name: id.clone(), id, levels: Vec::new() }).collect();

    let files = zot.user_files(&spec.environment);
    let confinement = files.confinement(&spec, &zot.host);
    let mut prompt_files = resources::prompt_files(&spec.place.cwd.join(".zot"), |path| {
        !spec.confined || instructions::admit_file(path, &confinement, &Disk)
    });
    prompt_files.extend(resources::prompt_files(&files.agent, |_| true));
    let own: Vec<_> = prompt_files.iter().map(|file| file.command.clone()).collect();
    let greeting =
        resources::greeting(&format!("zot {}", hello["version"].as_str().unwrap_or_default()), &[], &own, &[]);
    let initial = Choice { model: initial, thinking: None };
    let catalog =
        Arc::new(Catalog { models, initial, commands: [commands::list(), own].concat(), greeting: Some(greeting) });
    let state = Mutex::new(State { process, file: PathBuf::new(), model: None, held: None, is_told: false });
    Ok(ZotDriver { zot, spec, context, catalog, prompt_files, state })
}

impl ZotDriver {
    fn process(&self) -> Arc<Process> {
        self.state.locked().process.clone()
    }

    fn file_for(&self, id: &str) -> PathBuf {
        self.zot.files(&self.spec.environment).sessions.join(format!("{id}.jsonl"))
    }

    /// zot cannot be made to wait before a tool, so the question is put once, for the whole turn.
    async fn withheld(&self) -> Option<Withheld> {
        if self.spec.confined {
            return Some(Withheld::ReadOnly);
        }
        let title = "Let zot write files and run commands in this turn";
        let allowed = self.context.approve_own("zot", ToolKind::Other, title, Vec::new()).await;
        allowed.err().map(Withheld::Refused)
    }

    /// A process that fits the open thread as it is now.
    async fn fitting(&self, withheld: Option<Withheld>) -> Result<Arc<Process>, RuntimeError> {
        let purpose = {
            let state = self.state.locked();
            let purpose = Purpose { thread: Some(state.file.clone()), model: state.model.clone(), withheld };
            if state.process.is_alive()
                && state.process.purpose == purpose
                && state.held == journal::fingerprint(&state.file)
            {
                return Ok(state.process.clone());
            }
            state.process.stop();
            purpose
        };
        let (process, _) = Process::start(&self.zot, &self.spec, &self.context, purpose).await?;
        let mut state = self.state.locked();
        (state.process, state.is_told) = (process.clone(), false);
        Ok(process)
    }
}

#[async_trait]
impl Driver for ZotDriver {
    fn catalog(&self) -> Arc<Catalog> {
        self.catalog.clone()
    }

    async fn open(&self, opening: &Opening) -> Result<PathBuf, RuntimeError> {
        let file = opening.file.clone().unwrap_or_else(|| self.file_for(&opening.thread));
        if opening.file.is_none() {
            journal::create(&file, 1, &opening.thread, &self.spec.place.cwd)?;
        }
        let files = self.zot.files(&self.spec.environment);
        if let Some(model) = &opening.choice.model {
            journal::append(&file, json!({"type": "model_change", "model": model}))?;
        }
        opening.title.iter().try_for_each(|title| files.rename(&file, title))?;
        let snapshot = Snapshot::take(&file)?;
        let stored = blocking(move || files.choice(&snapshot)).await?;
        let mut state = self.state.locked();
        (state.file, state.model) = (file.clone(), stored.or(&self.catalog.initial).model);
        Ok(file)
    }

    async fn prompt(&self, prompt: &Prompt) -> Result<(), RuntimeError> {
        let command = messages::prompt(prompt);
        let text = command["message"].as_str().unwrap_or_default();
        if !self.context.admit_command(&self.spec, &self.catalog, text) {
            return Ok(());
        }
        let (name, argument) = resources::split_command(text).unwrap_or_default();
        let (files, file) = (self.zot.files(&self.spec.environment), self.state.locked().file.clone());
        if commands::list().iter().any(|known| known.name == name) {
            let process = self.fitting(self.process().purpose.withheld).await?;
            self.context.say(
                &commands::run(&process, &files, &file, &self.spec.place.cwd, name, argument)
                    .await?
                    .unwrap_or_default(),
            );
            return Ok(());
        }

        let process = self.fitting(self.withheld().await).await?;
        let mut message = self
            .prompt_files
            .iter()
            .find(|known| known.command.name == name)
            .map_or(text.to_owned(), |known| known.expand(argument));
        if !std::mem::replace(&mut self.state.locked().is_told, true) {
            let told = blocking(move || history::retell(&files, &file, true)).await?;
            if !told.is_empty() {
                message = format!("<conversation-so-far>\n{told}</conversation-so-far>\n\n{message}");
            }
        }
        process.journal.locked().as_mut().map_or(Ok(()), |journal| journal.prompt(&prompt.0))?;
        let images: Value = blocks(&command["images"])
            .map(|image| json!({"mime_type": image["mimeType"], "data": image["data"]}))
            .collect();
        process.rpc.call(json!({"type": "prompt", "message": message, "images": images})).await.map(drop)
    }

    async fn abort(&self) -> Result<(), RuntimeError> {
        let _ = self.process().rpc.call(json!({"type": "abort"})).await;
        Ok(())
    }

    async fn activity(&self) -> Result<Activity, RuntimeError> {
        // A process that has died has failed its turn already, and the next gets a new one.
        let busy = self.process().rpc.call(json!({"type": "get_state"})).await.is_ok_and(|state| state["busy"] == true);
        let mut state = self.state.locked();
        state.held = journal::fingerprint(&state.file);
        Ok(Activity { busy, choice: Choice { model: state.model.clone(), thinking: None }, ..Activity::default() })
    }

    async fn fork(&self, file: &Path) -> Result<String, RuntimeError> {
        let id = uuid::Uuid::now_v7().to_string();
        journal::copy(file, &self.file_for(&id), &id, &self.spec.place.cwd)?;
        Ok(id)
    }
}
