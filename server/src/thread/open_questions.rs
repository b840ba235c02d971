//! The questions of a thread that wait for an answer.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

#[derive(Clone, Serialize, Deserialize)]
pub struct QuestionSummary {
    pub what: String,
    pub since: Timestamp,
}

struct OpenQuestion {
    closed: CancellationToken,
    waiting: QuestionSummary,
}

/// Dropping them withdraws them.
#[derive(Default)]
pub struct OpenQuestions(Vec<OpenQuestion>);

impl OpenQuestions {
    pub fn oldest(&self) -> Option<&QuestionSummary> {
        let question = self.0.iter().find(|question| !question.closed.is_cancelled())?;
        Some(&question.waiting)
    }

    /// The token fires when the question is withdrawn. Whoever asks fires it when the answer has come.
    pub fn open(&mut self, what: String) -> CancellationToken {
        self.0.retain(|question| !question.closed.is_cancelled());
        let closed = CancellationToken::new();
        self.0.push(OpenQuestion {
            closed: closed.clone(),
            waiting: QuestionSummary {
                what,
                since: Timestamp::now(),
            },
        });
        closed
    }

    pub fn withdraw_all(&mut self) {
        for question in self.0.drain(..) {
            question.closed.cancel();
        }
    }
}

impl Drop for OpenQuestions {
    fn drop(&mut self) {
        self.withdraw_all();
    }
}
