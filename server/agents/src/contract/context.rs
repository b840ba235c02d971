//! A runtime's way to its thread, and to the end of its processes.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use futures::future::BoxFuture;
use omp_acp_base::util::Locked;
use omp_acp_policy::approval::UserRules;
use omp_acp_policy::authority::Caller;
use omp_acp_policy::permission::Effect;
use omp_acp_policy::profile::Profile;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::{commands, limits};
use omp_acp_sandbox::Sandbox;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use super::{
    Catalog, Event, Feature, Host, Listener, Proposal, RuntimeError, Signal, ToolCall, ToolContent, ToolKind,
    ToolResult,
};
use crate::startup::{Spec, Startup};

/// What a runtime's own tasks share with its handle.
pub struct RuntimeContext {
    pub host: Arc<Host>,
    /// As it was started. It may have moved since.
    pub startup: Arc<Startup>,
    pub stop: CancellationToken,
    /// The id of the process that keeps the runtime's processes.
    pub keeper: Mutex<Option<u32>>,
    /// The runtime, if this is the context of just one of its processes.
    parent: Option<Arc<Self>>,
    pub release: OnceLock<String>,
    /// The latest lines on its stderr.
    pub(crate) stderr_tail: Mutex<VecDeque<String>>,
    /// What this release goes without.
    lost: Mutex<BTreeSet<Feature>>,
    catalog: Mutex<Arc<Catalog>>,
    exit: SetOnce<RuntimeError>,
    listener: Mutex<Option<Arc<dyn Listener>>>,
    /// The one that it runs in, until it ends.
    sandbox: Mutex<Option<Arc<Sandbox>>>,
    /// The loop or the goal of its open thread, in words.
    pursuit: Mutex<Option<String>>,
    frames: AtomicU64,
    is_retired: AtomicBool,
}

impl RuntimeContext {
    pub fn new(host: Arc<Host>, startup: Arc<Startup>) -> Self {
        Self {
            host,
            startup,
            stop: CancellationToken::new(),
            keeper: Mutex::default(),
            parent: None,
            release: OnceLock::new(),
            stderr_tail: Mutex::default(),
            lost: Mutex::default(),
            catalog: Mutex::default(),
            exit: SetOnce::new(),
            listener: Mutex::default(),
            sandbox: Mutex::default(),
            pursuit: Mutex::default(),
            frames: AtomicU64::new(0),
            is_retired: AtomicBool::new(false),
        }
    }

    /// For one process of a runtime that has several in turn. It can end without the runtime ending.
    pub(crate) fn child(self: &Arc<Self>) -> Arc<Self> {
        let fresh = Self::new(self.host.clone(), self.startup.clone());
        Arc::new(Self {
            stop: self.stop.child_token(),
            parent: Some(self.clone()),
            ..fresh
        })
    }

    pub fn spec(&self) -> &Arc<Spec> {
        &self.startup.spec
    }

    pub fn sandbox(&self) -> Option<Arc<Sandbox>> {
        self.sandbox.locked().clone()
    }

    pub(crate) fn enter_sandbox(&self, sandbox: Arc<Sandbox>) {
        *self.sandbox.locked() = Some(sandbox);
    }

    pub(crate) fn leave_sandbox(&self) {
        self.sandbox.locked().take();
    }

    pub fn pursuit(&self) -> Option<String> {
        self.pursuit.locked().clone()
    }

    pub(crate) fn note_pursuit(&self, pursuit: Option<String>) {
        *self.pursuit.locked() = pursuit;
    }

    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        self.catalog.locked().clone()
    }

    pub(crate) fn change_catalog(&self, change: impl FnOnce(&mut Catalog)) {
        change(Arc::make_mut(&mut self.catalog.locked()));
        self.signal(Signal::CatalogChanged(self.catalog()));
    }

    pub(crate) fn note_lost<'a>(&self, features: impl IntoIterator<Item = &'a Feature>) {
        self.lost.locked().extend(features);
    }

    pub fn lost(&self) -> BTreeSet<Feature> {
        self.lost.locked().clone()
    }

    pub(crate) fn has_lost(&self, feature: Feature) -> bool {
        self.lost.locked().contains(&feature)
    }

    /// A runtime that has exited takes no new listener.
    pub fn listen(&self, mut listener: Option<Arc<dyn Listener>>) {
        if self.exit.initialized() {
            listener = None;
        }
        // The previous listener is dropped only after the lock has been released.
        let previous = std::mem::replace(&mut *self.listener.locked(), listener);
        drop(previous);
    }

    /// To be awaited for each frame, so that a runtime cannot get further ahead of its thread than the limit.
    pub(crate) async fn keep_pace(&self) {
        let frames = self.frames.fetch_add(1, Ordering::Relaxed);
        if !frames.is_multiple_of(limits::FRAMES_AHEAD) {
            return;
        }
        if let Some(listener) = self.listener() {
            listener.caught_up().await;
        }
    }

    /// The context of the whole runtime, where this may be that of one of its processes.
    fn whole_runtime(&self) -> &Self {
        self.parent.as_deref().unwrap_or(self)
    }

    pub(crate) fn note_keeper(&self, pid: Option<u32>) {
        *self.whole_runtime().keeper.locked() = pid;
    }

    pub(crate) fn log_stderr_tail(&self) {
        for line in &*self.stderr_tail.locked() {
            tracing::warn!(?line, "the runtime printed");
        }
    }

    pub fn listener(&self) -> Option<Arc<dyn Listener>> {
        self.whole_runtime().listener.locked().clone()
    }

    /// Who has sent the turn, if this runtime serves the mode `plan`.
    pub(crate) fn planner(&self) -> Option<Caller> {
        if self.spec().profile != Profile::Plan {
            return None;
        }
        self.listener()?.caller()
    }

    /// Whether a prompt may go to the agent. If it is a command that read-only refuses, the turn ends here.
    pub(crate) fn admit_command(&self, text: &str) -> bool {
        if !self.spec().profile.only_reads() {
            return true;
        }
        let is_owners_plan = self.planner().is_some_and(Caller::is_owner);
        let catalog = self.catalog();
        let mut known = Vec::new();
        for command in &catalog.commands {
            let harmless = if is_owners_plan {
                command.harmless.in_owners_plan()
            } else {
                command.harmless
            };
            known.extend(command.all_names().map(|name| (name, harmless)));
        }
        let Err(refusal) = commands::admit(text, known) else {
            return true;
        };
        let name = commands::name(text).unwrap_or_default();
        self.refuse_command(refusal, name);
        false
    }

    /// Ends the turn of a slash command that may not run.
    pub(crate) fn refuse_command(&self, refusal: Refusal, name: &str) {
        self.signal(Signal::Refused(refusal, format!("/{name}")));
        self.signal(Signal::Ended);
    }

    /// Asks about an action that is not one of the agent's tool calls, and shows it as one.
    pub(crate) async fn approve_own(
        &self,
        name: &str,
        kind: ToolKind,
        title: &str,
        preview: Vec<ToolContent>,
        effect: Effect,
    ) -> Result<(), Refusal> {
        let proposal = Proposal {
            call: Arc::new(ToolCall::own(name, kind, title)),
            user_rules: UserRules::UNASKED,
            effect,
        };
        self.approve_shown(proposal, preview).await
    }

    /// The same for a call that is described already.
    pub(crate) async fn approve_shown(&self, proposal: Proposal, preview: Vec<ToolContent>) -> Result<(), Refusal> {
        let id = proposal.call.id.clone();
        let listener = self.listener().ok_or(Refusal::Unattended)?;
        let verdict = listener.approve(proposal, Box::pin(async { preview })).await;
        let result = match verdict {
            Ok(_) => ToolResult {
                failed: false,
                ..ToolResult::failure(id, "Allowed.".to_owned())
            },
            Err(refusal) => ToolResult::failure(id, refusal.explained()),
        };
        self.signal(Signal::Show(Event::ToolEnded(Arc::new(result))));
        verdict?;
        Ok(())
    }

    /// Ends the turn with the output of a command that we have carried out for the agent.
    pub(crate) fn say(&self, text: &str) {
        self.signal(Signal::Show(Event::Text(format!("{text}\n"))));
        self.signal(Signal::Ended);
    }

    pub(crate) fn warn(&self, text: &str) {
        self.signal(Signal::Show(Event::warning(text)));
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(listener) = self.listener() {
            listener.signal(signal);
        }
    }

    pub async fn exited(&self) -> RuntimeError {
        self.exit.wait().await.clone()
    }

    /// If it is called more than once, the user is told the first cause.
    pub fn exit(&self, cause: RuntimeError) {
        let _ = self.exit.set(cause);
        self.stop.cancel();
        self.listen(None);
    }

    /// Ends the runtime on purpose, where that is the only way to close a thread's history. It is no crash.
    pub(crate) async fn retire(&self) {
        self.is_retired.store(true, Ordering::Relaxed);
        self.stop.cancel();
        self.exited().await;
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::Relaxed)
    }

    /// Runs `work` for as long as the runtime lives.
    pub fn spawn(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
        self.spawn_boxed(Box::pin(work));
    }

    /// Not generic, so that the machinery of a task is compiled once.
    fn spawn_boxed(self: &Arc<Self>, work: BoxFuture<'static, ()>) {
        let context = self.clone();
        self.host.tasks.spawn(async move {
            tokio::select! {
                biased;
                () = work => {}
                _ = context.exit.wait() => {}
            }
        });
    }
}
