//! A thread as one of its runtimes sees it, and the way from a question to whoever is attached.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use omp_acp_policy::approval::Ruling;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::rules::Offer;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::actor::Change;
use super::notifier::Notice;
use super::permissions::StoredRules;
use super::state::Proposed;
use super::turn::{Act, Job, Work};
use super::{Attachment, Message, Reply, Thread};
use crate::contract::{Answer, EditorReply, EditorRequest, Event, Listener, Permit, Proposal, Question, Signal};
use crate::disk::blocking;
use crate::pool::{Runtime, RuntimeId};
use crate::startup::Services;
use crate::store::{self, Backup};

pub struct ThreadListener {
    pub thread: Arc<Thread>,
    /// Of the editor whose turn the runtime had last.
    pub attachment: Arc<Attachment>,
    pub runtime: Weak<Runtime>,
    pub id: RuntimeId,
}

/// A call, with all that is needed to decide about it or to ask.
struct Weighed {
    act: Arc<Act>,
    offer: Offer,
    /// Why the project's rules do not count.
    damage: Option<String>,
}

impl ThreadListener {
    async fn weigh(&self, proposal: &Proposal) -> Result<Weighed, Refusal> {
        let startup = self.runtime.upgrade().ok_or(Refusal::Unattended)?.startup.clone();
        let view = self.thread.view().await.or(Err(Refusal::Unattended))?;
        let store = self.thread.threads.pool.host.store.clone();
        let id = self.thread.id.clone();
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
        let offer = Offer::new(rules.to_offer(view.settings.mode, &needs), stored.project);
        let act = Arc::new(Act {
            call: proposal.call.clone(),
            user_rules,
            needs,
            rules,
        });
        Ok(Weighed {
            act,
            offer,
            damage: stored.damage,
        })
    }

    /// Puts a call to the user. An "always" is stored before the call goes on.
    async fn ask_about(
        &self,
        proposal: Proposal,
        weighed: Weighed,
        question: CancellationToken,
    ) -> Result<(), Refusal> {
        let thread = &self.thread;
        let Weighed { act, offer, damage } = weighed;
        let _closes = question.clone().drop_guard();
        if let Some(damage) = damage {
            thread.send(Message::Show(Event::Warning(damage)));
        }
        let asked = Question::Permission(proposal, offer.clone());
        let answer = question
            .run_until_cancelled(thread.ask_editors(&asked))
            .await
            .unwrap_or(Err(Refusal::Rejected));
        let answered = thread
            .ask(|reply| Message::Answer {
                act,
                question,
                answer,
                reply,
            })
            .await
            .or(Err(Refusal::Unattended))?;
        if let Some(always) = answered.always
            && let Err(error) = thread.keep_answer(always, &offer).await
        {
            thread.send(Message::Show(Event::Warning(format!(
                "The answer holds for this call only: {error}"
            ))));
        }
        answered.verdict
    }

    fn report(&self, go_ahead: Option<oneshot::Sender<()>>) {
        let (attachment, cancel) = (self.attachment.clone(), self.thread.threads.closing.child_token());
        self.thread.send(Message::Enqueue(Job {
            attachment,
            work: Work::Report(self.id, go_ahead),
            cancel,
            reply: None,
        }));
    }
}

#[async_trait]
impl Listener for ThreadListener {
    fn signal(&self, signal: Signal) {
        if matches!(signal, Signal::Started) {
            self.report(None);
        }
        self.thread.send(Message::Signal(self.id, signal));
    }

    async fn caught_up(&self) {
        let _ = self.thread.view().await;
    }

    async fn await_turn(&self) {
        let (go_ahead, has_come) = oneshot::channel();
        self.report(Some(go_ahead));
        let _ = has_come.await;
    }

    fn is_followed(&self) -> bool {
        !self.thread.attendants.borrow().is_empty()
    }

    async fn approve(&self, proposal: Proposal) -> Result<Permit, Refusal> {
        let only_reads = proposal.user_rules.only_reads;
        let weighed = self.weigh(&proposal).await?;
        let proposed = self
            .thread
            .ask(|reply| Message::Propose(weighed.act.clone(), reply))
            .await
            .or(Err(Refusal::Unattended))?;
        let was_asked = matches!(proposed, Proposed::Ask(_));
        match proposed {
            Proposed::Decided(verdict) => verdict?,
            Proposed::Ask(question) => self.ask_about(proposal, weighed, question).await?,
        }
        if !only_reads && let Some(runtime) = self.runtime.upgrade() {
            runtime.has_acted.store(true, Ordering::Relaxed);
        }
        let services = if self.attachment.is_present() {
            self.attachment.client.services
        } else {
            Services::default()
        };
        Ok(Permit { services, was_asked })
    }

    async fn review_plan(&self, plan: String) -> bool {
        self.thread.review_plan(plan).await
    }

    async fn keep(&self, backup: Backup) {
        let (store, id) = (self.thread.threads.pool.host.store.clone(), self.thread.id.clone());
        if let Err(error) = blocking(move |disk| store::backup::keep(&store, &id, backup, disk)).await {
            self.thread.send(Message::Show(Event::Warning(format!(
                "/undo will not put this change back: {error}"
            ))));
        }
    }

    async fn ask(&self, question: Question) -> Option<Answer> {
        self.thread.ask_in_turn(&question).await.ok()
    }

    async fn use_editor(&self, request: EditorRequest) -> EditorReply {
        let attachment = Some(&self.attachment).filter(|attachment| attachment.is_present())?;
        attachment
            .left
            .run_until_cancelled(attachment.editor.serve(request))
            .await?
    }
}

fn may_answer(attachment: &Arc<Attachment>) -> bool {
    attachment.is_present() && attachment.client.caller.may_have(Authority::Ask)
}

impl Thread {
    pub(super) async fn review_plan(&self, plan: String) -> bool {
        let Ok(Answer::GoOn(mode)) = self.ask_in_turn(&Question::Plan(plan)).await else {
            return false;
        };
        let changed = self
            .ask(|reply| Message::Change(Change::Mode(mode), reply))
            .await
            .flatten();
        self.send(changed.as_ref().map_or_else(
            |fault| Message::Show(Event::Warning(fault.to_string())),
            |()| Message::PlanApproved,
        ));
        changed.is_ok()
    }

    pub(super) async fn ask_in_turn(&self, question: &Question) -> Result<Answer, Refusal> {
        let open = self
            .ask(|reply| Message::Question(question.subject(), reply))
            .await
            .or(Err(Refusal::Unattended))?;
        let _closes = open.clone().drop_guard();
        let answer = open.run_until_cancelled(self.ask_editors(question)).await;
        let answer = match answer {
            Some(answer) if !open.is_cancelled() => answer,
            _ => return Err(Refusal::Unattended),
        };
        // An editor that has no person to ask says so by itself.
        let is_unseen = !self
            .attendants
            .borrow()
            .iter()
            .any(|attachment| attachment.is_present());
        if is_unseen && matches!(answer, Err(Refusal::Unattended)) {
            self.send(Message::Unanswered(question.subject()));
        }
        answer
    }

    /// Asks every attached editor, and each that attaches meanwhile. The first answer wins.
    async fn ask_editors(&self, question: &Question) -> Result<Answer, Refusal> {
        let (mut attendants, mut asked) = (self.attendants.clone(), Vec::<Arc<Attachment>>::new());
        let mut notice = Some(Notice::Waits(question.subject()));
        let (mut replies, mut deadline) = (FuturesUnordered::new(), Instant::now() + self.threads.editor_wait);
        loop {
            // Each editor is offered only the modes that it may have, so anyone can judge a plan.
            let is_asked =
                |one: &&Arc<Attachment>| may_answer(one) || (matches!(question, Question::Plan(_)) && one.is_present());
            let present: Vec<_> = attendants
                .borrow_and_update()
                .iter()
                .filter(is_asked)
                .cloned()
                .collect();
            for attachment in present {
                if !asked.iter().any(|known| Arc::ptr_eq(known, &attachment)) {
                    asked.push(attachment.clone());
                    replies.push(async move {
                        attachment
                            .left
                            .run_until_cancelled(attachment.editor.ask(question))
                            .await
                    });
                }
            }
            if let Some(notice) = notice.take_if(|_| replies.is_empty()) {
                self.notify(notice).await;
            }
            tokio::select! {
                Some(reply) = replies.next() => match reply.unwrap_or(Reply::Gone) {
                    Reply::Answered(answer) => return Ok(answer),
                    Reply::Dismissed if replies.is_empty() => return Err(Refusal::Rejected),
                    Reply::Unattended if replies.is_empty() => return Err(Refusal::Unattended),
                    Reply::Dismissed | Reply::Unattended | Reply::Gone => {
                        deadline = Instant::now() + self.threads.editor_wait;
                    }
                },
                changed = attendants.changed() => changed.or(Err(Refusal::Unattended))?,
                () = tokio::time::sleep_until(deadline), if replies.is_empty() => return Err(Refusal::Unattended),
            }
        }
    }
}
