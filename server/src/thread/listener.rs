//! A thread as one of its runtimes sees it.

use std::sync::{Arc, Mutex, Weak};

use async_trait::async_trait;
use jiff::Timestamp;
use omp_acp_agents::contract::{
    Answer, EditorReply, EditorRequest, Finish, Listener, Permit, Preview, Proposal, Question, RequestStart,
    RuntimeError, Signal, ToolCall,
};
use omp_acp_base::disk::blocking;
use omp_acp_checkpoint::Owner;
use omp_acp_policy::approval::Ruling;
use omp_acp_policy::authority::Caller;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::rules::Offer;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::jobs::{self, JobFilter};
use super::queue::{QueuedTurn, Work};
use super::rules::{self, StoredRules};
use super::state::{CallDecision, PendingCall};
use super::{Attachment, Message, Thread, changes, plan, questions, turn};
use crate::pool::{Runtime, RuntimeId, ServedThread, stateless};

pub struct ThreadListener {
    thread: Arc<Thread>,
    /// Of the editor whose turn the runtime had last.
    attachment: Arc<Attachment>,
    runtime: Weak<Runtime>,
    id: RuntimeId,
}

/// A call, with all that is needed to decide about it or to ask.
struct PreparedCall {
    pending: Arc<PendingCall>,
    offer: Offer,
    /// Why the project's rules do not count.
    damage: Option<String>,
}

impl ThreadListener {
    pub fn new(thread: Arc<Thread>, attachment: Arc<Attachment>, runtime: &Arc<Runtime>) -> Self {
        Self {
            thread,
            attachment,
            runtime: Arc::downgrade(runtime),
            id: runtime.id,
        }
    }

    async fn prepare(&self, proposal: &Proposal) -> Result<PreparedCall, Refusal> {
        let startup = self.runtime.upgrade().ok_or(Refusal::Unattended)?.startup.clone();
        let view = self.thread.view().await.or(Err(Refusal::Unattended))?;
        let store = self.thread.threads.pool.host.store.clone();
        let id = self.thread.id.clone();
        let mode = view.settings.mode;
        let effect = proposal.effect.clone();
        let user_rules = proposal.user_rules;
        // An "always" answer only ever stands in for a question.
        let may_ask = user_rules.by_rules == Ruling::Prompt || user_rules.by_settings == Ruling::Prompt;
        let (needs, stored) = blocking(move |disk| {
            let stored = if may_ask {
                StoredRules::read(&store, &id, &view.cwd, &startup.confinement.home, disk)
            } else {
                StoredRules::default()
            };
            (effect.needs(&startup.confinement, &disk), stored)
        })
        .await;
        let rules = stored.in_force();
        let offer = Offer::new(mode.to_offer(&rules, &needs), stored.project);
        let pending = PendingCall {
            call: proposal.call.clone(),
            user_rules,
            needs,
            rules,
        };
        Ok(PreparedCall {
            pending: Arc::new(pending),
            offer,
            damage: stored.damage,
        })
    }

    /// Puts a call to the user. An "always" is stored before the call goes on.
    async fn ask_about(
        &self,
        prepared: PreparedCall,
        preview: Preview<'_>,
        question: CancellationToken,
    ) -> Result<(), Refusal> {
        let thread = &self.thread;
        let PreparedCall { pending, offer, damage } = prepared;
        let _closes_question = question.clone().drop_guard();
        if let Some(damage) = damage {
            thread.warn(damage);
        }
        let asking = async {
            let asked = Question::Permission {
                call: pending.call.clone(),
                preview: preview.await,
                offer: offer.clone(),
            };
            questions::ask_editors(thread, &asked).await
        };
        let answer = question.run_until_cancelled(asking).await;
        let answer = answer.unwrap_or(Err(Refusal::Rejected));
        let message = |reply| Message::Answer {
            pending,
            question,
            answer,
            reply,
        };
        let answered = thread.ask(message).await.or(Err(Refusal::Unattended))?;
        if let Some(always) = answered.always {
            rules::keep(thread, always, offer).await;
        }
        answered.verdict
    }

    fn enqueue(&self, report: Work) {
        self.thread.send(Message::Enqueue(QueuedTurn {
            attachment: self.attachment.clone(),
            work: report,
            cancel: self.thread.threads.closing.child_token(),
            reply: None,
        }));
    }
}

impl ServedThread for ThreadListener {
    fn jobs_ended(&self, text: String) {
        self.thread.send(Message::JobsEnded(text));
    }
}

#[async_trait]
impl Listener for ThreadListener {
    fn signal(&self, signal: Signal) {
        if matches!(signal, Signal::Started) {
            self.enqueue(Work::BegunReport { runtime: self.id });
        }
        if let Signal::Answered(Finish::Failed(RuntimeError::Credentials(_)), _) = signal
            && let Some(runtime) = self.runtime.upgrade()
        {
            runtime.note_failed_login();
        }
        self.thread.send(Message::Signal(self.id, signal));
    }

    /// The actor takes its messages in order, so any reply will do.
    async fn caught_up(&self) {
        let _ = self.thread.view().await;
    }

    async fn await_turn(&self, job_started: Option<Timestamp>) -> bool {
        let (go_ahead, has_come) = oneshot::channel();
        self.enqueue(Work::Report {
            runtime: self.id,
            job_started,
            go_ahead,
        });
        has_come.await.unwrap_or(true)
    }

    async fn begin_round(&self, pursuit: String) {
        let sandbox = self.runtime.upgrade().and_then(|runtime| runtime.context.sandbox());
        if let Err(fault) = turn::rounds::begin(&self.thread, &pursuit, sandbox).await {
            self.thread.warn(fault.to_string());
        }
    }

    fn is_followed(&self) -> bool {
        !self.thread.live_editors.borrow().is_empty()
    }

    async fn approve(&self, proposal: Proposal, preview: Preview<'_>) -> Result<Permit, Refusal> {
        let leaves_nothing = stateless::call_leaves_nothing(&proposal);
        let prepared = self.prepare(&proposal).await?;
        let decision = self
            .thread
            .ask(|reply| Message::Propose(prepared.pending.clone(), reply))
            .await;
        let decision = decision.or(Err(Refusal::Unattended))?;
        let was_asked = matches!(decision, CallDecision::Ask(_));
        match decision {
            CallDecision::Decided(verdict) => verdict?,
            CallDecision::Ask(question) => self.ask_about(prepared, preview, question).await?,
        }
        if !leaves_nothing && let Some(runtime) = self.runtime.upgrade() {
            runtime.note_state();
        }
        Ok(Permit { was_asked })
    }

    fn caller(&self) -> Option<Caller> {
        Some(self.attachment.client.caller)
    }

    async fn may_read_beyond(&self, call: Arc<ToolCall>, places: String) -> Result<(), Refusal> {
        plan::ask_to_read(&self.thread, call, places).await
    }

    fn request_start(&self) -> Option<&Mutex<Option<RequestStart>>> {
        Some(&self.thread.request_start)
    }

    async fn review_plan(&self, plan: String) -> bool {
        plan::review(&self.thread, plan).await
    }

    async fn stop_job_elsewhere(&self, id: &str) -> bool {
        let mut others = self.thread.threads.pool.serving(&self.thread.id);
        others.retain(|runtime| runtime.id != self.id && runtime.jobs().iter().any(|job| job.id == id));
        let stopped = jobs::stop_in_each(&self.thread, others, JobFilter::WithId(id)).await;
        stopped.is_ok_and(|jobs| !jobs.is_empty())
    }

    async fn owner(&self, agent_since: Option<Timestamp>) -> Option<Owner> {
        let turn = changes::latest_turn(&self.thread, agent_since).await?;
        Some(changes::owner(&self.thread, turn))
    }

    async fn ask(&self, question: Question) -> Option<Answer> {
        questions::ask(&self.thread, &question).await.ok()
    }

    async fn use_editor(&self, request: EditorRequest) -> EditorReply {
        let attachment = &self.attachment;
        if !attachment.is_present() {
            return None;
        }
        let served = attachment.editor.serve(request);
        attachment.left.run_until_cancelled(served).await?
    }
}
