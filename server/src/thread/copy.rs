//! A thread's copy of its directories, as its turns and its commands use it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use omp_acp_agents::startup::Spec;
use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::util::path_list;
use omp_acp_policy::confinement::Confinement;
use omp_acp_sandbox::{Sandbox, SandboxSpec, Sandboxes, Waiting};

use super::commands::CommandContext;
use super::{Fault, Thread, Threads, changes, placement};
use crate::pool::{Ending, Lease};

/// The copy while a command works on it.
#[derive(Clone)]
pub struct OpenCopy {
    pub sandbox: Arc<Sandbox>,
    /// The thread's directories, in the user's files.
    pub confinement: Arc<Confinement>,
}

impl Threads {
    /// Runs `work` where it may block.
    pub(super) async fn with_copies<T: Send + 'static>(
        &self,
        thread: &str,
        work: impl FnOnce(&Sandboxes, &str, Disk) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let host = self.pool.host.clone();
        let thread = thread.to_owned();
        blocking(move |disk| work(&host.sandboxes, &thread, disk))
            .await
            .map_err(Fault::Copy)
    }

    /// A runtime in a sandbox must have the thread's copy, if there is one.
    pub(super) async fn with_own_copy(&self, thread: &str, mut spec: Spec) -> Result<Spec, Fault> {
        if spec.profile.is_sandboxed() {
            spec.copy = self.with_copies(thread, Sandboxes::copy_of).await?;
        }
        Ok(spec)
    }

    /// What waits at or below these paths, or anywhere if there are none.
    pub(super) async fn waiting(&self, thread: &str, paths: Vec<PathBuf>) -> Result<Waiting, Fault> {
        self.with_copies(thread, move |copies, thread, disk| copies.waiting(thread, &paths, disk))
            .await
    }
}

/// Before a prompt: ends a sandbox that no longer shows the user's dependencies whole, unless jobs are running in it.
pub async fn renew_if_stale(thread: &Thread, cwd: &Path) {
    let pool = &thread.threads.pool;
    let Some(sandbox) = pool
        .serving(&thread.id)
        .iter()
        .find_map(|runtime| runtime.context.sandbox())
    else {
        return;
    };
    let asked = sandbox.clone();
    let folders = blocking(move |disk| asked.reinstalled(disk)).await;
    if folders.is_empty() {
        return;
    }
    if pool.has_background(&thread.id) {
        let names = path_list(&folders, cwd);
        return thread.warn(format!(
            "You have changed {names}. The sandbox sees that whole once its jobs have ended: use `/stop`."
        ));
    }
    pool.end_and_wait(&Ending::Reinstalled(&thread.id)).await;
    blocking(move |disk| sandbox.stop(disk)).await;
}

/// Makes the copy that this runtime works on the thread's own, and the runtime with it.
pub async fn adopt(thread: &Thread, lease: &Lease) -> Result<(), Fault> {
    let runtime = &lease.runtime;
    if !runtime.startup.spec.profile.is_sandboxed() {
        return Ok(());
    }
    runtime.driver().await?;
    let Some(sandbox) = runtime.context.sandbox() else {
        return Err(runtime.context.exited().await.into());
    };
    runtime.note_state();
    let adopt = move |copies: &Sandboxes, thread: &str, disk| copies.adopt(&sandbox, thread, disk);
    thread.threads.with_copies(&thread.id, adopt).await
}

/// `None` if the thread has no copy.
pub async fn open(context: &CommandContext<'_>) -> Result<Option<OpenCopy>, Fault> {
    let CommandContext {
        thread,
        attachment,
        view,
        ..
    } = context;
    let threads = &thread.threads;
    let added = view.settings.directories(&attachment.more_directories);
    let spec = placement::spec(
        threads,
        &attachment.client,
        &view.cwd,
        &added,
        view.settings.mode.in_force(),
    )
    .await?;
    let agent = threads.pool.agent.clone();
    let opened = threads.with_copies(&thread.id, move |copies, thread, disk| {
        let Some(id) = copies.copy_of(thread, disk)? else {
            return Ok(None);
        };
        let files = agent.user_files(&spec.environment, disk);
        let confinement = Arc::new(files.confinement(&spec, &agent.host().store, disk));
        // It has the directories that it has had.
        let wanted = SandboxSpec {
            directories: Vec::new(),
            ..spec.for_sandbox(&confinement, Vec::new())
        };
        let sandbox = copies.open(Some(&id), wanted, disk)?;
        Ok(Some(OpenCopy { sandbox, confinement }))
    });
    opened.await
}

impl OpenCopy {
    /// Runs `work` where it may block.
    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, Disk) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let copy = self.clone();
        blocking(move |disk| work(&copy, disk)).await.map_err(Fault::Copy)
    }
}

/// What the model is told in another mode, if anything waits.
pub async fn note_for_model(thread: &Thread, cwd: &Path) -> Result<Option<String>, Fault> {
    let last_seen = |copies: &Sandboxes, thread: &str, disk| copies.last_seen_waiting(thread, &[], disk);
    let waiting = thread.threads.with_copies(&thread.id, last_seen).await?;
    if waiting.is_empty() {
        return Ok(None);
    }
    let files = waiting.changes.files().map(|(path, _)| path).chain(&waiting.ignored);
    let all: Vec<String> = [path_list(files, cwd)].into_iter().chain(waiting.commits).collect();
    Ok(Some(format!(
        "You now work in the user's own files. What you changed earlier in the sandbox is not in them: it waits in \
         the sandbox's copy until the user runs /apply. It concerns {}.",
        all.join(", ")
    )))
}

/// Such as "2 files and the commits of `main`".
pub fn describe(waiting: &Waiting) -> String {
    let files = changes::count_files(&waiting.changes);
    let commits = waiting.commits.join(", ");
    match (waiting.changes.files().next(), commits.is_empty()) {
        (_, true) => files,
        (None, false) => format!("the commits of {commits}"),
        (Some(_), false) => format!("{files} and the commits of {commits}"),
    }
}

/// The sentences that say what still waits.
pub fn still_waiting(waiting: &Waiting, cwd: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    if waiting.can_be_applied() {
        let what = describe(waiting);
        lines.push(format!(
            "Waiting in the sandbox: {what}. Use `/diff`, `/apply` or `/discard`."
        ));
    }
    lines.extend(about_ignored(&waiting.ignored, cwd));
    lines
}

pub fn about_ignored(ignored: &[PathBuf], cwd: &Path) -> Option<String> {
    let sentence = || {
        format!(
            "Ignored by git, and so applied only by `/apply PATH`: {}.",
            path_list(ignored, cwd)
        )
    };
    (!ignored.is_empty()).then(sentence)
}
