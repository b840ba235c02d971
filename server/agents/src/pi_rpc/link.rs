//! One process of OMP or pi: its RPC on stdio, and its guard on descriptor 3.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use omp_acp_base::platform::Readable;
use omp_acp_base::util::Locked;
use omp_acp_policy::{commands, limits};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::SetOnce;

use super::buffers::Buffers;
use super::calls::RunningCalls;
use super::gate::Tools;
use super::messages::PromptCommand;
use super::stream::Stream;
use super::{guard, messages, output};
use crate::contract::{Catalog, Executable, Promise, RuntimeContext, RuntimeError, Signal};
use crate::process::Pipes;
use crate::process::calls::Calls;
use crate::startup::{Services, Startup};
use crate::trial;
use crate::trial::Subject;

pub struct Link {
    pub context: Arc<RuntimeContext>,
    pub rpc: Calls,
    pub guard: Calls,
    /// Set by the frame `ready`, which only OMP sends.
    pub ready: SetOnce<()>,
    /// Set only in the kernel's jail.
    pub readable: OnceLock<Readable>,
    pub(super) retrying: AtomicBool,
    /// The executable that the guard says it is running in.
    pub(super) reported: SetOnce<Executable>,
    pub(super) tools: &'static Tools,
    pub(super) stream: Mutex<Stream>,
    pub(super) calls: RunningCalls,
    /// What the editor of the latest turn does for the agent, and what its thread has seen of that editor's buffers.
    editor: Mutex<(Services, Arc<Mutex<Buffers>>)>,
    /// Follows the runtime when it moves to another directory, which `context.startup` does not.
    startup: Mutex<Arc<Startup>>,
    catalog: Mutex<Arc<Catalog>>,
}

fn new_stream(startup: &Startup, tools: &'static Tools) -> Stream {
    let spec = &startup.spec;
    let gate = if spec.profile.only_reads() { Some(tools) } else { None };
    let mut stream = Stream::new(spec.place.cwd.clone(), gate);
    stream.profile = spec.profile;
    stream
}

impl Link {
    pub fn new(context: Arc<RuntimeContext>, pipes: Pipes, tools: &'static Tools) -> Arc<Self> {
        let (from_guard, to_guard) = pipes.guard.into_split();
        let link = Arc::new(Self {
            rpc: Calls::new(pipes.input, &context),
            guard: Calls::new(to_guard, &context),
            stream: Mutex::new(new_stream(&context.startup, tools)),
            startup: Mutex::new(context.startup.clone()),
            context,
            ready: SetOnce::new(),
            readable: OnceLock::new(),
            retrying: AtomicBool::new(false),
            reported: SetOnce::new(),
            tools,
            catalog: Mutex::default(),
            calls: RunningCalls::default(),
            editor: Mutex::default(),
        });
        link.context.spawn(output::read(link.clone(), pipes.output));
        link.context.spawn(guard::serve(link.clone(), from_guard));
        link
    }

    /// Waits for the guard to say which executable it is running in, and for the findings of that one's trial.
    pub async fn await_trial(&self, subject: &'static Subject) -> Result<&Executable, RuntimeError> {
        let startup = &self.context.startup;
        let program = tokio::select! {
            program = self.reported.wait() => program,
            cause = self.context.exited() => return Err(cause),
            () = tokio::time::sleep(limits::GUARD_REPORT) => {
                self.context.log_last_words();
                let command = [startup.executable.clone().into()];
                let release = trial::release_of(&command, &startup.spec.environment, &startup.empty).await;
                return Err(subject.refusal(&release, Promise::Guarded));
            }
        };
        if let Some(findings) = subject.require(program, &startup.spec, &self.context.host).await? {
            self.context.note_lost(&findings.lost);
            let _ = self.context.release.set(findings.release);
        }
        Ok(program)
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.locked().clone()
    }

    pub fn startup(&self) -> Arc<Startup> {
        self.startup.locked().clone()
    }

    pub fn move_to(&self, startup: &Arc<Startup>) {
        *self.startup.locked() = startup.clone();
        *self.stream.locked() = new_stream(startup, self.tools);
    }

    pub fn use_editor(&self, services: Services, buffers: Arc<Mutex<Buffers>>) {
        buffers.locked().end_all_commands();
        *self.editor.locked() = (services, buffers);
    }

    pub(super) fn services(&self) -> Services {
        self.editor.locked().0
    }

    pub(super) fn buffers(&self) -> Arc<Mutex<Buffers>> {
        self.editor.locked().1.clone()
    }

    /// Runs one of the agent's slash commands for ourselves. What it prints is not shown.
    pub async fn run_command(&self, text: &str) -> Result<(), RuntimeError> {
        self.stream.locked().hides_command_output = true;
        let ran = self.rpc.run(json!({"type": "prompt", "message": text})).await;
        self.stream.locked().hides_command_output = false;
        ran
    }

    pub fn is_retrying(&self) -> bool {
        self.retrying.load(Ordering::Relaxed)
    }

    pub async fn steer(&self, command: PromptCommand) -> Result<(), RuntimeError> {
        let PromptCommand { message, images, .. } = command;
        self.rpc
            .run(json!({"type": "steer", "message": message, "images": images}))
            .await
    }

    /// Ends the turn if the agent says that it has dealt with the prompt by itself.
    pub async fn prompt(&self, command: PromptCommand) -> Result<(), RuntimeError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Accepted {
            agent_invoked: Option<bool>,
        }
        let name = commands::name(&command.message).unwrap_or_default();
        if self.needs_terminal(name) {
            self.context.say(&format!(
                "`/{name}` works only in the agent's own terminal. `omp-acp --terminal-login` opens that."
            ));
            return Ok(());
        }
        let accepted: Option<Accepted> = match self.rpc.call(command).await {
            Err(RuntimeError::Failed(reason)) => return Err(messages::failure(&reason, None)),
            other => other?,
        };
        if accepted.is_some_and(|accepted| accepted.agent_invoked == Some(false)) {
            self.context.signal(Signal::Ended);
        }
        Ok(())
    }

    /// Whether the slash command of this name exists only in the agent's terminal.
    fn needs_terminal(&self, name: &str) -> bool {
        let catalog = self.catalog();
        let is_offered = catalog
            .commands
            .iter()
            .any(|known| known.name == name || known.aliases.iter().any(|alias| alias == name));
        !is_offered && self.tools.terminal_only.split_whitespace().any(|known| known == name)
    }

    pub fn change_catalog(&self, change: impl FnOnce(&mut Catalog)) {
        let mut changed = Catalog::clone(&self.catalog());
        change(&mut changed);
        let changed = Arc::new(changed);
        *self.catalog.locked() = changed.clone();
        self.context.signal(Signal::CatalogChanged(changed));
    }

    /// Waits until every event that the runtime has written so far has been read.
    ///
    /// Any command would do, since its response comes on stdout after those events. This one is quick in a long thread.
    pub async fn catch_up(&self) -> Result<(), RuntimeError> {
        self.rpc.run(json!({"type": "get_last_assistant_text"})).await
    }
}
