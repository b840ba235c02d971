//! A zot runtime: a new process whenever the thread, the model or the tools change, told what came before.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use omp_acp_policy::instructions;
use omp_acp_policy::permission::Effect;
use serde_json::{Value, json};

use super::driver::messages::PromptCommand;
use super::events::{Data, Withheld};
use super::process::{Process, Purpose};
use super::{Zot, commands, history};
use crate::agents::pi_rpc::frames::Block;
use crate::agents::pi_rpc::history::{Files, journal};
use crate::agents::pi_rpc::messages;
use crate::agents::resources::{self, PromptFile};
use crate::contract::{Activity, Catalog, Driver, Model, Opening, Prompt, RuntimeContext, RuntimeError, ToolKind};
use crate::disk::blocking;
use crate::store::Choice;
use crate::util::Locked;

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
    // No one process is the runtime, so its end is only our saying so.
    let (runtime, startup) = (context.clone(), context.startup.clone());
    context.host.tasks.spawn(async move {
        runtime.stop.cancelled().await;
        runtime.exit(RuntimeError::Died("stopped".to_owned()));
    });
    let withheld = startup.spec.profile.is_gated.then_some(Withheld::ReadOnly);
    let (process, hello) = Process::start(
        &zot,
        &context,
        Purpose {
            thread: None,
            model: None,
            withheld,
        },
    )
    .await?;
    let initial = format!("{}/{}", hello.provider, hello.model);
    let listed: Data = process.rpc.call(json!({"type": "get_models"})).await?;
    let mut ids: Vec<String> = listed
        .models
        .iter()
        .map(|model| format!("{}/{}", model.provider, model.id))
        .collect();
    ids.extend(Some(initial.clone()).filter(|initial| !ids.contains(initial)));
    let models = ids
        .into_iter()
        .map(|id| Model {
            name: id.clone(),
            id,
            levels: Vec::new(),
        })
        .collect();
    let prompt_files = blocking(move |disk| {
        let may_read =
            |path: &Path| !startup.spec.profile.is_gated || instructions::admit_file(path, &startup.confinement, &disk);
        let mut found = resources::prompt_files(&startup.spec.place.cwd.join(".zot"), may_read, disk);
        found.extend(resources::prompt_files(&startup.files.agent, |_| true, disk));
        found
    })
    .await;
    let own: Vec<_> = prompt_files.iter().map(|file| file.command.clone()).collect();
    let greeting = Some(resources::greeting(&format!("zot {}", hello.version), &[], &own, &[]));
    let initial = Choice {
        model: Some(initial),
        thinking: None,
    };
    let catalog = Arc::new(Catalog {
        models,
        initial,
        commands: [commands::list(), own].concat(),
        greeting,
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

impl ZotDriver {
    fn process(&self) -> Arc<Process> {
        self.state.locked().process.clone()
    }

    /// Works on the open thread's file.
    pub async fn with_file<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Files, &Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (zot, spec, file) = (
            self.zot.clone(),
            self.context.spec().clone(),
            self.state.locked().file.clone(),
        );
        blocking(move |disk| work(&zot.files(&spec.environment, disk), &file)).await
    }

    /// zot cannot be made to wait before a tool, so the question is put once, for the whole turn.
    async fn withheld(&self) -> Option<Withheld> {
        if self.context.spec().profile.is_gated {
            return Some(Withheld::ReadOnly);
        }
        let title = "Let zot write files and run commands in this turn";
        self.context
            .approve_own(
                "zot",
                ToolKind::Other,
                title,
                Vec::new(),
                Effect::Tool("zot".to_owned()),
            )
            .await
            .err()
            .map(Withheld::Refused)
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
        let (asked, cwd) = (opening.clone(), self.context.spec().place.cwd.clone());
        let (file, stored) = self
            .with_file(move |files, _| {
                let (file, stored) = journal::open(files, &asked, &cwd)?;
                let change = asked
                    .choice
                    .model
                    .map(|model| json!({"type": "model_change", "model": model}));
                change
                    .into_iter()
                    .try_for_each(|change| journal::append(&file, change, files.disk))
                    .map(|()| (file, stored))
            })
            .await?;
        let mut state = self.state.locked();
        if !opening.is_current {
            state.process.stop();
        }
        (state.file, state.model) = (
            file.clone(),
            opening.choice.clone().or(&stored).or(&self.catalog.initial).model,
        );
        Ok(file)
    }

    async fn prompt(&self, prompt: &Prompt) -> Result<(), RuntimeError> {
        let PromptCommand {
            message: text, images, ..
        } = messages::prompt(prompt);
        if !self.context.admit_command(&self.catalog, &text) {
            return Ok(());
        }
        let (name, argument) = resources::split_command(&text).unwrap_or_default();
        if commands::list().iter().any(|known| known.name == name) {
            let process = self.fitting(self.process().purpose.withheld).await?;
            self.context
                .say(&self.run_command(&process, name, argument.to_owned()).await?);
            return Ok(());
        }
        let process = self.fitting(self.withheld().await).await?;
        let mut message = self
            .prompt_files
            .iter()
            .find(|known| known.command.name == name)
            .map_or(text.clone(), |known| known.expand(argument));
        if !std::mem::replace(&mut self.state.locked().is_told, true) {
            let told = self.with_file(|files, file| history::retell(files, file, true)).await?;
            if !told.is_empty() {
                message = format!("<conversation-so-far>\n{told}</conversation-so-far>\n\n{message}");
            }
        }
        process.recorder.prompt(prompt).await?;
        let image = |block| {
            if let Block::Image { mime_type, data } = block {
                Some(json!({"mime_type": mime_type, "data": data}))
            } else {
                None
            }
        };
        process.rpc.run(json!({"type": "prompt", "message": message, "images": images.into_iter().filter_map(image).collect::<Value>()})).await
    }

    async fn abort(&self) -> Result<(), RuntimeError> {
        let _ = self.process().rpc.run(json!({"type": "abort"})).await;
        Ok(())
    }

    async fn activity(&self) -> Result<Activity, RuntimeError> {
        // A process that has died has failed its turn already, and the next gets a new one.
        let busy = self
            .process()
            .rpc
            .call(json!({"type": "get_state"}))
            .await
            .is_ok_and(|state: Data| state.busy);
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
        let (id, source, cwd) = (
            uuid::Uuid::now_v7().to_string(),
            file.to_owned(),
            self.context.spec().place.cwd.clone(),
        );
        Ok(self
            .with_file(move |files, _| {
                journal::copy(
                    &source,
                    &files.sessions.join(format!("{id}.jsonl")),
                    &id,
                    &cwd,
                    files.disk,
                )
                .map(|()| id)
            })
            .await?)
    }
}
