//! The states of a turn and the transitions between them. No I/O and no clock is in here.
//!
//! ```text
//! Locking → Beginning → Leasing → Opening → Sending → Waiting, Looking, Steering → ReviewingPlan → Closing → Releasing
//! ```
//!
//! - One of our own commands goes from `Beginning` to `RunningOwnCommand`, and then to `Releasing`.
//! - `ReviewingPlan` is only for an answer that is a plan. After an approved plan, `Closing` leads back to `Beginning`.
//! - In a sandbox, `Closing` leads to `Offering`.
//! - If the runtime retires in `Opening`, that leads back to `Leasing`, once.
//! - A cancel leads through `Stopping` to `Closing` once the prompt may have been sent, and else to `Releasing`.
//! - A runtime that outlasts a cancel's grace is killed in `Abandoning`.

use std::collections::VecDeque;
use std::time::Duration;

use omp_acp_agents::contract::{Activity, Finish, RuntimeError};

use super::{Done, Steering, TurnStep};
use crate::thread::Fault;
use crate::thread::queue::Work;

/// How often a running turn checks that its runtime is still at work.
const WATCH: Duration = Duration::from_secs(1);
/// How soon a runtime that is about to be idle is looked at again.
pub const SETTLE: Duration = Duration::from_millis(5);

/// The step that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Locking,
    Beginning,
    RunningOwnCommand,
    Leasing,
    Opening,
    Sending,
    Waiting,
    Looking {
        /// The runtime has sent a signal since the look began, so the look says nothing.
        is_outdated: bool,
    },
    Steering,
    ReviewingPlan,
    Stopping,
    Abandoning,
    Closing,
    Offering,
    Releasing,
}

/// What the runtime has said of its run so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The runtime may be busy with a command of its own, so idleness says nothing.
    Sent,
    Running,
    /// The runtime says that more may follow. With a job at work, that is the job, for which no turn waits.
    Paused,
    /// Found idle once, with no word that the run has ended.
    Quiet,
    /// The runtime says so. The run is over once the runtime is also idle.
    Ended,
}

impl Phase {
    /// Takes in a look at the runtime. `None` if the run is over.
    pub fn after(self, activity: &Activity) -> Option<Self> {
        match self {
            Self::Sent => Some(self),
            Self::Ended | Self::Paused if activity.busy => Some(self),
            Self::Running | Self::Quiet if activity.busy => Some(Self::Running),
            Self::Paused if activity.background => None,
            Self::Running | Self::Paused => Some(Self::Quiet),
            Self::Ended | Self::Quiet => None,
        }
    }

    fn is_about_to_end(self) -> bool {
        matches!(self, Self::Ended | Self::Paused)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Plan {
    /// There is none, or the agent hands it in by a call.
    NoneYet,
    /// The run's answer will be the plan.
    InAnswer,
    /// The turn goes on to carry it out, on another runtime.
    Approved,
}

pub enum Next {
    Step(TurnStep),
    End(End),
}

pub struct End {
    pub fault: Option<Fault>,
    pub last_look: Option<Activity>,
    pub has_background: bool,
}

pub struct Machine {
    stage: Stage,
    phase: Phase,
    /// Before the next look at a run that is about to end. It grows, since a retry may be minutes away.
    pause: Duration,
    plan: Plan,
    has_run_model: bool,
    /// How the model has ended its latest message.
    finish: Finish,
    /// Bounded by the editors' limits of open requests.
    steering: VecDeque<Steering>,
    last_look: Option<Activity>,
    has_replaced_runtime: bool,
    is_sandboxed: bool,
    fault: Option<Fault>,
}

impl Machine {
    /// Its first step is [`TurnStep::Lock`].
    pub fn new(work: &Work) -> Self {
        let phase = match work {
            Work::Prompt(_) => Phase::Sent,
            Work::Report { .. } | Work::BegunReport { .. } => Phase::Running,
        };
        Self {
            stage: Stage::Locking,
            phase,
            pause: SETTLE,
            plan: Plan::NoneYet,
            has_run_model: false,
            finish: Finish::Done,
            steering: VecDeque::new(),
            last_look: None,
            has_replaced_runtime: false,
            is_sandboxed: false,
            fault: None,
        }
    }

    pub fn has_run_model(&self) -> bool {
        self.has_run_model
    }

    /// Its run is over, and only what waits is left to be settled.
    pub fn is_offering(&self) -> bool {
        self.stage == Stage::Offering
    }

    /// The runtime has the prompt, and has not been seen to be done.
    pub fn is_at_work(&self) -> bool {
        matches!(self.stage, Stage::Waiting | Stage::Looking { .. } | Stage::Steering)
            || (self.stage == Stage::Sending && self.has_run_model)
    }

    pub fn finish(&self) -> &Finish {
        &self.finish
    }

    /// The runtime has sent a signal.
    pub fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.has_run_model |= phase == Phase::Running;
        if let Stage::Looking { is_outdated } = &mut self.stage {
            *is_outdated = true;
        }
    }

    pub fn answered(&mut self, finish: Finish) {
        let is_only_a_consequence = matches!(
            (&self.finish, &finish),
            (Finish::Failed(RuntimeError::CostCap), _)
                | (
                    Finish::Failed(_) | Finish::Cancelled,
                    Finish::Failed(RuntimeError::GoalStalled)
                )
        );
        if !is_only_a_consequence {
            self.finish = finish;
        }
        self.enter(Phase::Running);
    }

    pub fn steer(&mut self, steering: Steering) {
        self.steering.push_back(steering);
    }

    pub fn approve_plan(&mut self) {
        self.plan = Plan::Approved;
    }

    /// Whether a [`TurnStep::Wait`] should end now.
    pub fn has_news(&self) -> bool {
        self.phase.is_about_to_end() || !self.steering.is_empty()
    }

    /// `may_carry_out` says that the turn is not cancelled, and that the thread's mode can act on a plan.
    pub fn next(&mut self, done: Done, may_carry_out: bool) -> Next {
        if let Done::Released { has_background } = done {
            return self.end(has_background);
        }
        if self.stage == Stage::Releasing {
            return self.end(false);
        }
        let step = match done {
            Done::Failed(_) if self.stage == Stage::Stopping => TurnStep::Abandon,
            Done::Overdue => TurnStep::Abandon,
            Done::RuntimeRetired(_) if !self.has_replaced_runtime => {
                self.has_replaced_runtime = true;
                TurnStep::Lease
            }
            Done::Failed(fault) | Done::RuntimeRetired(fault) => {
                self.fault = Some(fault);
                TurnStep::Release
            }
            Done::Cancelled => self.after_cancel(),
            done => self.after_success(done, may_carry_out),
        };
        self.stage = stage_of(&step);
        Next::Step(step)
    }

    fn after_cancel(&self) -> TurnStep {
        match self.stage {
            Stage::Sending | Stage::Waiting | Stage::Looking { .. } | Stage::Steering | Stage::ReviewingPlan => {
                TurnStep::Stop
            }
            _ => TurnStep::Release,
        }
    }

    fn after_success(&mut self, done: Done, may_carry_out: bool) -> TurnStep {
        match (self.stage, done) {
            (Stage::Locking, _) => TurnStep::Begin,
            (Stage::Beginning, Done::Begun(begun)) if begun.is_own_command => TurnStep::RunOwnCommand,
            (Stage::Beginning, _) => TurnStep::Lease,
            (Stage::Leasing, Done::Leased(assignment)) => {
                self.is_sandboxed = assignment.profile.is_sandboxed();
                TurnStep::Open
            }
            (Stage::Opening, _) => TurnStep::Send,
            (Stage::Sending, Done::Sent { answer_is_plan: true }) => {
                self.plan = Plan::InAnswer;
                self.watch()
            }
            (Stage::Waiting, Done::Waited { timed_out: true }) if self.phase != Phase::Sent => TurnStep::Look,
            (Stage::Looking { is_outdated: false }, Done::Looked(activity)) => self.after_look(activity),
            (Stage::Sending | Stage::Waiting | Stage::Looking { .. } | Stage::Steering, _) => self.watch(),
            (Stage::Stopping, Done::Looked(activity)) => {
                self.last_look = Some(activity);
                self.close()
            }
            (Stage::ReviewingPlan | Stage::Stopping, _) => self.close(),
            (Stage::Closing, _) if self.plan == Plan::Approved && may_carry_out => self.carry_out_plan(),
            (Stage::Closing | Stage::Abandoning, _) if self.is_sandboxed => TurnStep::Offer,
            (
                Stage::RunningOwnCommand
                | Stage::Leasing
                | Stage::Abandoning
                | Stage::Closing
                | Stage::Offering
                | Stage::Releasing,
                _,
            ) => TurnStep::Release,
        }
    }

    /// The next step while the runtime is at work.
    fn watch(&mut self) -> TurnStep {
        if let Some(steering) = self.steering.pop_front() {
            TurnStep::Steer(steering)
        } else if self.phase.is_about_to_end() {
            TurnStep::Look
        } else {
            self.pause = SETTLE;
            TurnStep::Wait(WATCH)
        }
    }

    fn after_look(&mut self, activity: Activity) -> TurnStep {
        let Some(phase) = self.phase.after(&activity) else {
            self.last_look = Some(activity);
            return self.after_run();
        };
        self.phase = phase;
        if !phase.is_about_to_end() || !self.steering.is_empty() {
            return self.watch();
        }
        let pause = self.pause;
        self.pause = WATCH.min(pause + pause / 4);
        TurnStep::Wait(pause)
    }

    fn after_run(&self) -> TurnStep {
        if self.plan == Plan::InAnswer && self.finish == Finish::Done {
            TurnStep::ReviewPlan
        } else {
            self.close()
        }
    }

    fn close(&self) -> TurnStep {
        TurnStep::Close(self.last_look.clone())
    }

    fn carry_out_plan(&mut self) -> TurnStep {
        self.plan = Plan::NoneYet;
        self.phase = Phase::Sent;
        self.finish = Finish::Done;
        self.last_look = None;
        TurnStep::BeginPlan
    }

    fn end(&mut self, has_background: bool) -> Next {
        // The run that has handed in a plan was stopped by us, which is no cancel.
        if self.plan == Plan::Approved {
            self.finish = Finish::Done;
        }
        Next::End(End {
            fault: self.fault.take(),
            last_look: self.last_look.take(),
            has_background,
        })
    }
}

fn stage_of(step: &TurnStep) -> Stage {
    match step {
        TurnStep::Lock => Stage::Locking,
        TurnStep::Begin | TurnStep::BeginPlan => Stage::Beginning,
        TurnStep::RunOwnCommand => Stage::RunningOwnCommand,
        TurnStep::Lease => Stage::Leasing,
        TurnStep::Open => Stage::Opening,
        TurnStep::Send => Stage::Sending,
        TurnStep::Wait(_) => Stage::Waiting,
        TurnStep::Look => Stage::Looking { is_outdated: false },
        TurnStep::Steer(_) => Stage::Steering,
        TurnStep::ReviewPlan => Stage::ReviewingPlan,
        TurnStep::Stop => Stage::Stopping,
        TurnStep::Abandon => Stage::Abandoning,
        TurnStep::Close(_) => Stage::Closing,
        TurnStep::Offer => Stage::Offering,
        TurnStep::Release => Stage::Releasing,
    }
}
