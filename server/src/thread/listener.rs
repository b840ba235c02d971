//! A thread as one of its runtimes sees it, and the way from a question to whoever is attached.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use omp_acp_policy::approval::Approval;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::refusal::Refusal;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::actor::Change;
use super::notifier::Notice;
use super::turn::{Act, Job, Work};
use super::{Attachment, Message, Reply, Thread};
use crate::agent::{Answer, EditorReply, EditorRequest, Event, Listener, Permit, Proposal, Question, Services, Signal};
use crate::pool::{Runtime, RuntimeId};
use crate::store::{Backup, blocking};

pub struct ThreadListener {
    pub thread: Arc<Thread>,
    /// Of the editor whose turn the runtime had last.
    pub attachment: Arc<Attachment>,
    pub runtime: Weak<Runtime>,
    pub id: RuntimeId,
}

impl ThreadListener {
    async fn weigh(&self, Proposal { call, user_rules, effect, .. }: &Proposal) -> Result<Act, Refusal> {
        let (startup, effect) = (self.runtime.upgrade().ok_or(Refusal::Unattended)?.startup.clone(), effect.clone());
        let needs = blocking(move |disk| effect.needs(&startup.confinement, &disk)).await;
        let settings = self.thread.view().await.or(Err(Refusal::Unattended))?.settings;
        Ok(Act {
            call: call.clone(),
            user_rules: *user_rules,
            offered: settings.rules.to_offer(settings.mode, &needs),
            needs,
        })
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
        let (thread, rules, act) = (&self.thread, proposal.user_rules, Arc::new(self.weigh(&proposal).await?));
        let proposed = thread.ask(|reply| Message::Propose(act.clone(), reply)).await.or(Err(Refusal::Unattended))?;
        let was_asked = matches!(proposed, Some((Approval::Ask, _)));
        if let Some((approval, question)) = proposed {
            let _closes = question.clone().drop_guard();
            let answer = question.run_until_cancelled(async {
                match approval {
                    Approval::Refuse(refusal) => Err(refusal),
                    Approval::Ask => thread.ask_editors(&Question::Permission(proposal, act.offered.clone())).await,
                    Approval::Run | Approval::RunWhenAttended => {
                        thread.await_editor(&act.call.title).await.map(|()| Answer::Allow { always: false })
                    }
                }
            });
            let answer = answer.await.unwrap_or(Err(Refusal::Rejected));
            thread
                .ask(|reply| Message::Answer { act, question, answer, reply })
                .await
                .or(Err(Refusal::Unattended))??;
        }
        if let Some(runtime) = self.runtime.upgrade().filter(|_| !rules.only_reads) {
            runtime.has_acted.store(true, Ordering::Relaxed);
        }
        let services = if self.attachment.is_present() { self.attachment.client.services } else { Services::default() };
        Ok(Permit { services, was_asked })
    }

    async fn review_plan(&self, plan: String) -> bool {
        self.thread.review_plan(plan).await
    }

    async fn keep(&self, backup: Backup) {
        let (store, id) = (self.thread.threads.pool.host.store.clone(), self.thread.id.clone());
        if let Err(error) = blocking(move |disk| store.keep_backup(&id, backup, disk)).await {
            self.thread.send(Message::Show(Event::Warning(format!("/undo will not put this change back: {error}"))));
        }
    }

    async fn ask(&self, question: Question) -> Option<Answer> {
        self.thread.ask_in_turn(&question).await.ok()
    }

    async fn use_editor(&self, request: EditorRequest) -> EditorReply {
        let attachment = Some(&self.attachment).filter(|attachment| attachment.is_present())?;
        attachment.left.run_until_cancelled(attachment.editor.serve(request)).await?
    }
}

fn may_answer(attachment: &Arc<Attachment>) -> bool {
    attachment.is_present() && attachment.client.caller.may_have(Authority::Ask)
}

impl Thread {
    pub(super) async fn review_plan(&self, plan: String) -> bool {
        let Ok(Answer::GoOn(mode)) = self.ask_in_turn(&Question::Plan(plan)).await else { return false };
        let changed = self.ask(|reply| Message::Change(Change::Mode(mode), reply)).await.flatten();
        self.send(
            changed
                .as_ref()
                .map_or_else(|fault| Message::Show(Event::Warning(fault.to_string())), |()| Message::PlanApproved),
        );
        changed.is_ok()
    }

    pub(super) async fn ask_in_turn(&self, question: &Question) -> Result<Answer, Refusal> {
        let open = self.ask(|reply| Message::Question(question.subject(), reply)).await.or(Err(Refusal::Unattended))?;
        let _closes = open.clone().drop_guard();
        let answer = open.run_until_cancelled(self.ask_editors(question)).await;
        answer.filter(|_| !open.is_cancelled()).unwrap_or(Err(Refusal::Unattended))
    }

    async fn await_editor(&self, what: &str) -> Result<(), Refusal> {
        if !self.attendants.borrow().iter().any(may_answer) {
            self.notify(Notice::Waits(what.to_owned())).await;
        }
        let mut attendants = self.attendants.clone();
        let attended = attendants.wait_for(|attendants| attendants.iter().any(may_answer));
        tokio::time::timeout(self.threads.editor_wait, attended)
            .await
            .ok()
            .and_then(Result::ok)
            .map(drop)
            .ok_or(Refusal::Unattended)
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
            let present: Vec<_> = attendants.borrow_and_update().iter().filter(is_asked).cloned().collect();
            for attachment in present {
                if !asked.iter().any(|known| Arc::ptr_eq(known, &attachment)) {
                    asked.push(attachment.clone());
                    replies.push(
                        async move { attachment.left.run_until_cancelled(attachment.editor.ask(question)).await },
                    );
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
