//! The turns of a thread that have not begun.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use omp_acp_agents::contract::{Prompt, RuntimeError};
use omp_acp_policy::refusal::Refusal;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::restart::RestartPhase;
use super::{Attachment, Fault, Outcome};
use crate::pool::RuntimeId;

pub struct QueuedTurn {
    pub attachment: Arc<Attachment>,
    pub work: Work,
    pub cancel: CancellationToken,
    /// `None` where no editor waits for the outcome.
    pub reply: Option<oneshot::Sender<Result<Outcome, Fault>>>,
}

pub enum Work {
    Prompt(Prompt),
    /// A runtime wants to tell the model of a job that has ended. It waits until `go_ahead` is used or dropped.
    Report {
        runtime: RuntimeId,
        job_started: Option<Timestamp>,
        /// Only a `false` keeps it from doing so.
        go_ahead: oneshot::Sender<bool>,
    },
    /// A runtime has begun to do so without asking.
    BegunReport {
        runtime: RuntimeId,
    },
}

impl Work {
    /// `None` for a prompt, which may run on any.
    pub fn runtime(&self) -> Option<RuntimeId> {
        match self {
            Self::Prompt(_) => None,
            Self::Report { runtime, .. } | Self::BegunReport { runtime } => Some(*runtime),
        }
    }
}

struct QueueEntry {
    turn: QueuedTurn,
    /// It came after a restart was announced, so it is for the next daemon.
    is_held: bool,
}

#[derive(Default)]
pub struct Queue(VecDeque<QueueEntry>);

impl Queue {
    /// A report goes ahead of the prompts, and no restart holds it back.
    pub fn push(&mut self, turn: QueuedTurn, restart: RestartPhase) {
        if let Work::Prompt(_) = turn.work {
            let is_held = restart != RestartPhase::NotAnnounced;
            self.0.push_back(QueueEntry { turn, is_held });
        } else {
            self.0.push_front(QueueEntry { turn, is_held: false });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_prompts(&self) -> bool {
        self.0.iter().any(|entry| matches!(entry.turn.work, Work::Prompt(_)))
    }

    pub fn cancel_prompts(&self) {
        for QueueEntry { turn, .. } in &self.0 {
            if let Work::Prompt(_) = turn.work {
                turn.cancel.cancel();
            }
        }
    }

    /// Answers the turns that were cancelled. The daemon's own stop cancels all, and hands the held ones back.
    pub fn answer_cancelled(&mut self, restart: RestartPhase, cancelled: impl Fn() -> Outcome) {
        for entry in std::mem::take(&mut self.0) {
            if !entry.turn.cancel.is_cancelled() {
                self.0.push_back(entry);
                continue;
            }
            let Some(reply) = entry.turn.reply else { continue };
            let outcome = if entry.is_held && restart == RestartPhase::HandingOver {
                Err(RuntimeError::Refused(Refusal::Restarting).into())
            } else {
                Ok(cancelled())
            };
            let _ = reply.send(outcome);
        }
    }

    pub fn drop_reports(&mut self, since: Timestamp) {
        for entry in std::mem::take(&mut self.0) {
            match entry.turn.work {
                Work::Report {
                    job_started, go_ahead, ..
                } if job_started >= Some(since) => {
                    let _ = go_ahead.send(false);
                }
                _ => self.0.push_back(entry),
            }
        }
    }

    /// The next turn, if it may begin. The first prompt goes ahead of the reports that wait if it `is_urgent`.
    pub fn pop(&mut self, restart: RestartPhase, is_urgent: impl Fn(&Prompt) -> bool) -> Option<QueuedTurn> {
        let may_begin = |entry: &QueueEntry| !entry.is_held || restart == RestartPhase::NotAnnounced;
        let is_waiting_report = |entry: &&QueueEntry| matches!(entry.turn.work, Work::Report { .. });
        let reports = self.0.iter().take_while(is_waiting_report).count();
        if let Some(entry) = self.0.get(reports)
            && may_begin(entry)
            && matches!(&entry.turn.work, Work::Prompt(prompt) if is_urgent(prompt))
        {
            return Some(self.0.remove(reports)?.turn);
        }
        Some(self.0.pop_front_if(|entry| may_begin(entry))?.turn)
    }
}
