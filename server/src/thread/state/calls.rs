//! What a thread allows: the calls that its runtimes propose, and the questions about them.

use std::sync::Arc;

use omp_acp_agents::contract::{Answer, Event, ToolCall};
use omp_acp_base::util::cut_title;
use omp_acp_policy::approval::{Always, Approval, UserRules};
use omp_acp_policy::permission::Needs;
use omp_acp_policy::profile::Profile;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::rules::Rules;
use tokio_util::sync::CancellationToken;

use super::{Doing, State};
use crate::thread::open_questions::OpenQuestions;

/// A call that a runtime wants to make.
pub struct Act {
    pub call: Arc<ToolCall>,
    pub user_rules: UserRules,
    pub needs: Needs,
    /// The "always" answers that were in force when it was proposed.
    pub rules: Rules,
}

/// What is to happen with a call that a runtime has proposed.
pub enum Proposed {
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
        match &mut self.doing {
            Doing::Turn(turn) => turn.questions.open(what),
            Doing::Background(questions) => questions.open(what),
            Doing::Idle => {
                let mut questions = OpenQuestions::default();
                let question = questions.open(what);
                self.doing = Doing::Background(questions);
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
    pub fn propose(&mut self, act: &Act) -> Proposed {
        let approval = self.decide(act);
        if approval == Approval::Run && act.user_rules.only_reads {
            return self.decided(act, Ok(()));
        }
        // A subagent's call is in no stream.
        self.show(Event::ToolStarted(act.call.clone()));
        if self.is_cancelled() {
            return self.decided(act, Err(Refusal::Rejected));
        }
        match approval {
            Approval::Ask => Proposed::Ask(self.open_question(act.call.title.clone())),
            Approval::Refuse(refusal) => self.decided(act, Err(refusal)),
            Approval::Run => self.decided(act, Ok(())),
        }
    }

    /// The last word on a call. The answer to a question that has been withdrawn counts for nothing.
    pub fn answer(&mut self, act: &Act, question: &CancellationToken, answer: &Result<Answer, Refusal>) -> Answered {
        let mut answered = if question.is_cancelled() || self.is_cancelled() {
            Answered::refused(Refusal::Rejected)
        } else {
            Answered::of(answer)
        };
        // The mode may have been lowered while the question was open.
        if answered.verdict.is_ok()
            && Profile::of_mode(self.settings.mode).only_reads()
            && let Approval::Refuse(refusal) = self.decide(act)
        {
            answered.verdict = Err(refusal);
        }
        self.note_verdict(act, answered.verdict);
        answered
    }

    fn is_cancelled(&self) -> bool {
        self.turn().is_some_and(|turn| turn.cancel.is_cancelled())
    }

    fn decide(&self, act: &Act) -> Approval {
        self.settings.footing().decide(act.user_rules, &act.rules, &act.needs)
    }

    fn decided(&mut self, act: &Act, verdict: Result<(), Refusal>) -> Proposed {
        self.note_verdict(act, verdict);
        Proposed::Decided(verdict)
    }

    fn note_verdict(&mut self, act: &Act, verdict: Result<(), Refusal>) {
        match verdict {
            Ok(()) => self.show(Event::ToolAllowed(act.call.id.clone())),
            Err(refusal) => self.refuse(refusal, act.call.title.clone()),
        }
    }
}
