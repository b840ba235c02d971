//! Our commands to one OMP process. They go over its RPC, and to the guard only where that has none.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use omp_acp_base::disk::blocking;
use omp_acp_base::store::Choice;
use omp_acp_base::util::{Locked, code_span};
use omp_acp_policy::limits;
use omp_acp_policy::profile::Profile;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::OnceCell;

use super::launch::Jailed;
use super::memory::Servers;
use super::open_thread::OpenThread;
use super::services::Services;
use super::thread_file::{
    Workplace, {self},
};
use super::{Omp, places, prompts, replies};
use crate::contract::{Activity, Agent, Catalog, Driver, Event, Feature, Opening, Prompt, RuntimeError, Signal, Usage};
use crate::pi_rpc::{Link, request_start};
use crate::startup::{
    Place, Startup, {self},
};

/// How long after its start a runtime is asked for what is slow to find, so that no first prompt waits behind that.
const SEARCH_DELAY: Duration = Duration::from_millis(500);

pub struct OmpDriver {
    omp: Omp,
    link: Arc<Link>,
    jail: Option<Jailed>,
    open_thread: OpenThread,
    services: Services,
    /// As of the latest look: the open thread has gone on elsewhere, though its file may have been ours last.
    is_stale: AtomicBool,
    /// The one folder that the user has chosen for all threads. OMP forgets it when it moves into a project.
    own_folder: Option<PathBuf>,
    /// Where OMP has said that it keeps the threads of its directory.
    history_folder: Mutex<PathBuf>,
    model_search: Arc<OnceCell<()>>,
    /// As of the latest look. It holds for as long as the thread's file is unchanged, since OMP notes a change there.
    last_model: Mutex<Option<String>>,
}

/// Which folder `TMPDIR` names in a jailed runtime.
enum TemporaryFolder {
    Users,
    InJail,
}

impl OmpDriver {
    pub fn new(
        omp: &Omp,
        link: Arc<Link>,
        jail: Option<Jailed>,
        services: Services,
        parking: PathBuf,
        own_folder: Option<PathBuf>,
    ) -> Self {
        Self {
            omp: omp.clone(),
            open_thread: OpenThread::new(link.clone(), parking),
            link,
            jail,
            services,
            is_stale: AtomicBool::new(false),
            own_folder,
            history_folder: Mutex::default(),
            model_search: Arc::default(),
            last_model: Mutex::default(),
        }
    }

    pub async fn note_history_folder(&self, named_by_omp: PathBuf) -> Result<(), RuntimeError> {
        let startup = self.link.startup();
        let folder = self.own_folder.clone().unwrap_or(named_by_omp);
        let folder = startup.spec.place.cwd.join(folder);
        self.history_folder.locked().clone_from(&folder);
        let host = self.link.context.host.clone();
        blocking(move |disk| places::note_history_folder(&folder, &startup.spec.environment, &host, disk)).await?;
        Ok(())
    }

    /// Has OMP do the slow searches that a turn would otherwise wait for.
    pub fn search_soon(&self) {
        let link = self.link.clone();
        let search = self.model_search.clone();
        self.link.context.spawn(async move {
            tokio::time::sleep(SEARCH_DELAY).await;
            search.get_or_init(|| search_models(&link)).await;
            let profile = link.context.spec().profile;
            if profile == Profile::Untrusted {
                // The guard keeps the answer.
                replies::language_servers(&link).await;
            }
        });
    }

    fn workplace(&self) -> Workplace {
        let place = &self.link.startup().spec.place;
        let folder = self.history_folder.locked().clone();
        Workplace {
            cwd: place.cwd.clone(),
            more_directories: place.more.clone(),
            folder,
        }
    }

    /// Whether OMP has the thread open, and need not read its file again.
    async fn can_go_on(&self, opening: &Opening) -> Result<bool, RuntimeError> {
        if !self.open_thread.is(&opening.thread) || self.is_stale.swap(false, Ordering::Relaxed) {
            return Ok(false);
        }
        // An extension may have begun a turn, and reading the file would end that turn.
        Ok(opening.is_current || replies::state(&self.link).await?.is_streaming)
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
        let Some(last) = last.filter(|last| !Arc::ptr_eq(last, &self.link)) else {
            return;
        };
        let saved = last.guard.run(json!({"type": "saveHistory"}));
        let _ = tokio::time::timeout(limits::CANCEL_GRACE, saved).await;
    }

    /// Has OMP read the thread from its file, and returns that file.
    async fn load(&self, opening: &Opening) -> Result<PathBuf, RuntimeError> {
        let environment = self.link.startup().spec.environment.clone();
        if let Some(file) = &opening.file
            && self.omp.is_open_elsewhere(&opening.thread, file, &environment).await
        {
            return Err(RuntimeError::OpenElsewhere);
        }
        self.have_last_runtime_save(&opening.thread).await;
        let prepared = blocking({
            let omp = self.omp.clone();
            let startup = self.link.startup();
            let opening = opening.clone();
            let place = self.workplace();
            move |disk| {
                let history = omp.history(&startup.spec.environment, disk);
                thread_file::prepare(&opening, &place, &*history, disk)
            }
        });
        let file = prepared
            .await
            .map_err(|error| RuntimeError::Failed(format!("the thread's history cannot be used: {error}")))?;
        let model = opening.choice.model.as_deref();
        if let Err(error) = self.open_thread.switch(&opening.thread, &file, model).await {
            if opening.file.is_none() {
                // The next attempt begins the history anew, and a thread must not have two.
                blocking(move |disk| thread_file::discard(&file, disk)).await;
            }
            return Err(error);
        }
        Ok(file)
    }

    fn note_servers(&self, starts: impl IntoIterator<Item = (String, bool)>) {
        let project = self.link.startup().spec.place.cwd.clone();
        let mut memory = self.omp.memory.locked();
        memory.servers_by_project.entry(project).extend(starts);
    }

    /// Sets the thread's model and thinking level.
    async fn choose(&self, opening: &Opening, present_model: Option<String>) -> Result<(), RuntimeError> {
        let Choice { model, thinking } = &opening.choice;
        // OMP asks a local server about a model's limits when it starts with it or is set to it, not when a file names it.
        let needs_limits = opening.file.is_none() && *model != self.catalog().initial.model;
        if let Some(model) = model
            && (needs_limits || present_model.as_ref() != Some(model))
        {
            let gone = || RuntimeError::Failed(format!("the model {model} is no longer available: choose another"));
            if self.catalog().model(model).is_none() {
                return Err(gone());
            }
            let (provider, id) = model.split_once('/').ok_or_else(gone)?;
            self.link
                .rpc
                .run(json!({"type": "set_model", "provider": provider, "modelId": id}))
                .await?;
        }
        if let Some(level) = thinking {
            self.link
                .rpc
                .run(json!({"type": "set_thinking_level", "level": level}))
                .await?;
        }
        Ok(())
    }

    /// Gives the guard what a turn needs that is not in the thread's file. Returns the id of the open history.
    async fn equip(&self, opening: &Opening) -> Result<String, RuntimeError> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Equipped {
            problems: Vec<String>,
            starts: Servers,
            has_new_tools: bool,
            session: String,
        }
        let project = self.link.startup().spec.place.cwd.clone();
        let server_starts = self.omp.memory.locked().servers_by_project.entry(project).clone();
        let command = json!({
            "type": "equip",
            "serverStarts": server_starts,
            "services": self.use_editor(opening),
            "mcpServers": opening.mcp_servers,
            "lost": self.link.context.lost(),
            "requestStart": request_start::kept_digest(&self.link),
        });
        let equipped: Equipped = self.link.guard.call(command).await?;
        self.note_servers(equipped.starts);
        if equipped.has_new_tools || opening.plans {
            // OMP makes one change to its tools at a time, so this is answered once the servers' tools are there.
            self.link
                .rpc
                .run(json!({"type": "set_host_tools", "tools": []}))
                .await?;
        }
        for problem in &equipped.problems {
            self.warn(problem);
        }
        Ok(equipped.session)
    }

    /// Returns what the editor is to do for the agent.
    fn use_editor(&self, opening: &Opening) -> startup::Services {
        let mut services = opening.services;
        if self.link.context.has_lost(Feature::EditorServices) {
            services = startup::Services::default();
        }
        let mut memory = self.omp.memory.locked();
        let buffers = &memory.threads.entry(opening.thread.clone()).buffers;
        self.link.use_editor(services, buffers.clone());
        services
    }

    /// OMP's abort only pauses them. A loop would then take the next prompt for its body.
    async fn end_loop_and_goal(&self) -> Result<(), RuntimeError> {
        let state = replies::state(&self.link).await?;
        if state.repetition.is_some() {
            self.link.run_command("/loop off").await?;
        }
        if state.goal.is_some() {
            self.link.rpc.run(json!({"type": "goal", "op": "drop"})).await?;
        }
        Ok(())
    }

    /// A jail has its own temporary folder. With that, OMP would name the history folder of a project in `/tmp` wrongly.
    async fn use_temporary_folder(&self, folder: TemporaryFolder) -> Result<(), RuntimeError> {
        let Some(jail) = &self.jail else { return Ok(()) };
        let folder = match folder {
            TemporaryFolder::Users => Some(&jail.users_temporary_folder),
            TemporaryFolder::InJail => None,
        };
        self.link
            .guard
            .run(json!({"type": "useTemporaryFolder", "folder": folder}))
            .await
    }

    fn warn(&self, text: &str) {
        self.link.context.signal(Signal::Show(Event::warning(text)));
    }
}

async fn search_models(link: &Link) {
    let _ = link.guard.run(json!({"type": "searchModels"})).await;
    if let Ok(models) = replies::models(link).await {
        link.change_catalog(|catalog| catalog.models = models);
    }
}

#[async_trait]
impl Driver for OmpDriver {
    fn catalog(&self) -> Arc<Catalog> {
        self.link.catalog()
    }

    async fn await_discovery(&self) {
        self.model_search.get_or_init(|| search_models(&self.link)).await;
    }

    fn can_enter(&self, place: &Place) -> bool {
        let Some(jail) = &self.jail else { return true };
        place
            .directories()
            .all(|directory| jail.readable.covers(directory, &place.inodes))
    }

    async fn enter(&self, startup: &Arc<Startup>) -> Result<(), RuntimeError> {
        let cwd = &startup.spec.place.cwd;
        self.link.move_to(startup);
        // As a URL, no character of the path means anything to OMP.
        let address = url::Url::from_file_path(cwd).map(String::from).unwrap_or_default();
        self.use_temporary_folder(TemporaryFolder::Users).await?;
        self.link.run_command(&format!("/move {address}")).await?;
        let (standing, state, ()) = tokio::try_join!(
            replies::standing(&self.link),
            replies::state(&self.link),
            self.use_temporary_folder(TemporaryFolder::InJail)
        )?;
        if standing.cwd != *cwd {
            return Err(RuntimeError::Start(format!("OMP could not enter {}", cwd.display())));
        }
        self.note_history_folder(state.session_file.with_file_name("")).await
    }

    async fn language_servers(&self) -> Vec<String> {
        replies::language_servers(&self.link).await
    }

    async fn open(&self, opening: &Opening) -> Result<PathBuf, RuntimeError> {
        let mut model = self.last_model.locked().take();
        let file = match &opening.file {
            Some(file) if self.can_go_on(opening).await? => file.clone(),
            _ => {
                model = None;
                self.load(opening).await?
            }
        };
        if opening.plans {
            self.link.run_command("/plan on").await?;
        }
        let session = self.equip(opening).await?;
        if self.open_thread.has_strayed_to(&session) {
            return Err(RuntimeError::Failed(format!("OMP could not open {}", file.display())));
        }
        // Only now, since an extension may change the model as it is equipped.
        if model.is_none() || !opening.is_current {
            model = replies::state(&self.link).await?.model_id();
        }
        self.choose(opening, model).await?;
        if let Some(title) = &opening.title {
            self.rename(title).await?;
        }
        Ok(file)
    }

    async fn let_go(&self, thread: &str) {
        self.open_thread.close(thread).await;
    }

    async fn prompt(&self, prompt: &Prompt) -> Result<(), RuntimeError> {
        let command = prompts::command(&self.link, prompt).await;
        if !prompts::admit_command(&self.link, &command.message).await {
            return Ok(());
        }
        self.link.prompt(command).await
    }

    async fn steer(&self, prompt: &Prompt) -> Result<bool, RuntimeError> {
        if !replies::state(&self.link).await?.is_streaming {
            return Ok(false);
        }
        self.link.steer(prompts::command(&self.link, prompt).await).await?;
        Ok(true)
    }

    async fn stop_job(&self, id: &str) -> Result<(), RuntimeError> {
        if self.services.stop(id).await? {
            return Ok(());
        }
        self.link.guard.run(json!({"type": "stopJob", "job": id})).await
    }

    async fn abort(&self) -> Result<(), RuntimeError> {
        self.link.guard.run(json!({"type": "cancelling"})).await?;
        // After a plain abort, OMP would begin a new turn with the steering that is still in its queue.
        self.link.rpc.run(json!({"type": "abort_and_restore_queue"})).await?;
        self.end_loop_and_goal().await
    }

    async fn activity(&self) -> Result<Activity, RuntimeError> {
        // Jobs are asked for first. One that reports between the two questions is then seen as a job or as a running turn.
        let standing = replies::standing(&self.link).await?;
        let mut jobs = standing.jobs;
        jobs.extend(self.services.jobs(&standing.services).await);
        self.is_stale.store(standing.is_stale, Ordering::Relaxed);
        self.note_servers(standing.started_servers.into_iter().map(|name| (name, true)));
        let (totals, state) = tokio::try_join!(replies::stats(&self.link), replies::state(&self.link))?;
        *self.last_model.locked() = state.model_id();
        if self.open_thread.has_strayed_to(&state.session_id) {
            self.warn(&format!(
                "OMP has left this thread, and keeps this turn in the thread {}.",
                code_span(&state.session_id)
            ));
        }
        let usage = state.context_usage.as_ref().map(|context| Usage {
            used: context.whole_tokens(),
            size: context.context_window,
            dollars: totals.cost,
        });
        Ok(Activity {
            busy: state.is_busy() || self.link.is_retrying(),
            background: !jobs.is_empty() || standing.is_delivering || state.has_pending_async_work,
            choice: state.choice(),
            jobs,
            cwd: Some(standing.cwd),
            directories: standing.directories,
            title: state.session_name,
            usage,
        })
    }

    async fn rest(&self) {
        let Some(open) = self.open_thread.get() else { return };
        let stamp = blocking(move |disk| disk.stamp(&open.file)).await;
        let mut memory = self.omp.memory.locked();
        let thread = memory.threads.entry(open.thread);
        thread.left = stamp;
        thread.runtime = Arc::downgrade(&self.link);
    }

    async fn rename(&self, title: &str) -> Result<bool, RuntimeError> {
        self.link
            .rpc
            .run(json!({"type": "set_session_name", "name": title}))
            .await?;
        Ok(true)
    }

    async fn fork(&self, file: &Path) -> Result<String, RuntimeError> {
        let source = file.to_owned();
        let place = self.workplace();
        let copied = blocking(move |disk| thread_file::fork(&source, &place, disk)).await;
        copied.map_err(|error| RuntimeError::Failed(format!("the thread could not be copied: {error}")))
    }
}
