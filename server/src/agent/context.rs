//! A runtime's way to its thread, and to the end of its processes.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};

use omp_acp_policy::approval::UserRules;
use omp_acp_policy::commands;
use omp_acp_policy::refusal::Refusal;
use serde_json::Value;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use super::{
    Catalog, Event, Host, Listener, Proposal, RuntimeError, Signal, Spec, ToolCall, ToolContent, ToolKind, ToolResult,
};
use crate::agents::pi_rpc::history::journal::Journal;
use crate::util::Locked;

/// What a runtime's own tasks share with its handle.
pub struct RuntimeContext {
    pub host: Arc<Host>,
    pub stop: CancellationToken,
    pub keeper: Mutex<Option<u32>>,
    /// The runtime, if these are the context of just one of its processes.
    parent: Option<Arc<RuntimeContext>>,
    pub release: OnceLock<String>,
    /// The latest lines on its stderr.
    pub last_words: Mutex<VecDeque<String>>,
    pub exit: SetOnce<RuntimeError>,
    pub listener: Mutex<Option<Arc<dyn Listener>>>,
}

impl RuntimeContext {
    pub fn new(host: Arc<Host>) -> Arc<Self> {
        let stop = CancellationToken::new();
        Arc::new(Self {
            host,
            stop,
            parent: None,
            keeper: Mutex::default(),
            release: OnceLock::new(),
            last_words: Mutex::default(),
            exit: SetOnce::new(),
            listener: Mutex::default(),
        })
    }

    /// For one process of a runtime that has several in turn. It can end without the runtime ending.
    pub fn child(self: &Arc<Self>) -> Arc<Self> {
        let (host, stop, parent) = (self.host.clone(), self.stop.child_token(), Some(self.clone()));
        Arc::new(Self {
            host,
            stop,
            parent,
            keeper: Mutex::default(),
            release: OnceLock::new(),
            last_words: Mutex::default(),
            exit: SetOnce::new(),
            listener: Mutex::default(),
        })
    }

    pub fn note_keeper(&self, pid: Option<u32>) {
        *self.parent.as_deref().unwrap_or(self).keeper.locked() = pid;
    }

    pub fn log_last_words(&self) {
        self.last_words.locked().iter().for_each(|line| tracing::warn!(?line, "the runtime printed"));
    }

    pub fn listener(&self) -> Option<Arc<dyn Listener>> {
        self.parent.as_deref().unwrap_or(self).listener.locked().clone()
    }

    /// Whether a prompt may go to the agent. If it is a command that read-only refuses, the turn ends here.
    pub fn admit_command(&self, spec: &Spec, catalog: &Catalog, text: &str) -> bool {
        let known = catalog.commands.iter().flat_map(|command| {
            command.aliases.iter().chain([&command.name]).map(|name| (name.as_str(), command.harmless))
        });
        let refusal = commands::admit(text, known).err().filter(|_| spec.confined);
        if let Some(refusal) = refusal {
            self.signal(Signal::Refused(refusal, format!("/{}", commands::name(text).unwrap_or_default())));
            self.signal(Signal::Ended);
        }
        refusal.is_none()
    }

    /// Signals, and stores what is shown if the agent leaves its history to us.
    pub fn record(&self, journal: &Mutex<Option<Journal>>, signal: Signal) {
        let stored = match (&signal, journal.locked().as_mut()) {
            (Signal::Show(event), Some(journal)) => journal.record(event),
            _ => Ok(()),
        };
        self.signal(signal);
        if let Err(error) = stored {
            self.signal(Signal::Show(Event::aside(&format!("This part of the thread could not be stored: {error}"))));
        }
    }

    /// Asks about an action that is not one of the agent's tool calls, and shows it as one.
    pub async fn approve_own(
        &self,
        name: &str,
        kind: ToolKind,
        title: &str,
        preview: Vec<ToolContent>,
    ) -> Result<(), Refusal> {
        let id = format!("permission-{}", uuid::Uuid::now_v7());
        let call = ToolCall {
            id: id.clone(),
            name: name.to_owned(),
            kind,
            title: title.to_owned(),
            locations: Vec::new(),
            input: Value::Null,
        };
        let proposal = Proposal { call: Arc::new(call), preview, user_rules: UserRules::UNASKED };
        let verdict = self.listener().ok_or(Refusal::Unattended)?.approve(proposal).await.map(drop);
        let reason = verdict.map_or_else(Refusal::explained, |()| "Allowed.".to_owned());
        self.signal(Signal::Show(Event::ToolEnded(Arc::new(ToolResult {
            failed: verdict.is_err(),
            ..ToolResult::failure(id, reason)
        }))));
        verdict
    }

    /// Ends the turn with the output of a command that we have carried out for the agent.
    pub fn say(&self, text: &str) {
        self.signal(Signal::Show(Event::Text(format!("{text}\n"))));
        self.signal(Signal::Ended);
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(listener) = self.listener() {
            listener.signal(signal);
        }
    }

    pub async fn exited(&self) -> RuntimeError {
        self.exit.wait().await.clone()
    }

    /// The first cause is the one that is told.
    pub fn exit(&self, cause: RuntimeError) {
        let _ = self.exit.set(cause);
        self.stop.cancel();
        let listener = self.listener.locked().take();
        drop(listener);
    }

    /// Runs `work` for as long as the runtime lives.
    pub fn spawn(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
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
