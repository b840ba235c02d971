//! One turn. [`machine`] decides each step without I/O, and [`runner`] carries it out.

mod directories;
mod machine;
pub mod rounds;
mod runner;
mod sandbox;
mod step;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use omp_acp_agents::contract::{Finish, RuntimeError, Snapshot, Tokens};
use omp_acp_policy::approval::ThreadMode;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::refusal::Refusal;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

pub use self::machine::{End, Machine, Next, Phase};
pub use self::runner::run;
pub use self::step::{Assignment, Begun, Done, OnCancel, OpenedFile, Steering, TurnStep};
use super::log::Log;
use super::open_questions::OpenQuestions;
use super::queue::{QueuedTurn, Work};
use super::refused::RefusedActions;
use super::{Attachment, Fault};
use crate::pool::RuntimeId;

/// The running turn, as its thread keeps it.
pub struct Turn {
    pub machine: Machine,
    /// Of the editor that has sent it.
    pub attachment: Arc<Attachment>,
    pub cancel: CancellationToken,
    /// Withdraws the question about applying. A cancel does, and so does any later work.
    pub offer: CancellationToken,
    /// What the turn has left waiting in its sandbox, in words.
    pub waiting: Option<String>,
    pub reply: Option<oneshot::Sender<Result<Outcome, Fault>>>,
    /// Ends the runner's [`TurnStep::Wait`] early.
    pub wake: Arc<Notify>,
    /// The runtime whose signals move it on.
    pub runtime: Option<RuntimeId>,
    pub questions: OpenQuestions,
    pub is_trusted: bool,
    /// The mode that it really runs in.
    pub mode: ThreadMode,
    /// `None` until the turn has begun. With `log`, it is all that an editor needs in order to join now.
    pub before: Option<ThreadAtStart>,
    pub log: Log,
    pub tokens: Tokens,
    pub refused: RefusedActions,
}

/// The thread as the turn has found it.
pub struct ThreadAtStart {
    /// `None` for a thread's first turn.
    pub history: Option<Snapshot>,
}

/// A turn that has left the queue, for the runner.
pub struct Start {
    pub attachment: Arc<Attachment>,
    pub work: Work,
    pub cancel: CancellationToken,
    pub offer: CancellationToken,
    pub wake: Arc<Notify>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Done,
    Cut,
    Cancelled,
}

pub struct Outcome {
    pub stop: Stop,
    /// False if it was cancelled before it had the thread to itself.
    pub has_begun: bool,
    pub tokens: Tokens,
    pub refused: Vec<Refusal>,
    pub mode: Authority,
    pub model: Option<String>,
    pub is_trusted: bool,
}

impl Outcome {
    /// Of a prompt that never began.
    pub fn cancelled(mode: Authority, model: Option<String>) -> Self {
        Self {
            stop: Stop::Cancelled,
            has_begun: false,
            tokens: Tokens::default(),
            refused: Vec::new(),
            mode,
            model,
            is_trusted: false,
        }
    }
}

impl Turn {
    /// `questions` are those that background work has left open.
    pub fn new(queued: QueuedTurn, mode: ThreadMode, questions: OpenQuestions) -> (Self, Start) {
        let start = Start {
            attachment: queued.attachment.clone(),
            work: queued.work,
            cancel: queued.cancel.clone(),
            offer: queued.cancel.child_token(),
            wake: Arc::default(),
        };
        let turn = Self {
            machine: Machine::new(&start.work),
            attachment: queued.attachment,
            cancel: queued.cancel,
            offer: start.offer.clone(),
            waiting: None,
            reply: queued.reply,
            wake: start.wake.clone(),
            runtime: start.work.runtime(),
            questions,
            is_trusted: false,
            mode,
            before: None,
            log: Log::default(),
            tokens: Tokens::default(),
            refused: RefusedActions::default(),
        };
        (turn, start)
    }

    pub fn outcome(&self, model: Option<String>) -> Result<Outcome, RuntimeError> {
        Ok(Outcome {
            stop: self.stop()?,
            has_begun: self.before.is_some(),
            tokens: self.tokens,
            refused: self.refused.causes(),
            mode: self.mode.in_force(),
            model,
            is_trusted: self.is_trusted,
        })
    }

    fn stop(&self) -> Result<Stop, RuntimeError> {
        if self.cancel.is_cancelled() {
            return Ok(Stop::Cancelled);
        }
        match self.machine.finish() {
            Finish::Done => Ok(Stop::Done),
            Finish::Cut => Ok(Stop::Cut),
            Finish::Cancelled => Ok(Stop::Cancelled),
            Finish::Failed(error) => Err(error.clone()),
        }
    }
}
