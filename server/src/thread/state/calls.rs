//! What a thread allows: the calls that its runtimes propose, and the questions about them.

use std::sync::Arc;

use omp_acp_agents::contract::{Answer, Event, ToolCall};
use omp_acp_base::util::cut_title;
use omp_acp_policy::approval::{Always, Approval, UserRules};
use omp_acp_policy::permission::Needs;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::rules::Rules;
use tokio_util::sync::CancellationToken;

use super::{CurrentWork, State};
use crate::thread::open_questions::OpenQuestions;

/// A call that a runtime wants to make.
pub struct PendingCall {
    pub call: Arc<ToolCall>,
    pub user_rules: UserRules,
    pub needs: Needs,
    /// The "always" answers that were in force when it was proposed.
    pub rules: Rules,
}

/// What is to happen with a call that a runtime has proposed.
pub enum CallDecision {
    Decided(Result<(), Refusal>),
    /// The token fires when the question is withdrawn.
    Ask(CancellationToken),
}

/// What has come of a question about a call.
pub struct Answered {
    pub verdict: Result<(), Refusal>,
    /// The answer is to be kept as a rule.
    pub always: Option<Always>,
}

impl Answered {
    fn refused(refusal: Refusal) -> Self {
        Self {
            verdict: Err(refusal),
            always: None,
        }
    }

    pub fn of(answer: &Result<Answer, Refusal>) -> Self {
        match *answer {
            Ok(Answer::Allow { always }) => Self {
                verdict: Ok(()),
                always: always.then_some(Always::Allow),
            },
            Ok(Answer::Reject { always }) => Self {
                verdict: Err(Refusal::Rejected),
                always: always.then_some(Always::Reject),
            },
            Ok(Answer::Text(_) | Answer::GoOn(_)) => Self::refused(Refusal::Rejected),
            Err(refusal) => Self::refused(refusal),
        }
    }
}

impl State {
    /// A question ends with its turn, unless the turn leaves work in the background.
    pub fn open_question(&mut self, what: String) -> CancellationToken {
        match &mut self.current_work {
            CurrentWork::Turn(turn) => turn.questions.open(what),
            CurrentWork::Background(questions) => questions.open(what),
            CurrentWork::Idle => {
                let mut questions = OpenQuestions::default();
                let question = questions.open(what);
                self.current_work = CurrentWork::Background(questions);
                question
            }
        }
    }

    /// Remembers a refusal for the note that ends the turn, or for the editor that comes next.
    pub fn refuse(&mut self, refusal: Refusal, action: String) {
        if let Some(turn) = self.turn_mut() {
            turn.refuse(refusal, action);
        } else if refusal == Refusal::Unattended {
            self.note_unanswered(&action);
        }
    }

    pub(super) fn note_unanswered(&mut self, action: &str) {
        let action = cut_title(action);
        if !self.unseen.unanswered.contains(&action) {
            self.change_unseen(|unseen| unseen.unanswered.push(action));
        }
    }

    /// Only a question needs an editor. What is allowed already runs with none attached.
    pub fn propose(&mut self, pending: &PendingCall) -> CallDecision {
        let approval = self.decide(pending);
        if approval == Approval::Run && pending.user_rules.only_reads {
            return self.decided(pending, Ok(()));
        }
        // A subagent's call is in no stream.
        self.show(Event::ToolStarted(pending.call.clone()));
        if self.is_cancelled() {
            return self.decided(pending, Err(Refusal::Rejected));
        }
        match approval {
            Approval::Ask => CallDecision::Ask(self.open_question(pending.call.title.clone())),
            Approval::Refuse(refusal) => self.decided(pending, Err(refusal)),
            Approval::Run => self.decided(pending, Ok(())),
        }
    }

    /// The last word on a call. The answer to a question that has been withdrawn counts for nothing.
    pub fn answer(
        &mut self,
        pending: &PendingCall,
        question: &CancellationToken,
        answer: &Result<Answer, Refusal>,
    ) -> Answered {
        let mut answered = if question.is_cancelled() || self.is_cancelled() {
            Answered::refused(Refusal::Rejected)
        } else {
            Answered::of(answer)
        };
        // The mode may have been lowered while the question was open.
        if answered.verdict.is_ok()
            && self.settings.mode.only_reads()
            && let Approval::Refuse(refusal) = self.decide(pending)
        {
            answered.verdict = Err(refusal);
        }
        self.note_verdict(pending, answered.verdict);
        answered
    }

    fn is_cancelled(&self) -> bool {
        self.turn().is_some_and(|turn| turn.cancel.is_cancelled())
    }

    fn decide(&self, pending: &PendingCall) -> Approval {
        self.settings
            .mode
            .decide(pending.user_rules, &pending.rules, &pending.needs)
    }

    fn decided(&mut self, pending: &PendingCall, verdict: Result<(), Refusal>) -> CallDecision {
        self.note_verdict(pending, verdict);
        CallDecision::Decided(verdict)
    }

    fn note_verdict(&mut self, pending: &PendingCall, verdict: Result<(), Refusal>) {
        match verdict {
            Ok(()) => self.show(Event::ToolAllowed(pending.call.id.clone())),
            Err(refusal) => self.refuse(refusal, pending.call.title.clone()),
        }
    }
}
