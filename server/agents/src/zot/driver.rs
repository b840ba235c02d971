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
use omp_acp_policy::profile::Profile;
use serde_json::{Value, json};

use super::events::{ToolAccess, ZotReply};
use super::process::{ProcessSpec, ZotProcess};
use super::{Zot, commands, history};
use crate::contract::{Activity, Catalog, Driver, Model, Opening, Prompt, RuntimeContext, RuntimeError, ToolKind};
use crate::pi_rpc::frames::Block;
use crate::pi_rpc::history::{HistoryFiles, journal};
use crate::pi_rpc::messages;
use crate::resources::{self, PromptFile};
use crate::startup::Startup;

pub struct ZotDriver {
    zot: Zot,
    context: Arc<RuntimeContext>,
    /// The most that a turn can have.
    access: ToolAccess,
    prompt_files: Vec<PromptFile>,
    state: Mutex<ZotState>,
}

struct ZotState {
    process: Arc<ZotProcess>,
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
    let access = match context.spec().profile {
        Profile::ReadOnly | Profile::Plan | Profile::Sandboxed { .. } => ToolAccess::ReadOnly,
        Profile::Untrusted | Profile::Trusted => ToolAccess::All,
    };
    let spec = ProcessSpec {
        thread: None,
        model: None,
        access,
    };
    let (process, hello) = ZotProcess::start(&zot, &context, spec).await?;
    let initial = format!("{}/{}", hello.provider, hello.model);
    let models = list_models(&process, &initial).await?;
    let startup = context.startup.clone();
    let prompt_files = blocking(move |disk| find_prompt_files(&startup, access, disk)).await;
    let own: Vec<_> = prompt_files.iter().map(|file| file.command.clone()).collect();
    let greeting = resources::greeting(&format!("zot {}", hello.version), &[], &own, &[]);
    let catalog = Catalog {
        models,
        initial: Choice {
            model: Some(initial),
            thinking: None,
        },
        commands: [commands::list(), own].concat(),
        greeting: Some(greeting),
        ..Catalog::default()
    };
    context.change_catalog(|current| *current = catalog);
    let state = Mutex::new(ZotState {
        process,
        file: PathBuf::new(),
        model: None,
        is_told: false,
    });
    Ok(ZotDriver {
        zot,
        context,
        access,
        prompt_files,
        state,
    })
}

/// The models that zot lists, and the one that it started with.
async fn list_models(process: &ZotProcess, initial: &str) -> Result<Vec<Model>, RuntimeError> {
    let listed: ZotReply = process.rpc.call(json!({"type": "get_models"})).await?;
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
fn find_prompt_files(startup: &Startup, access: ToolAccess, disk: Disk) -> Vec<PromptFile> {
    let may_read =
        |path: &Path| access == ToolAccess::All || instructions::admit_file(path, &startup.confinement, &disk);
    let mut found = resources::prompt_files(&startup.spec.place.cwd.join(".zot"), may_read, disk);
    found.extend(resources::prompt_files(&startup.files.agent, |_| true, disk));
    found
}

impl ZotDriver {
    fn process(&self) -> Arc<ZotProcess> {
        self.state.locked().process.clone()
    }

    /// Works on the open thread's file.
    pub async fn with_file<T: Send + 'static>(
        &self,
        work: impl FnOnce(&HistoryFiles, &Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let zot = self.zot.clone();
        let spec = self.context.spec().clone();
        let file = self.state.locked().file.clone();
        blocking(move |disk| work(&zot.files(&spec.environment, disk), &file)).await
    }

    /// zot cannot be made to wait before a tool, so the question is put once, for the whole turn.
    async fn access_for_turn(&self) -> ToolAccess {
        if self.access != ToolAccess::All {
            return self.access;
        }
        let title = "Let zot write files and run commands in this turn";
        let effect = Effect::Tool("zot".to_owned());
        let verdict = self
            .context
            .approve_own("zot", ToolKind::Other, title, Vec::new(), effect)
            .await;
        verdict.err().map_or(ToolAccess::All, ToolAccess::Refused)
    }

    /// A process that fits the open thread as it is now.
    async fn fitting(&self, access: ToolAccess) -> Result<Arc<ZotProcess>, RuntimeError> {
        let spec = {
            let state = self.state.locked();
            let spec = ProcessSpec {
                thread: Some(state.file.clone()),
                model: state.model.clone(),
                access,
            };
            if state.process.is_alive() && state.process.spec == spec {
                return Ok(state.process.clone());
            }
            state.process.stop();
            spec
        };
        let (process, _) = ZotProcess::start(&self.zot, &self.context, spec).await?;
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
        self.context.catalog()
    }

    async fn open(&self, opening: &Opening) -> Result<PathBuf, RuntimeError> {
        let asked = opening.clone();
        let cwd = self.context.spec().place.cwd.clone();
        let open_file = move |files: &HistoryFiles, _: &Path| {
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
        state.model = opening.choice.clone().or(&stored).or(&self.catalog().initial).model;
        Ok(file)
    }

    async fn prompt(&self, prompt: &Prompt) -> Result<(), RuntimeError> {
        let typed = messages::prompt(prompt);
        if !self.context.admit_command(&typed.message) {
            return Ok(());
        }
        let (name, argument) = resources::split_command(&typed.message).unwrap_or_default();
        if commands::list().iter().any(|known| known.name == name) {
            let process = self.fitting(self.process().spec.access).await?;
            let output = commands::run(self, &process, name, argument).await?;
            self.context.say(&output);
            return Ok(());
        }
        let access = self.access_for_turn().await;
        let process = self.fitting(access).await?;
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
        let state: Result<ZotReply, _> = self.process().rpc.call(json!({"type": "get_state"})).await;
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
        let copy_file = move |files: &HistoryFiles, _: &Path| {
            let id = uuid::Uuid::now_v7().to_string();
            let copy = files.sessions.join(format!("{id}.jsonl"));
            journal::copy(&source, &copy, &id, &cwd, files.disk)?;
            Ok(id)
        };
        Ok(self.with_file(copy_file).await?)
    }
}
