//! Putting a question to whoever is attached, and deciding whether a tool may run.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use omp_acp_policy::approval::{self, Always, Approval};
use omp_acp_policy::authority::Authority;
use omp_acp_policy::refusal::Refusal;
use tokio::time::Instant;

use super::attachment::Seat;
use super::{Reply, State, Thread};
use crate::agent::{Answer, Event, Proposal, Question, Services};
use crate::util::Locked;

impl State {
    fn attendants(&self) -> impl Iterator<Item = &Arc<Seat>> {
        let may_answer = |seat: &&Arc<Seat>| seat.client.caller.may_have(Authority::Ask);
        self.members.iter().filter(|member| member.attends()).map(|member| &member.seat).filter(may_answer)
    }

    /// The editor whose turn it is, while it is still there.
    pub(super) fn driver(&self) -> Option<Arc<Seat>> {
        self.driver.upgrade().filter(|seat| !seat.left.is_cancelled() && seat.follower.is_listening())
    }
}

impl Thread {
    pub(super) async fn consent(&self, proposal: Proposal) -> Result<Services, Refusal> {
        let (call, user_rules) = (proposal.call.clone(), proposal.user_rules);
        let decide =
            |state: &State| approval::decide(state.settings.mode, user_rules, state.always.get(&call.name).copied());
        let (approval, cancel) = {
            let mut state = self.state.locked();
            let approval = decide(&state);
            if approval != Approval::Run {
                // A subagent's call is in no stream.
                state.show(Event::ToolStarted(call.clone()));
            }
            (approval, state.cancel.clone())
        };
        let allowed = async {
            match approval {
                Approval::Run => Ok(()),
                Approval::Refuse(refusal) => Err(refusal),
                Approval::RunWhenAttended => {
                    let attended = self.until(|state| state.attendants().next().map(drop));
                    tokio::time::timeout(self.threads.editor_wait, attended).await.map_err(|_| Refusal::Unattended)
                }
                Approval::Ask => self.permission(proposal).await,
            }
        };
        let allowed = cancel.run_until_cancelled(allowed).await.unwrap_or(Err(Refusal::Rejected));

        let mut state = self.state.locked();
        // The mode may have been lowered while the question was open.
        let allowed = allowed.and(match decide(&state) {
            Approval::Refuse(refusal) if state.settings.mode.is_confined() => Err(refusal),
            _ => Ok(()),
        });
        if let (Err(refusal), Some(turn)) = (allowed, &mut state.turn) {
            turn.refuse(refusal, call.title.clone());
        }
        if let Some(runtime) = state.runtime.upgrade().filter(|_| allowed.is_ok() && !user_rules.only_reads) {
            runtime.note_action();
        }
        allowed.map(|()| state.driver().map(|seat| seat.client.services).unwrap_or_default())
    }

    async fn permission(&self, proposal: Proposal) -> Result<(), Refusal> {
        let tool = proposal.call.name.clone();
        let (verdict, always) = match self.put(&Question::Permission(proposal)).await? {
            Answer::Allow { always } => (Ok(()), always.then_some(Always::Allow)),
            Answer::Reject { always } => (Err(Refusal::Rejected), always.then_some(Always::Reject)),
            Answer::Text(_) => (Err(Refusal::Rejected), None),
        };
        self.state.locked().always.extend(always.map(|always| (tool, always)));
        verdict
    }

    /// Asks every attached editor, and each that attaches meanwhile. The first answer wins.
    pub(super) async fn put(&self, question: &Question) -> Result<Answer, Refusal> {
        let mut asked: Vec<Arc<Seat>> = Vec::new();
        let mut replies = FuturesUnordered::new();
        let mut deadline = Instant::now() + self.threads.editor_wait;
        loop {
            let changed = self.changed.notified();
            let attendants: Vec<Arc<Seat>> = self.state.locked().attendants().cloned().collect();
            for seat in attendants {
                if !asked.iter().any(|known| Arc::ptr_eq(known, &seat)) {
                    asked.push(seat.clone());
                    replies.push(async move { seat.left.run_until_cancelled(seat.follower.ask(question)).await });
                }
            }
            tokio::select! {
                Some(reply) = replies.next() => match reply.unwrap_or(Reply::Gone) {
                    Reply::Answered(answer) => return Ok(answer),
                    Reply::Dismissed if replies.is_empty() => return Err(Refusal::Rejected),
                    Reply::Dismissed | Reply::Gone => deadline = Instant::now() + self.threads.editor_wait,
                },
                () = changed => {}
                () = tokio::time::sleep_until(deadline), if replies.is_empty() => return Err(Refusal::Unattended),
            }
        }
    }
}
