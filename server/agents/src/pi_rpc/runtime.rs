//! One process of OMP or pi: its RPC on stdio, and its guard on descriptor 3.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use omp_acp_base::platform::Readable;
use omp_acp_base::util::Locked;
use omp_acp_policy::confinement::Confinement;
use omp_acp_policy::{commands, limits};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{Notify, SetOnce, watch};

use super::buffers::Buffers;
use super::calls::RunningCalls;
use super::gate::Tools;
use super::messages::PromptCommand;
use super::stream::Stream;
use super::{Judge, SideAnswer, guard, messages, output};
use crate::contract::{
    Executable, Opening, Promise, RuntimeContext, RuntimeError, Signal, SlashCommand, SteeringQueue,
};
use crate::process::Pipes;
use crate::process::channel::Channel;
use crate::process::cli::Cli;
use crate::startup::{Services, Startup};
use crate::trial::Trial;

pub struct RpcRuntime {
    pub context: Arc<RuntimeContext>,
    pub rpc: Channel,
    pub guard: Channel,
    pub judge: Judge,
    /// Set by the frame `ready`, which only OMP sends.
    pub ready: SetOnce<()>,
    /// Set only in the kernel's jail.
    pub readable: OnceLock<Readable>,
    /// Whether a tool call has ever begun in it.
    pub has_made_call: AtomicBool,
    /// In a gateway: the runtimes whose MCP servers it runs, by their names there.
    pub relayed: Mutex<HashMap<String, Weak<RuntimeContext>>>,
    /// The latest state of its latest side question.
    pub side_answer: watch::Sender<SideAnswer>,
    /// A slash command has printed something, or has failed.
    pub command_spoke: Notify,
    pub(super) retrying: AtomicBool,
    /// The executable that the guard says it is running in.
    pub(super) reported: SetOnce<Executable>,
    pub(super) tools: &'static Tools,
    pub(super) stream: Mutex<Stream>,
    pub calls: RunningCalls,
    /// What the editor of the latest turn does for the agent, and what its thread has seen of that editor's buffers.
    editor: Mutex<(Services, Arc<Mutex<Buffers>>)>,
    /// Follows the runtime when it moves to another directory, which `context.startup` does not.
    startup: Mutex<Arc<Startup>>,
    /// Where its tools may read: that of `startup`, with the sources of dependencies.
    confinement: Mutex<Arc<Confinement>>,
}

impl RpcRuntime {
    pub fn new(context: Arc<RuntimeContext>, pipes: Pipes, tools: &'static Tools) -> Arc<Self> {
        let (from_guard, to_guard) = pipes.guard.into_split();
        let judge = Judge::of(context.spec().profile, tools);
        let runtime = Arc::new(Self {
            rpc: Channel::new(pipes.input, &context),
            guard: Channel::new(to_guard, &context),
            stream: Mutex::new(Stream::new(context.spec().place.cwd.clone(), judge.gate())),
            confinement: Mutex::new(Arc::new(context.startup.confinement.with_libraries())),
            startup: Mutex::new(context.startup.clone()),
            context,
            ready: SetOnce::new(),
            readable: OnceLock::new(),
            has_made_call: AtomicBool::new(false),
            relayed: Mutex::default(),
            side_answer: watch::Sender::default(),
            command_spoke: Notify::new(),
            retrying: AtomicBool::new(false),
            reported: SetOnce::new(),
            tools,
            judge,
            calls: RunningCalls::default(),
            editor: Mutex::default(),
        });
        runtime.context.spawn(output::read(runtime.clone(), pipes.output));
        runtime.context.spawn(guard::serve(runtime.clone(), from_guard));
        runtime
    }

    /// Waits for the guard to say which executable it is running in.
    pub async fn await_hello(&self, trial: &'static Trial) -> Result<&Executable, RuntimeError> {
        tokio::select! {
            program = self.reported.wait() => Ok(program),
            cause = self.context.exited() => Err(cause),
            () = tokio::time::sleep(limits::GUARD_REPORT) => {
                self.context.log_stderr_tail();
                let release = Cli::of(&self.context.startup).release().await;
                Err(trial.refusal(&release, Promise::Guarded))
            }
        }
    }

    /// The same, and for the result of that executable's trial.
    pub async fn await_trial(&self, trial: &'static Trial) -> Result<&Executable, RuntimeError> {
        let startup = &self.context.startup;
        let program = self.await_hello(trial).await?;
        if let Some(result) = trial.require(program, &startup.spec, &self.context.host).await? {
            self.context.note_lost(&result.lost);
            let _ = self.context.release.set(result.release);
        }
        Ok(program)
    }

    pub fn is_sandboxed(&self) -> bool {
        self.context.spec().profile.is_sandboxed()
    }

    pub(super) fn confinement(&self) -> Arc<Confinement> {
        self.confinement.locked().clone()
    }

    pub fn startup(&self) -> Arc<Startup> {
        self.startup.locked().clone()
    }

    pub fn move_to(&self, startup: &Arc<Startup>) {
        *self.startup.locked() = startup.clone();
        *self.stream.locked() = Stream::new(startup.spec.place.cwd.clone(), self.judge.gate());
        *self.confinement.locked() = Arc::new(startup.confinement.with_libraries());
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

    pub async fn steer(&self, command: PromptCommand, queue: SteeringQueue) -> Result<(), RuntimeError> {
        let kind = match queue {
            SteeringQueue::Steering => "steer",
            SteeringQueue::FollowUp => "follow_up",
        };
        let PromptCommand { message, images, .. } = command;
        self.rpc
            .run(json!({"type": kind, "message": message, "images": images}))
            .await
    }

    /// Ends the turn if the agent says that it has dealt with the prompt by itself.
    pub async fn prompt(&self, command: PromptCommand) -> Result<(), RuntimeError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Accepted {
            agent_invoked: Option<bool>,
        }
        self.calls.background.begin_prompt().await;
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
        let catalog = self.context.catalog();
        let mut offered = catalog.commands.iter().flat_map(SlashCommand::all_names);
        self.tools.terminal_only.contains(&name) && !offered.any(|known| known == name)
    }

    pub async fn set_model(&self, provider: &str, id: &str) -> Result<(), RuntimeError> {
        let command = json!({"type": "set_model", "provider": provider, "modelId": id});
        self.rpc.run(command).await
    }

    /// Sets the thinking level and the title, as far as the thread has them.
    pub async fn set_level_and_title(&self, opening: &Opening) -> Result<(), RuntimeError> {
        if let Some(level) = &opening.choice.thinking {
            self.rpc
                .run(json!({"type": "set_thinking_level", "level": level}))
                .await?;
        }
        if let Some(title) = &opening.title {
            self.rename(title).await?;
        }
        Ok(())
    }

    pub async fn rename(&self, title: &str) -> Result<(), RuntimeError> {
        self.rpc.run(json!({"type": "set_session_name", "name": title})).await
    }

    /// Waits until every event that the runtime has written so far has been read.
    ///
    /// Any command would do, since its response comes on stdout after those events. This one is quick in a long thread.
    pub async fn catch_up(&self) -> Result<(), RuntimeError> {
        self.rpc.run(json!({"type": "get_last_assistant_text"})).await
    }
}
