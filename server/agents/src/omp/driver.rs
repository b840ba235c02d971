//! Our commands to one OMP process. They go over its RPC, and to the guard only where that has none.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use omp_acp_base::disk::blocking;
use omp_acp_base::util::{Locked, code_span};
use omp_acp_policy::limits;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::jail::Jailed;
use super::launch_options::Start;
use super::memory::Servers;
use super::open_thread::OpenThread;
use super::sandboxed::Sandboxed;
use super::services::{ServiceCli, ServiceJobs};
use super::thread_file;
use super::{Omp, history_folders, prompts, replies, side_question, side_task};
use crate::contract::{
    Activity, Agent, Catalog, Driver, Event, Feature, Finish, Opening, Prompt, RuntimeError, Signal, SteeringQueue,
    Tokens, Usage,
};
use crate::pi_rpc::{RpcRuntime, request_start};
use crate::startup::{self, Place, Startup};

/// How long after its start a runtime is asked for what is slow to find, so that no first prompt waits behind that.
const SEARCH_DELAY: Duration = Duration::from_millis(500);

/// One OMP that has just been started.
pub struct Process {
    pub runtime: Arc<RpcRuntime>,
    pub jail: Option<Jailed>,
    pub sandboxed: Option<Sandboxed>,
    pub services: ServiceCli,
    pub blank_history: PathBuf,
}

pub struct OmpDriver {
    omp: Omp,
    runtime: Arc<RpcRuntime>,
    jail: Option<Jailed>,
    sandboxed: Option<Sandboxed>,
    open_thread: OpenThread,
    services: ServiceJobs,
    /// The one folder that the user has chosen for all threads. OMP forgets it when it moves into a project.
    own_folder: Option<PathBuf>,
    /// Where OMP has said that it keeps the threads of its directory.
    history_folder: Mutex<PathBuf>,
    model_search: Arc<OnceCell<()>>,
    last_look: Mutex<LastLook>,
    /// What the thread's subagents had cost when OMP read its file. OMP's cap counts only what they cost from then on.
    uncounted_cost: Mutex<f64>,
}

/// What the latest look at the runtime has shown of its open thread.
#[derive(Default)]
enum LastLook {
    #[default]
    Nothing,
    /// It has this model for as long as its file is unchanged, since OMP notes a change there.
    Model(String),
    /// It has gone on elsewhere, though its file may have been ours last.
    Stale,
}

/// Which folder `TMPDIR` names in a jailed runtime.
enum TemporaryFolder {
    Users,
    InJail,
}

impl OmpDriver {
    pub fn new(omp: &Omp, process: Process, own_folder: Option<PathBuf>) -> Self {
        Self {
            omp: omp.clone(),
            open_thread: OpenThread::new(process.runtime.clone(), process.blank_history),
            runtime: process.runtime,
            jail: process.jail,
            sandboxed: process.sandboxed,
            services: ServiceJobs::new(process.services),
            own_folder,
            history_folder: Mutex::default(),
            model_search: Arc::default(),
            last_look: Mutex::default(),
            uncounted_cost: Mutex::default(),
        }
    }

    pub async fn note_history_folder(&self, named_by_omp: PathBuf) -> Result<(), RuntimeError> {
        let startup = self.runtime.startup();
        let usual = match &self.sandboxed {
            Some(sandboxed) => sandboxed.history_folder(&named_by_omp),
            None => named_by_omp,
        };
        let folder = self.own_folder.clone().unwrap_or(usual);
        let folder = startup.spec.place.cwd.join(folder);
        self.history_folder.locked().clone_from(&folder);
        let host = self.runtime.context.host.clone();
        blocking(move |disk| history_folders::note_history_folder(&folder, &startup.spec.environment, &host, disk))
            .await?;
        Ok(())
    }

    /// Has OMP do the slow searches that a turn would otherwise wait for.
    pub fn search_soon(&self, start: Start) {
        let runtime = self.runtime.clone();
        let search = self.model_search.clone();
        self.runtime.context.spawn(async move {
            tokio::time::sleep(SEARCH_DELAY).await;
            search.get_or_init(|| search_models(&runtime)).await;
            if start == Start::EmptyDirectory {
                // The guard keeps the answer.
                replies::language_servers(&runtime).await;
            }
        });
    }

    /// Has OMP read the thread's file, unless it has the thread open as it is. Returns the file, and the model if known.
    async fn go_on_or_load(&self, opening: &Opening) -> Result<(PathBuf, Option<String>), RuntimeError> {
        if let Some(file) = opening.file.clone()
            && self.open_thread.is(&opening.thread)
        {
            let look = std::mem::take(&mut *self.last_look.locked());
            match look {
                LastLook::Stale => {}
                LastLook::Model(model) if opening.is_current => return Ok((file, Some(model))),
                // An extension may have begun a turn, and reading the file would end that turn.
                _ if opening.is_current || replies::state(&self.runtime).await?.is_streaming => {
                    return Ok((file, None));
                }
                _ => {}
            }
        }
        let file = match opening.file {
            Some(_) => self.load_with_goal_paused(opening).await?,
            None => self.load(opening).await?,
        };
        *self.last_look.locked() = LastLook::Nothing;
        *self.uncounted_cost.locked() = opening.spent.by_subagents;
        Ok((file, None))
    }

    /// After a crash or an undo, a file may end in the middle of a goal. Only the user resumes it.
    async fn load_with_goal_paused(&self, opening: &Opening) -> Result<PathBuf, RuntimeError> {
        let file = self.load(opening).await?;
        if replies::state(&self.runtime).await?.pursuits.has_active_goal() {
            self.runtime.rpc.run(json!({"type": "goal", "op": "pause"})).await?;
        }
        Ok(file)
    }

    /// The runtime of the thread's last turn may hold entries that it could not write.
    async fn have_last_runtime_save(&self, thread: &str) {
        let last = self
            .omp
            .memory
            .locked()
            .threads
            .entry(thread.to_owned())
            .runtime
            .upgrade();
        let Some(last) = last.filter(|last| !Arc::ptr_eq(last, &self.runtime)) else {
            return;
        };
        let saved = last.guard.run(json!({"type": "saveHistory"}));
        let _ = tokio::time::timeout(limits::CANCEL_GRACE, saved).await;
    }

    /// Has OMP read the thread from its file, and returns that file.
    async fn load(&self, opening: &Opening) -> Result<PathBuf, RuntimeError> {
        let environment = self.runtime.startup().spec.environment.clone();
        if let Some(file) = &opening.file
            && self.omp.is_open_elsewhere(&opening.thread, file, &environment).await
        {
            return Err(RuntimeError::OpenElsewhere);
        }
        self.have_last_runtime_save(&opening.thread).await;
        let prepared = blocking({
            let omp = self.omp.clone();
            let startup = self.runtime.startup();
            let opening = opening.clone();
            let folder = self.history_folder.locked().clone();
            move |disk| {
                let history = omp.history(&startup.spec.environment, disk);
                thread_file::prepare(&opening, &startup.spec.place, &folder, &*history, disk)
            }
        });
        let file = prepared
            .await
            .map_err(|error| RuntimeError::Failed(format!("the thread's history cannot be used: {error}")))?;
        let model = opening.choice.model.as_deref();
        let switch = async {
            let opened = match &self.sandboxed {
                Some(sandboxed) => sandboxed.copy_history_in(file.clone()).await?,
                None => file.clone(),
            };
            self.open_thread.switch(&opening.thread, &file, &opened, model).await
        };
        if let Err(error) = switch.await {
            if opening.file.is_none() {
                // The next attempt begins the history anew, and a thread must not have two.
                blocking(move |disk| thread_file::discard(&file, disk)).await;
            }
            return Err(error);
        }
        Ok(file)
    }

    fn note_servers(&self, starts: impl IntoIterator<Item = (String, bool)>) {
        let project = self.runtime.startup().spec.place.cwd.clone();
        let mut memory = self.omp.memory.locked();
        memory.servers_by_project.entry(project).extend(starts);
    }

    /// Sets the thread's model, unless OMP has it. `known` is the one that OMP has, if that need not be asked.
    async fn set_model(&self, opening: &Opening, known: Option<String>) -> Result<(), RuntimeError> {
        let present = match known {
            Some(model) => Some(model),
            None => replies::state(&self.runtime).await?.model_id(),
        };
        let Some(model) = &opening.choice.model else {
            return Ok(());
        };
        let catalog = self.catalog();
        // OMP asks a local server about a model's limits when it starts with it or is set to it, not when a file names it.
        let needs_limits = opening.file.is_none() && catalog.initial.model.as_ref() != Some(model);
        if !needs_limits && present.as_ref() == Some(model) {
            return Ok(());
        }
        match model.split_once('/') {
            Some((provider, id)) if catalog.model(model).is_some() => self.runtime.set_model(provider, id).await,
            _ => Err(RuntimeError::Failed(format!(
                "the model {model} is no longer available: choose another"
            ))),
        }
    }

    /// Gives the guard what a turn needs that is not in the thread's file. Returns the id of the open history.
    async fn prepare_turn(&self, opening: &Opening) -> Result<String, RuntimeError> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Prepared {
            problems: Vec<String>,
            starts: Servers,
            has_new_tools: bool,
            session: String,
        }
        let project = self.runtime.startup().spec.place.cwd.clone();
        let server_starts = self.omp.memory.locked().servers_by_project.entry(project).clone();
        let mcp_servers = match &self.sandboxed {
            Some(sandboxed) => sandboxed.begin_turn(&self.runtime, opening).await?,
            None => opening.mcp_servers.clone(),
        };
        let command = json!({
            "type": "prepareTurn",
            "note": opening.note,
            "maxCost": opening.max_cost.map(|cap| cap - *self.uncounted_cost.locked()),
            "serverStarts": server_starts,
            "services": self.use_editor(opening),
            "mcpServers": mcp_servers,
            "lost": self.runtime.context.lost(),
            "requestStart": request_start::kept_digest(&self.runtime),
        });
        let prepared: Prepared = self.runtime.guard.call(command).await?;
        self.note_servers(prepared.starts);
        if prepared.has_new_tools || opening.plans {
            // OMP makes one change to its tools at a time, so this is answered once the servers' tools are there.
            let command = json!({"type": "set_host_tools", "tools": []});
            self.runtime.rpc.run(command).await?;
        }
        for problem in &prepared.problems {
            self.runtime.context.warn(problem);
        }
        Ok(prepared.session)
    }

    /// Returns what the editor is to do for the agent.
    fn use_editor(&self, opening: &Opening) -> startup::Services {
        let mut services = opening.services;
        if self.runtime.context.has_lost(Feature::EditorServices) {
            services = startup::Services::default();
        }
        let mut memory = self.omp.memory.locked();
        let buffers = &memory.threads.entry(opening.thread.clone()).buffers;
        self.runtime.use_editor(services, buffers.clone());
        services
    }

    /// OMP's abort only pauses them. A loop would then take the next prompt for its body.
    async fn end_loop_and_goal(&self, before: &replies::OmpState) -> Result<(), RuntimeError> {
        if before.pursuits.repetition.is_some() {
            self.runtime.run_command("/loop off").await?;
        }
        // A turn that runs beside a paused goal is about something else.
        if before.pursuits.has_active_goal() || (before.pursuits.goal.is_some() && !before.is_busy()) {
            self.runtime.rpc.run(json!({"type": "goal", "op": "drop"})).await?;
        }
        self.runtime.context.note_pursuit(None);
        Ok(())
    }

    /// OMP would take a loop or a goal up again with the next prompt, whatever that is. Returns whether there was one.
    async fn end_what_has_stalled(
        &self,
        state: &replies::OmpState,
        has_background: bool,
    ) -> Result<bool, RuntimeError> {
        let repetition = state.pursuits.repetition.as_ref();
        if repetition.is_some_and(|found| found.state == "paused") {
            self.runtime.run_command("/loop off").await?;
            return Ok(true);
        }
        let is_at_work = has_background || state.is_busy() || self.runtime.is_retrying();
        if is_at_work || !state.pursuits.has_active_goal() {
            return Ok(false);
        }
        self.runtime.rpc.run(json!({"type": "goal", "op": "pause"})).await?;
        let stalled = Finish::Failed(RuntimeError::GoalStalled);
        self.runtime
            .context
            .signal(Signal::Answered(stalled, Tokens::default()));
        Ok(true)
    }

    /// A jail has its own temporary folder. With that, OMP would name the history folder of a project in `/tmp` wrongly.
    async fn use_temporary_folder(&self, folder: TemporaryFolder) -> Result<(), RuntimeError> {
        let Some(jail) = &self.jail else { return Ok(()) };
        let folder = match folder {
            TemporaryFolder::Users => Some(&jail.users_temporary_folder),
            TemporaryFolder::InJail => None,
        };
        let command = json!({"type": "useTemporaryFolder", "folder": folder});
        self.runtime.guard.run(command).await
    }
}

async fn search_models(runtime: &RpcRuntime) {
    let _ = runtime.guard.run(json!({"type": "searchModels"})).await;
    if let Ok(models) = replies::models(runtime).await {
        runtime.context.change_catalog(|catalog| catalog.models = models);
    }
}

#[async_trait]
impl Driver for OmpDriver {
    fn catalog(&self) -> Arc<Catalog> {
        self.runtime.context.catalog()
    }

    async fn await_discovery(&self) {
        self.model_search.get_or_init(|| search_models(&self.runtime)).await;
    }

    fn can_enter(&self, place: &Place) -> bool {
        let Some(jail) = &self.jail else { return true };
        place
            .directories()
            .all(|directory| jail.readable.covers(directory, &place.inodes))
    }

    async fn enter(&self, startup: &Arc<Startup>) -> Result<(), RuntimeError> {
        let cwd = &startup.spec.place.cwd;
        self.runtime.move_to(startup);
        // As a URL, no character of the path means anything to OMP.
        let address = url::Url::from_file_path(cwd).map(String::from).unwrap_or_default();
        self.use_temporary_folder(TemporaryFolder::Users).await?;
        self.runtime.run_command(&format!("/move {address}")).await?;
        let (status, state, ()) = tokio::try_join!(
            replies::status(&self.runtime),
            replies::state(&self.runtime),
            self.use_temporary_folder(TemporaryFolder::InJail)
        )?;
        if status.cwd != *cwd {
            return Err(RuntimeError::Start(format!("OMP could not enter {}", cwd.display())));
        }
        self.note_history_folder(state.session_file.with_file_name("")).await
    }

    async fn language_servers(&self) -> Vec<String> {
        replies::language_servers(&self.runtime).await
    }

    async fn open(&self, opening: &Opening) -> Result<PathBuf, RuntimeError> {
        let (file, known_model) = self.go_on_or_load(opening).await?;
        if opening.plans {
            self.runtime.run_command("/plan on").await?;
        }
        let session = self.prepare_turn(opening).await?;
        if self.open_thread.has_strayed_to(&session) {
            return Err(RuntimeError::Failed(format!("OMP could not open {}", file.display())));
        }
        // Only now, since an extension may change the model as the turn is prepared.
        self.set_model(opening, known_model).await?;
        self.runtime.set_level_and_title(opening).await?;
        Ok(file)
    }

    async fn let_go(&self, thread: &str) {
        self.open_thread.close(thread).await;
        self.runtime.context.note_pursuit(None);
    }

    async fn prompt(&self, prompt: &Prompt) -> Result<(), RuntimeError> {
        let command = prompts::command(&self.runtime, prompt).await;
        if !prompts::admit_command(&self.runtime, &command.message).await {
            return Ok(());
        }
        if let Some(question) = side_question::question_in(&command.message) {
            self.runtime
                .context
                .say(&side_question::ask(&self.runtime, question).await?);
            return Ok(());
        }
        if side_task::is_asked_for(&command.message) {
            self.runtime.calls.background.begin_prompt().await;
            side_task::start(&self.runtime, command).await?;
            self.runtime.context.signal(Signal::Ended);
            return Ok(());
        }
        self.runtime.prompt(command).await
    }

    async fn interject(&self, command: &Prompt) -> Result<(), RuntimeError> {
        let command = prompts::command(&self.runtime, command).await;
        if !prompts::admit_command(&self.runtime, &command.message).await {
            return Ok(());
        }
        if side_task::is_asked_for(&command.message) {
            return side_task::start(&self.runtime, command).await;
        }
        let Some(question) = side_question::question_in(&command.message) else {
            self.runtime.rpc.run(command).await?;
            return self.runtime.catch_up().await;
        };
        let answer = side_question::ask(&self.runtime, question).await?;
        for event in [Event::Pause, Event::Text(answer + "\n"), Event::Pause] {
            self.runtime.context.signal(Signal::Show(event));
        }
        Ok(())
    }

    async fn stop_subagent(&self, name: &str) -> Result<(), RuntimeError> {
        self.runtime
            .rpc
            .run(json!({"type": "cancel_subagent", "subagentId": name}))
            .await
    }

    async fn usage_limits(&self) -> Result<Vec<Value>, RuntimeError> {
        #[derive(Deserialize)]
        struct Usage {
            reports: Vec<Value>,
        }
        let with_logins = match &self.sandboxed {
            Some(sandboxed) => sandboxed.outside()?,
            None => self.runtime.clone(),
        };
        let usage: Usage = with_logins.rpc.call(json!({"type": "get_usage_reports"})).await?;
        Ok(usage.reports)
    }

    async fn steer(&self, prompt: &Prompt, queue: SteeringQueue) -> Result<bool, RuntimeError> {
        if !replies::state(&self.runtime).await?.is_streaming {
            return Ok(false);
        }
        self.runtime
            .steer(prompts::command(&self.runtime, prompt).await, queue)
            .await?;
        Ok(true)
    }

    async fn stop_job(&self, id: &str) -> Result<(), RuntimeError> {
        if self.services.stop(id).await? {
            return Ok(());
        }
        self.runtime.guard.run(json!({"type": "stopJob", "job": id})).await
    }

    async fn abort(&self) -> Result<(), RuntimeError> {
        self.runtime.guard.run(json!({"type": "cancelling"})).await?;
        if self.runtime.side_answer.borrow().status == "running" {
            self.runtime.rpc.run(json!({"type": "btw_cancel"})).await?;
        }
        // After a plain abort, OMP would begin a new turn with the steering that is still in its queue.
        let abort = self.runtime.rpc.run(json!({"type": "abort_and_restore_queue"}));
        let (before, ()) = tokio::try_join!(biased; replies::state(&self.runtime), abort)?;
        self.end_loop_and_goal(&before).await
    }

    async fn activity(&self) -> Result<Activity, RuntimeError> {
        let asked_at = Instant::now();
        // Jobs are asked for first. One that reports between the two questions is then seen as a job or as a running turn.
        let status = replies::status(&self.runtime).await?;
        let mut jobs = status.jobs;
        jobs.extend(self.services.jobs(&status.services).await);
        self.runtime.calls.background.follow(&jobs, asked_at).await;
        if status.is_stale {
            *self.last_look.locked() = LastLook::Stale;
        }
        self.note_servers(status.started_servers.into_iter().map(|name| (name, true)));
        let (totals, mut state) = tokio::try_join!(replies::stats(&self.runtime), replies::state(&self.runtime))?;
        let background = !jobs.is_empty() || status.is_delivering || state.has_pending_async_work;
        if self.end_what_has_stalled(&state, background).await? {
            state = replies::state(&self.runtime).await?;
        }
        if !status.is_stale {
            *self.last_look.locked() = state.model_id().map_or(LastLook::Nothing, LastLook::Model);
        }
        if self.open_thread.has_strayed_to(&state.session_id) {
            self.runtime.context.warn(&format!(
                "OMP has left this thread, and keeps this turn in the thread {}.",
                code_span(&state.session_id)
            ));
        }
        if let Some(sandboxed) = &self.sandboxed {
            sandboxed.carry_history_out(state.session_name.clone()).await?;
        }
        let context = &self.runtime.context;
        context.note_pursuit(state.pursuits.in_words());
        if context.catalog().presets != state.model_presets {
            context.change_catalog(|catalog| catalog.presets = state.model_presets.clone());
        }
        let usage = state.context_usage.as_ref().map(|context| Usage {
            used: context.whole_tokens(),
            size: context.context_window,
            dollars: totals.cost,
        });
        Ok(Activity {
            busy: state.is_busy() || self.runtime.is_retrying(),
            background,
            choice: state.choice(),
            jobs,
            // What a runtime in a sandbox says of its directories counts for nothing.
            cwd: self.sandboxed.is_none().then_some(status.cwd),
            directories: status.directories,
            title: state.session_name,
            usage,
        })
    }

    async fn rest(&self) {
        self.runtime.calls.background.end_turn().await;
        if let Some(sandboxed) = &self.sandboxed {
            sandboxed.end_turn(&self.runtime).await;
        }
        let Some(open) = self.open_thread.get() else { return };
        let stamp = blocking(move |disk| disk.stamp(&open.file)).await;
        let mut memory = self.omp.memory.locked();
        let thread = memory.threads.entry(open.thread);
        thread.left = stamp;
        thread.runtime = Arc::downgrade(&self.runtime);
    }

    async fn rename(&self, title: &str) -> Result<bool, RuntimeError> {
        self.runtime.rename(title).await?;
        Ok(true)
    }

    async fn fork(&self, file: &Path) -> Result<String, RuntimeError> {
        let source = file.to_owned();
        let folder = self.history_folder.locked().clone();
        let cwd = self.runtime.startup().spec.place.cwd.clone();
        let copied = blocking(move |disk| thread_file::fork(&source, &cwd, &folder, disk)).await;
        copied.map_err(|error| RuntimeError::Failed(format!("the thread could not be copied: {error}")))
    }
}
