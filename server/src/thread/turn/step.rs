//! What a turn's machine and its runner say to each other.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use omp_acp_agents::contract::{Activity, Catalog, Feature, Prompt, SteeringQueue};
use omp_acp_base::store::Choice;
use omp_acp_policy::profile::Profile;
use tokio::sync::oneshot;

use crate::pool::RuntimeId;
use crate::thread::{Attachment, Fault};

/// One piece of I/O. A turn does one at a time.
pub enum TurnStep {
    /// Waits until no other process has a turn on the thread.
    Lock,
    /// Reads the thread's files and the project's trust.
    Begin,
    /// The same, for the prompt that carries out an approved plan.
    BeginPlan,
    RunOwnCommand,
    /// Gets a runtime. That may ask about trust.
    Lease,
    /// Has the runtime open the thread.
    Open,
    /// Hands it the prompt, or lets its report go ahead.
    Send,
    /// Waits this long, or until the machine has news.
    Wait(Duration),
    /// Asks the runtime what it is doing.
    Look,
    Steer(Steering),
    /// Puts the answer to the user as a plan.
    ReviewPlan,
    /// Aborts what the runtime is doing.
    Stop,
    /// Kills a runtime that does not answer.
    Abandon,
    /// Keeps what the runtime has left, and gives it back to the pool.
    Close(Option<Activity>),
    /// Finds out what waits in the sandbox, and applies it if a rule or the user says so.
    Offer,
    /// Lets go of all that the turn still holds.
    Release,
}

/// What a cancel does to a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnCancel {
    /// The step ends at once, as [`Done::Cancelled`].
    Interrupt,
    /// The step must not be left half done. It ends as [`Done::Overdue`] if it outlasts the grace.
    Grace,
    /// The step waits for no editor and for no runtime's answer, or gives up those waits itself.
    Finish,
}

impl TurnStep {
    pub fn on_cancel(&self) -> OnCancel {
        match self {
            Self::Lock | Self::Lease | Self::Send | Self::Wait(_) | Self::Look | Self::Steer(_) | Self::ReviewPlan => {
                OnCancel::Interrupt
            }
            Self::Open | Self::Stop => OnCancel::Grace,
            Self::Begin
            | Self::BeginPlan
            | Self::RunOwnCommand
            | Self::Abandon
            | Self::Close(_)
            | Self::Offer
            | Self::Release => OnCancel::Finish,
        }
    }
}

/// How a step has come out.
pub enum Done {
    /// It has nothing to tell.
    Finished,
    Begun(Begun),
    Leased(Assignment),
    /// The runtime that wanted to report has gone, or may no longer run.
    NothingToReport,
    Opened(OpenedFile),
    /// The runtime could not open the thread, and has ended itself. Another one may be able to.
    RuntimeRetired(Fault),
    Sent {
        /// The agent has no plan mode, and was asked to answer with a plan.
        answer_is_plan: bool,
    },
    Waited {
        timed_out: bool,
    },
    Looked(Activity),
    /// The runtime has taken this message.
    Steered(Steering),
    Offered {
        /// What still waits, in words.
        waiting: Option<String>,
    },
    Released {
        has_background: bool,
    },
    Cancelled,
    Overdue,
    Failed(Fault),
}

pub struct Begun {
    pub is_own_command: bool,
    pub is_trusted: bool,
}

/// The runtime that a turn has got.
pub struct Assignment {
    pub runtime: RuntimeId,
    pub profile: Profile,
    pub catalog: Arc<Catalog>,
    /// The user may have answered the question about trust since the turn began.
    pub is_trusted: bool,
    /// What this release of the agent goes without.
    pub missed: BTreeSet<Feature>,
    /// What the agent goes without because the project is not trusted.
    pub withheld: Option<&'static str>,
}

pub struct OpenedFile {
    pub file: PathBuf,
    /// The model and the thinking level that the runtime was told.
    pub applied: Choice,
    /// The user's own part of that.
    pub chosen: Choice,
}

/// A message for the running turn. Dropping it says that the turn has not taken it.
pub struct Steering {
    pub author: Arc<Attachment>,
    pub prompt: Prompt,
    pub queue: SteeringQueue,
    pub taken: oneshot::Sender<()>,
}
