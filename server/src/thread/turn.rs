//! One turn, as a state machine without I/O.

use std::sync::Arc;

use jiff::Timestamp;
use omp_acp_policy::approval::UserRules;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::permission::Needs;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::rules::Rules;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::log::Log;
use super::{Attachment, Fault};
use crate::contract::{Activity, Finish, Prompt, RuntimeError, Snapshot, Tokens, ToolCall};
use crate::pool::RuntimeId;
use crate::util::code_span;

/// How many refused actions the answer names. The rest are counted.
const NAMED: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The runtime may be busy with a command of its own, so idleness says nothing.
    Sent,
    Running,
    /// The runtime says that more may follow. With a job at work, that is the job, for which no turn waits.
    Paused,
    /// Found idle once, with no word that the turn has ended.
    Quiet,
    /// The runtime says so. It is over once the runtime is also idle.
    Ended,
}

/// A turn that waits in the queue.
pub struct Job {
    pub attachment: Arc<Attachment>,
    pub work: Work,
    pub cancel: CancellationToken,
    /// `None` where no editor waits for the outcome.
    pub reply: Option<oneshot::Sender<Result<Outcome, Fault>>>,
}

pub enum Work {
    Prompt(Prompt),
    /// A runtime has something to tell the model, and waits for this word. `None` if it has begun unasked.
    Report(RuntimeId, Option<oneshot::Sender<()>>),
}

/// A message for the running turn. Dropping it says that the turn has not taken it.
pub struct Steering {
    pub author: Arc<Attachment>,
    pub prompt: Prompt,
    pub taken: oneshot::Sender<()>,
}

/// A call that a runtime wants to make.
pub struct Act {
    pub call: Arc<ToolCall>,
    pub user_rules: UserRules,
    pub needs: Needs,
    /// The "always" answers that were in force when it was proposed.
    pub rules: Rules,
}

/// The questions that are open. Dropping them withdraws them.
#[derive(Default)]
pub struct Questions(Vec<(CancellationToken, Waiting)>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Waiting {
    pub what: String,
    pub since: Timestamp,
}

impl Questions {
    pub fn oldest(&self) -> Option<&Waiting> {
        self.0
            .iter()
            .find(|(question, _)| !question.is_cancelled())
            .map(|(_, waiting)| waiting)
    }

    /// The token fires when the question is withdrawn. Whoever asks fires it when it is done.
    pub fn open(&mut self, what: String) -> CancellationToken {
        self.0.retain(|(question, _)| !question.is_cancelled());
        let question = CancellationToken::new();
        self.0.push((
            question.clone(),
            Waiting {
                what,
                since: Timestamp::now(),
            },
        ));
        question
    }
}

impl Drop for Questions {
    fn drop(&mut self) {
        self.0.iter().for_each(|(question, _)| question.cancel());
    }
}

pub struct Turn {
    pub attachment: Arc<Attachment>,
    pub cancel: CancellationToken,
    pub reply: Option<oneshot::Sender<Result<Outcome, Fault>>>,
    /// The runtime whose signals move it on.
    pub runtime: Option<RuntimeId>,
    pub phase: watch::Sender<Phase>,
    pub questions: Questions,
    /// Bounded by the editors' limits of open requests.
    pub steering: mpsc::UnboundedSender<Steering>,
    pub has_approved_plan: bool,
    pub is_trusted: bool,
    pub mode: Authority,
    /// `None` until the turn may have written to it. With `log`, all that an editor needs in order to join now.
    pub history_before: Option<Option<Snapshot>>,
    pub log: Log,
    pub finish: Finish,
    pub tokens: Tokens,
    pub refused: Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Done,
    Cut,
    Cancelled,
}

pub struct Outcome {
    pub stop: Stop,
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
            tokens: Tokens::default(),
            refused: Vec::new(),
            mode,
            model,
            is_trusted: false,
        }
    }
}

impl Phase {
    /// Takes in a look at the runtime. `None` if the turn is over.
    pub fn after(self, activity: &Activity) -> Option<Self> {
        match self {
            Self::Sent => Some(self),
            Self::Ended => activity.busy.then_some(self),
            Self::Paused if activity.busy => Some(self),
            Self::Paused if activity.background => None,
            Self::Running | Self::Quiet if activity.busy => Some(Self::Running),
            Self::Running | Self::Paused => Some(Self::Quiet),
            Self::Quiet => None,
        }
    }
}

/// Actions that were refused, each once, with the cause.
#[derive(Default)]
pub struct Refused(Vec<(Refusal, String)>);

impl Refused {
    pub fn add(&mut self, refusal: Refusal, action: String) {
        let refused = (refusal, action);
        if !self.0.contains(&refused) {
            self.0.push(refused);
        }
    }

    /// The actions that nobody was there to allow.
    pub fn unanswered(&self) -> impl Iterator<Item = &String> {
        self.0
            .iter()
            .filter(|(refusal, _)| *refusal == Refusal::Unattended)
            .map(|(_, action)| action)
    }

    /// Editors do not show `_meta`, so the answer itself says what policy did not let happen.
    pub fn note(&self) -> Option<String> {
        let refused: Vec<_> = self
            .0
            .iter()
            .filter(|(refusal, _)| *refusal != Refusal::Rejected)
            .collect();
        if refused.is_empty() {
            return None;
        }
        let mut note = "\n\n**Not done**\n".to_owned();
        for (refusal, action) in refused.iter().take(NAMED) {
            note += &format!("- {}: {refusal}.\n", code_span(action));
        }
        if refused.len() > NAMED {
            note += &format!("- And {} more.\n", refused.len() - NAMED);
        }
        Some(note)
    }
}

impl Turn {
    pub fn outcome(&self, model: Option<String>) -> Result<Outcome, RuntimeError> {
        let stop = match &self.finish {
            _ if self.cancel.is_cancelled() => Stop::Cancelled,
            Finish::Failed(error) => return Err(error.clone()),
            Finish::Cancelled => Stop::Cancelled,
            Finish::Cut => Stop::Cut,
            Finish::Done => Stop::Done,
        };
        let refused = self.refused.0.iter().map(|(refusal, _)| *refusal).collect();
        Ok(Outcome {
            stop,
            tokens: self.tokens,
            refused,
            mode: self.mode,
            model,
            is_trusted: self.is_trusted,
        })
    }
}
