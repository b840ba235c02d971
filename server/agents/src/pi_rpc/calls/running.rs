//! The calls that were allowed and have not ended, and what they are changing.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use omp_acp_base::disk::blocking;
use omp_acp_base::util::Locked;
use omp_acp_checkpoint::{Named, Owner};
use omp_acp_policy::confinement::Files;
use omp_acp_policy::permission::Effect;
use omp_acp_policy::refusal::Refusal;

use super::writes::CallFile;
use super::{Begin, diffs};
use crate::contract::{Signal, ToolKind, Watching};
use crate::pi_rpc::buffers::{self, FileVersions};
use crate::pi_rpc::frames::Message;
use crate::pi_rpc::{RpcRuntime, tools};

/// A call that may run.
#[derive(Default)]
pub struct Allowed {
    pub was_asked: bool,
    /// It may change files that it has not named.
    pub watches_project: bool,
    pub files: Vec<CallFile>,
}

struct RunningCall {
    id: String,
    tool: String,
    cwd: PathBuf,
    is_in_stream: bool,
    allowed: Allowed,
    /// The newer version of each of its files, from before it ran.
    before: Vec<FileVersions>,
    /// The files of earlier calls in its message. The agent formats those as the last call ends.
    earlier_files: Vec<PathBuf>,
    /// Whose turn its changes belong to.
    owner: Option<Owner>,
    watchings: Vec<Watching>,
}

#[derive(Default)]
pub struct RunningCalls(Mutex<CallTable>);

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
        let calls = self.0.locked();
        calls.running.get(key).is_some_and(|call| call.allowed.was_asked)
    }

    /// The real paths that the user has opened for the calls that are running.
    pub fn opened_paths(&self) -> Vec<PathBuf> {
        let calls = self.0.locked();
        let files = calls.running.values().flat_map(|call| &call.allowed.files);
        files.map(|file| file.real.clone()).collect()
    }

    /// Notes the files of a call, and returns those of the earlier calls in its message.
    fn note_step(&self, step: &str, files: &[CallFile]) -> Vec<PathBuf> {
        let mut calls = self.0.locked();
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
            allowed,
            before: Vec::new(),
            earlier_files: Vec::new(),
            owner: None,
            watchings: Vec::new(),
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
            let watching = Watching::project(host, owner.clone(), &runtime.startup().spec).await;
            self.watchings.push(watching);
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
            self.watchings.push(Watching::files(host, owner.clone(), files).await);
        }
    }

    async fn stop_watching(&mut self) {
        while let Some(watching) = self.watchings.pop() {
            watching.end().await;
        }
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
    runtime.calls.0.locked().running.insert(begin.key.clone(), call);
    Ok(true)
}

/// For a call that changes nothing. It may read `paths` until it ends.
pub(super) fn begin_reading(runtime: &RpcRuntime, begin: &Begin, paths: Vec<PathBuf>) {
    let allowed = Allowed {
        files: paths.into_iter().map(CallFile::at).collect(),
        ..Allowed::default()
    };
    let call = RunningCall::new(begin, allowed);
    runtime.calls.0.locked().running.insert(begin.key.clone(), call);
}

/// `result` is given only if the runtime will not report the call's end on stdout.
pub async fn end(runtime: &RpcRuntime, key: &str, result: Option<Box<Message>>) {
    let Some(mut call) = runtime.calls.0.locked().running.remove(key) else {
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
    let waiting: Vec<_> = runtime.calls.0.locked().running.drain().collect();
    for (key, mut call) in waiting {
        call.stop_watching().await;
        runtime.calls.0.locked().paused.push((key, call));
    }
}

pub(super) async fn resume(runtime: &RpcRuntime) {
    let paused = std::mem::take(&mut runtime.calls.0.locked().paused);
    for (key, mut call) in paused {
        // Only an editor's buffer can be in conflict, and such an agent has none.
        let _ = call.read_files(runtime).await;
        call.watch(runtime).await;
        runtime.calls.0.locked().running.insert(key, call);
    }
}

/// For an agent that may write some time after its call was allowed. Asks again if the path now leads elsewhere.
pub async fn check_write(runtime: &RpcRuntime, path: &Path) -> Result<(), String> {
    let allowed = {
        let calls = runtime.calls.0.locked();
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
