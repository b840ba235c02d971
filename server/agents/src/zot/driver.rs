//! A zot runtime. It starts a new process whenever the thread, the model or the tools change,
//! and tells that process the conversation so far.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::store::Choice;
use omp_acp_base::util::Locked;
use omp_acp_policy::instructions;
use omp_acp_policy::permission::Effect;
use serde_json::{Value, json};

use super::events::{Data, Withheld};
use super::process::{Process, Purpose};
use super::{Zot, commands, history};
use crate::contract::{Activity, Catalog, Driver, Model, Opening, Prompt, RuntimeContext, RuntimeError, ToolKind};
use crate::pi_rpc::frames::Block;
use crate::pi_rpc::history::{Files, journal};
use crate::pi_rpc::messages;
use crate::resources::{
    PromptFile, {self},
};
use crate::startup::Startup;

pub struct ZotDriver {
    zot: Zot,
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
    /// Whether the process knows the thread as it is stored.
    is_told: bool,
}

pub async fn start(zot: Zot, context: Arc<RuntimeContext>) -> Result<ZotDriver, RuntimeError> {
    // The runtime outlives each of its processes, so it ends only when it is told to stop.
    let runtime = context.clone();
    context.host.tasks.spawn(async move {
        runtime.stop.cancelled().await;
        runtime.exit(RuntimeError::Died("stopped".to_owned()));
    });
    let withheld = if context.spec().profile.only_reads() {
        Some(Withheld::ReadOnly)
    } else {
        None
    };
    let purpose = Purpose {
        thread: None,
        model: None,
        withheld,
    };
    let (process, hello) = Process::start(&zot, &context, purpose).await?;
    let initial = format!("{}/{}", hello.provider, hello.model);
    let models = list_models(&process, &initial).await?;
    let startup = context.startup.clone();
    let prompt_files = blocking(move |disk| find_prompt_files(&startup, disk)).await;
    let own: Vec<_> = prompt_files.iter().map(|file| file.command.clone()).collect();
    let greeting = resources::greeting(&format!("zot {}", hello.version), &[], &own, &[]);
    let catalog = Arc::new(Catalog {
        models,
        initial: Choice {
            model: Some(initial),
            thinking: None,
        },
        commands: [commands::list(), own].concat(),
        greeting: Some(greeting),
    });
    let state = Mutex::new(State {
        process,
        file: PathBuf::new(),
        model: None,
        is_told: false,
    });
    Ok(ZotDriver {
        zot,
        context,
        catalog,
        prompt_files,
        state,
    })
}

/// The models that zot lists, and the one that it started with.
async fn list_models(process: &Process, initial: &str) -> Result<Vec<Model>, RuntimeError> {
    let listed: Data = process.rpc.call(json!({"type": "get_models"})).await?;
    let mut ids: Vec<String> = listed
        .models
        .iter()
        .map(|model| format!("{}/{}", model.provider, model.id))
        .collect();
    if !ids.iter().any(|id| id == initial) {
        ids.push(initial.to_owned());
    }
    let model = |id: String| Model {
        name: id.clone(),
        id,
        levels: Vec::new(),
    };
    Ok(ids.into_iter().map(model).collect())
}

/// The project's, then the user's.
fn find_prompt_files(startup: &Startup, disk: Disk) -> Vec<PromptFile> {
    let may_read =
        |path: &Path| !startup.spec.profile.only_reads() || instructions::admit_file(path, &startup.confinement, &disk);
    let mut found = resources::prompt_files(&startup.spec.place.cwd.join(".zot"), may_read, disk);
    found.extend(resources::prompt_files(&startup.files.agent, |_| true, disk));
    found
}

impl ZotDriver {
    fn process(&self) -> Arc<Process> {
        self.state.locked().process.clone()
    }

    /// Works on the open thread's file.
    pub async fn with_file<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Files, &Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let zot = self.zot.clone();
        let spec = self.context.spec().clone();
        let file = self.state.locked().file.clone();
        blocking(move |disk| work(&zot.files(&spec.environment, disk), &file)).await
    }

    /// zot cannot be made to wait before a tool, so the question is put once, for the whole turn.
    async fn withheld(&self) -> Option<Withheld> {
        if self.context.spec().profile.only_reads() {
            return Some(Withheld::ReadOnly);
        }
        let title = "Let zot write files and run commands in this turn";
        let effect = Effect::Tool("zot".to_owned());
        let verdict = self
            .context
            .approve_own("zot", ToolKind::Other, title, Vec::new(), effect)
            .await;
        verdict.err().map(Withheld::Refused)
    }

    /// A process that fits the open thread as it is now.
    async fn fitting(&self, withheld: Option<Withheld>) -> Result<Arc<Process>, RuntimeError> {
        let purpose = {
            let state = self.state.locked();
            let purpose = Purpose {
                thread: Some(state.file.clone()),
                model: state.model.clone(),
                withheld,
            };
            if state.process.is_alive() && state.process.purpose == purpose {
                return Ok(state.process.clone());
            }
            state.process.stop();
            purpose
        };
        let (process, _) = Process::start(&self.zot, &self.context, purpose).await?;
        let mut state = self.state.locked();
        state.process = process.clone();
        state.is_told = false;
        Ok(process)
    }

    /// Puts the conversation so far before the first message that a process gets.
    async fn with_conversation(&self, message: String) -> io::Result<String> {
        let was_told = std::mem::replace(&mut self.state.locked().is_told, true);
        if was_told {
            return Ok(message);
        }
        let told = self.with_file(history::remembered).await?;
        if told.is_empty() {
            return Ok(message);
        }
        Ok(format!(
            "<conversation-so-far>\n{told}</conversation-so-far>\n\n{message}"
        ))
    }
}

fn images_for_zot(blocks: Vec<Block>) -> Vec<Value> {
    let mut images = Vec::new();
    for block in blocks {
        if let Block::Image { mime_type, data } = block {
            images.push(json!({"mime_type": mime_type, "data": data}));
        }
    }
    images
}

#[async_trait]
impl Driver for ZotDriver {
    fn catalog(&self) -> Arc<Catalog> {
        self.catalog.clone()
    }

    async fn open(&self, opening: &Opening) -> Result<PathBuf, RuntimeError> {
        let asked = opening.clone();
        let cwd = self.context.spec().place.cwd.clone();
        let open_file = move |files: &Files, _: &Path| {
            let (file, stored) = journal::open(files, &asked, &cwd)?;
            if let Some(model) = asked.choice.model {
                journal::append(&file, json!({"type": "model_change", "model": model}), files.disk)?;
            }
            Ok((file, stored))
        };
        let (file, stored) = self.with_file(open_file).await?;
        let mut state = self.state.locked();
        if !opening.is_current {
            state.process.stop();
        }
        state.file.clone_from(&file);
        state.model = opening.choice.clone().or(&stored).or(&self.catalog.initial).model;
        Ok(file)
    }

    async fn prompt(&self, prompt: &Prompt) -> Result<(), RuntimeError> {
        let typed = messages::prompt(prompt);
        if !self.context.admit_command(&self.catalog, &typed.message) {
            return Ok(());
        }
        let (name, argument) = resources::split_command(&typed.message).unwrap_or_default();
        if commands::list().iter().any(|known| known.name == name) {
            let process = self.fitting(self.process().purpose.withheld).await?;
            let output = commands::run(self, &process, name, argument).await?;
            self.context.say(&output);
            return Ok(());
        }
        let withheld = self.withheld().await;
        let process = self.fitting(withheld).await?;
        let message = match self.prompt_files.iter().find(|known| known.command.name == name) {
            Some(file) => file.expand(argument),
            None => typed.message,
        };
        let message = self.with_conversation(message).await?;
        process.recorder.prompt(prompt).await?;
        let images = images_for_zot(typed.images);
        process
            .rpc
            .run(json!({"type": "prompt", "message": message, "images": images}))
            .await
    }

    async fn abort(&self) -> Result<(), RuntimeError> {
        let _ = self.process().rpc.run(json!({"type": "abort"})).await;
        Ok(())
    }

    async fn activity(&self) -> Result<Activity, RuntimeError> {
        // A process that has died has failed its turn already, and the next gets a new one.
        let state: Result<Data, _> = self.process().rpc.call(json!({"type": "get_state"})).await;
        let busy = state.is_ok_and(|state| state.busy);
        Ok(Activity {
            busy,
            choice: Choice {
                model: self.state.locked().model.clone(),
                thinking: None,
            },
            ..Activity::default()
        })
    }

    async fn fork(&self, file: &Path) -> Result<String, RuntimeError> {
        let source = file.to_owned();
        let cwd = self.context.spec().place.cwd.clone();
        let copy_file = move |files: &Files, _: &Path| {
            let id = uuid::Uuid::now_v7().to_string();
            let copy = files.sessions.join(format!("{id}.jsonl"));
            journal::copy(&source, &copy, &id, &cwd, files.disk)?;
            Ok(id)
        };
        Ok(self.with_file(copy_file).await?)
    }
}
