//! All that can be said to a thread's actor.

use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_agents::contract::{Answer, Catalog, Event, Signal, Snapshot};
use omp_acp_base::disk::Stamp;
use omp_acp_base::store::{Choice, Directories};
use omp_acp_checkpoint::TurnId;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::rules::Rules;
use omp_acp_policy::trust::ThreadAnswer;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::log::Log;
use super::queue::QueuedTurn;
use super::state::{Answered, CallDecision, PendingCall};
use super::turn::{Done, Steering, TurnStep};
use super::{Attachment, Fault, ThreadView};
use crate::pool::RuntimeId;

type ReplyTo<T> = oneshot::Sender<T>;

pub enum Message {
    // From editors.
    /// The reply is the history that came before whatever the editor will be shown.
    Attach {
        attachment: Arc<Attachment>,
        replays: bool,
        reply: ReplyTo<Result<Option<Snapshot>, Fault>>,
    },
    /// The reply is what the editor has missed meanwhile, or `None` once it follows live.
    CatchUp(Arc<Attachment>, ReplyTo<Option<Log>>),
    Introduce {
        attachment: Arc<Attachment>,
        greets: bool,
    },
    DetachAll,
    View(ReplyTo<ThreadView>),
    Enqueue(QueuedTurn),
    Steer(Steering),
    Cancel,
    /// A prompt was cancelled, an editor has left or a restart was called off: look at the queue again.
    Wake,
    WhenIdle(ReplyTo<()>),
    Change(Change, ReplyTo<Result<(), Fault>>),
    Catalog(Arc<Catalog>),
    /// What the agent's file says of the model and the thinking level.
    Stored(Choice),
    /// The same, after the running turn has moved the conversation to another branch.
    WentBack(Choice),
    Show(Event),
    ShowToOwners(Event),

    // From the task that runs a turn.
    /// Reads the thread's files, which the turn now has to itself. The reply is the stamp of its history.
    Begin(Arc<Environment>, ReplyTo<Result<Option<Stamp>, Fault>>),
    /// The reply is the next step, or `None` when the turn is over.
    StepDone(Done, ReplyTo<Option<TurnStep>>),

    /// The model is not to be told of the jobs that were started since then, and have ended.
    DropReports(jiff::Timestamp),

    // From runtimes.
    Signal(RuntimeId, Signal),
    /// A runtime has ended with work in the background. The text says why.
    JobsEnded(String),
    /// A change of this turn could not be stored. The text says so.
    Uncopied(TurnId, String),
    /// Opens a question that is not about a call. The token fires when it is withdrawn.
    Question(String, ReplyTo<CancellationToken>),
    /// Nobody was there for such a question.
    Unanswered(String),
    Propose(Arc<PendingCall>, ReplyTo<CallDecision>),
    Answer {
        pending: Arc<PendingCall>,
        question: CancellationToken,
        answer: Result<Answer, Refusal>,
        reply: ReplyTo<Answered>,
    },
}

/// A change to the thread's record. It takes effect once it is stored.
pub enum Change {
    Mode(Authority),
    /// The user has approved the running turn's plan, to be carried out in this mode.
    ApprovePlan(Authority),
    Choose(Choice),
    /// In dollars.
    MaxCost(f64),
    /// To the thread's own rules, as they are in its record by then.
    Rules(Box<dyn FnOnce(&mut Rules) + Send>),
    Trust(ThreadAnswer),
    /// The project has been renamed.
    Reopen(PathBuf),
    /// A command has changed the working directory, or the added ones.
    Directories(PathBuf, Directories),
}
