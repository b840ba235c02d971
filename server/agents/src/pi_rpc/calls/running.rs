//! The calls that were allowed and have not ended, and what they are changing.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;

use jiff::Timestamp;
use omp_acp_base::disk::blocking;
use omp_acp_base::platform;
use omp_acp_base::util::Locked;
use omp_acp_checkpoint::{Named, Owner};
use omp_acp_policy::confinement::Files;
use omp_acp_policy::permission::Effect;
use omp_acp_policy::refusal::Refusal;
use serde::Deserialize;

use super::background::{BackgroundCommand, Work};
use super::writes::CallFile;
use super::{BackgroundCommands, Begin, diffs};
use crate::contract::{BackgroundJob, Signal, ToolKind, Watching};
use crate::pi_rpc::buffers::{self, FileVersions};
use crate::pi_rpc::frames::Message;
use crate::pi_rpc::{RpcRuntime, tools};

/// In the command line of OMP's own daemon, which a call may start.
const OMP_HELPER: &str = "__omp_worker";

/// A call that may run.
#[derive(Default)]
pub struct Allowed {
    pub was_asked: bool,
    /// It may change files that it has not named.
    pub watches_project: bool,
    pub files: Vec<CallFile>,
}

/// A call that has returned, as the guard has it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct End {
    key: String,
    /// Only if the runtime will not report the call's end on stdout.
    result: Option<Box<Message>>,
    /// The commands of the call's agent that are running now.
    jobs: Vec<BackgroundJob>,
}

struct RunningCall {
    id: String,
    tool: String,
    cwd: PathBuf,
    is_in_stream: bool,
    is_subagents: bool,
    /// The name of the one that it starts.
    service: Option<String>,
    began: Timestamp,
    /// All that there were before it ran, if it may start some.
    processes: BTreeSet<u32>,
    allowed: Allowed,
    /// The newer version of each of its files, from before it ran.
    before: Vec<FileVersions>,
    /// The files of earlier calls in its message. The agent formats those as the last call ends.
    earlier_files: Vec<PathBuf>,
    /// Whose turn its changes belong to.
    owner: Option<Owner>,
    watched_project: Option<Watching>,
    watched_files: Option<Watching>,
}

#[derive(Default)]
pub struct RunningCalls {
    table: Mutex<CallTable>,
    pub background: BackgroundCommands,
}

#[derive(Default)]
struct CallTable {
    /// By the guard's key.
    running: HashMap<String, RunningCall>,
    /// Those that are not watched while a question is open.
    paused: Vec<(String, RunningCall)>,
    /// The latest message that has written files, and those files.
    latest_step: (String, Vec<PathBuf>),
}

impl RunningCalls {
    /// Whether the user has said yes to this very call.
    pub(super) fn was_asked(&self, key: &str) -> bool {
        let calls = self.table.locked();
        calls.running.get(key).is_some_and(|call| call.allowed.was_asked)
    }

    /// The real paths that the user has opened for the calls that are running.
    pub fn opened_paths(&self) -> Vec<PathBuf> {
        let calls = self.table.locked();
        let files = calls.running.values().flat_map(|call| &call.allowed.files);
        files.map(|file| file.real.clone()).collect()
    }

    /// Notes the files of a call, and returns those of the earlier calls in its message.
    fn note_step(&self, step: &str, files: &[CallFile]) -> Vec<PathBuf> {
        let mut calls = self.table.locked();
        if files.is_empty() || step.is_empty() {
            return Vec::new();
        }
        if calls.latest_step.0 != step {
            calls.latest_step = (step.to_owned(), Vec::new());
        }
        let mut earlier = calls.latest_step.1.clone();
        earlier.retain(|path| files.iter().all(|file| file.path != *path));
        calls.latest_step.1.clone_from(&earlier);
        calls.latest_step.1.extend(files.iter().map(|file| file.path.clone()));
        earlier
    }
}

impl RunningCall {
    fn new(begin: &Begin, allowed: Allowed) -> Self {
        Self {
            id: begin.id.clone(),
            tool: begin.tool.clone(),
            cwd: begin.cwd.clone(),
            is_in_stream: begin.is_in_stream(),
            is_subagents: begin.subagent.is_some(),
            service: begin.service().map(str::to_owned),
            began: Timestamp::now(),
            processes: BTreeSet::new(),
            allowed,
            before: Vec::new(),
            earlier_files: Vec::new(),
            owner: None,
            watched_project: None,
            watched_files: None,
        }
    }

    async fn read_files(&mut self, runtime: &RpcRuntime) -> Result<(), String> {
        self.before.clear();
        for file in &self.allowed.files {
            self.before.push(buffers::version_to_change(runtime, &file.path).await?);
        }
        Ok(())
    }

    async fn watch(&mut self, runtime: &RpcRuntime) {
        let Some(owner) = &self.owner else { return };
        let host = &runtime.context.host;
        if self.allowed.watches_project {
            let startup = runtime.startup();
            let watching = Watching::project(host, owner.clone(), &startup.spec);
            let (watching, processes) = tokio::join!(watching, blocking(platform::process_ids));
            self.watched_project = Some(watching);
            self.processes = processes;
        }
        let mut files = Vec::new();
        for version in &self.before {
            let text = version.unsaved.clone();
            let path = version.path.clone();
            files.push(Named { path, text });
        }
        for path in self.earlier_files.iter().cloned() {
            files.push(Named { path, text: None });
        }
        if !files.is_empty() {
            self.watched_files = Some(Watching::files(host, owner.clone(), files).await);
        }
    }

    async fn stop_watching(&mut self) {
        for watching in [self.watched_files.take(), self.watched_project.take()]
            .into_iter()
            .flatten()
        {
            watching.end().await;
        }
    }

    /// Takes the watch of the project, if the call has left something running. `jobs` are all of its agent's.
    async fn take_background(
        &mut self,
        mut jobs: Vec<BackgroundJob>,
        runtime: &RpcRuntime,
    ) -> Option<BackgroundCommand> {
        self.watched_project.as_ref()?;
        jobs.retain(|job| job.started >= Some(self.began.as_millisecond()));
        let work = match self.service.take() {
            Some(name) => Work::Service(name),
            None if jobs.is_empty() => Work::Processes(self.orphans(runtime).await?),
            None if self.is_subagents => Work::SubagentsJobs,
            None => Work::Jobs(jobs),
        };
        let watched = Some((self.owner.clone()?, self.watched_project.take()?));
        Some(BackgroundCommand {
            work,
            added: Instant::now(),
            watched,
        })
    }

    /// The processes that the runtime's keeper has adopted since the call began, if there are any.
    async fn orphans(&mut self, runtime: &RpcRuntime) -> Option<Vec<u32>> {
        let keeper = (*runtime.context.keeper.locked())?;
        let known = std::mem::take(&mut self.processes);
        let mut adopted = blocking(move |disk| platform::new_children(keeper, &known, disk)).await;
        adopted.retain(|(_, line)| !line.contains(OMP_HELPER));
        let orphans: Vec<u32> = adopted.into_iter().map(|(id, _)| id).collect();
        (!orphans.is_empty()).then_some(orphans)
    }
}

/// Watches what an allowed call changes. Returns whether its end is of any interest.
pub(super) async fn begin(runtime: &RpcRuntime, begin: &Begin, allowed: Allowed) -> Result<bool, String> {
    let changes_files = allowed.watches_project || !allowed.files.is_empty();
    if !changes_files && !allowed.was_asked {
        return Ok(false);
    }
    let mut call = RunningCall::new(begin, allowed);
    call.read_files(runtime).await?;
    if begin.tool == "write" {
        for version in &call.before {
            buffers::refuse_to_overwrite_unseen(runtime, version)?;
        }
    }
    // A copy knows by itself what has changed in it.
    if changes_files
        && !runtime.is_sandboxed()
        && let Some(listener) = runtime.context.listener()
    {
        call.owner = listener.owner(begin.subagent.and_then(|agent| agent.since)).await;
    }
    call.earlier_files = runtime.calls.note_step(&begin.step, &call.allowed.files);
    call.watch(runtime).await;
    if begin.tool == "edit" {
        for version in &call.before {
            buffers::save_for_edit(runtime, version).await?;
        }
    }
    if call.allowed.watches_project {
        runtime.buffers().locked().begin_command();
    }
    runtime.calls.table.locked().running.insert(begin.key.clone(), call);
    Ok(true)
}

/// For a call that changes nothing. It may read `paths` until it ends.
pub(super) fn begin_reading(runtime: &RpcRuntime, begin: &Begin, paths: Vec<PathBuf>) {
    let allowed = Allowed {
        files: paths.into_iter().map(CallFile::at).collect(),
        ..Allowed::default()
    };
    let call = RunningCall::new(begin, allowed);
    runtime.calls.table.locked().running.insert(begin.key.clone(), call);
}

pub async fn end(runtime: &RpcRuntime, End { key, result, jobs }: End) {
    let listed_at = Instant::now();
    let Some(mut call) = runtime.calls.table.locked().running.remove(&key) else {
        return;
    };
    if call.allowed.watches_project {
        runtime.buffers().locked().end_command();
    }
    if let Some(sandbox) = runtime.context.sandbox() {
        let written: Vec<PathBuf> = call.before.iter().map(|file| file.path.clone()).collect();
        blocking(move |disk| sandbox.note_written(written, disk)).await;
    }
    let mut changes = Vec::new();
    for before in std::mem::take(&mut call.before) {
        changes.extend(diffs::change(runtime, before, call.tool == "edit").await);
    }
    let background = &runtime.calls.background;
    if !call.is_subagents {
        background.follow_commands(&jobs, listed_at).await;
    }
    if let Some(command) = call.take_background(jobs, runtime).await {
        background.add(command);
    }
    call.stop_watching().await;
    if call.is_in_stream {
        // The stream shows the changes when the call's end comes on stdout.
        if !changes.is_empty() {
            runtime.stream.locked().changes.insert(call.id, changes);
        }
        return;
    }
    let unfinished = Message {
        is_error: true,
        ..Message::default()
    };
    let result = Message {
        tool_call_id: call.id,
        tool_name: call.tool,
        ..result.map_or(unfinished, |result| *result)
    };
    if let Some(end) = tools::ended(result, changes, &call.cwd).into_iter().next() {
        runtime.context.signal(Signal::Show(end));
    }
}

/// Stops watching the calls that are allowed, and have yet to run.
pub(super) async fn pause(runtime: &RpcRuntime) {
    let waiting: Vec<_> = runtime.calls.table.locked().running.drain().collect();
    for (key, mut call) in waiting {
        call.stop_watching().await;
        runtime.calls.table.locked().paused.push((key, call));
    }
}

pub(super) async fn resume(runtime: &RpcRuntime) {
    let paused = std::mem::take(&mut runtime.calls.table.locked().paused);
    for (key, mut call) in paused {
        // Only an editor's buffer can be in conflict, and such an agent has none.
        let _ = call.read_files(runtime).await;
        call.watch(runtime).await;
        runtime.calls.table.locked().running.insert(key, call);
    }
}

/// For an agent that may write some time after its call was allowed. Asks again if the path now leads elsewhere.
pub async fn check_write(runtime: &RpcRuntime, path: &Path) -> Result<(), String> {
    let allowed = {
        let calls = runtime.calls.table.locked();
        let mut files = calls.running.values().flat_map(|call| &call.allowed.files);
        files.find(|file| file.path == path).map(|file| file.real.clone())
    };
    let Some(allowed) = allowed else { return Ok(()) };
    let named = path.to_owned();
    let real = blocking(move |disk| disk.resolve(&named)).await;
    if real == allowed {
        return Ok(());
    }
    let title = format!("Write {}", real.display());
    let effect = Effect::Writes(vec![real]);
    let asked = runtime
        .context
        .approve_own("write", ToolKind::Edit, &title, Vec::new(), effect);
    asked.await.map_err(Refusal::explained)
}
