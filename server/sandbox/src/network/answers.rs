//! What the user has said about hosts in one turn.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use omp_acp_base::util::Locked;
use omp_acp_policy::hosts::Destination;
use omp_acp_policy::limits;
use omp_acp_policy::refusal::Refusal;
use tokio::sync::watch;

use super::route::Denial;
use crate::User;

pub struct Answers {
    pub user: Arc<dyn User>,
    questions: Mutex<HashMap<Destination, Question>>,
}

/// `None` while it is open. Each connection that waits for it holds a receiver.
type Question = watch::Sender<Option<Result<(), Refusal>>>;

impl Answers {
    pub fn new(user: Arc<dyn User>) -> Self {
        Self {
            user,
            questions: Mutex::default(),
        }
    }

    /// Asks once for each destination. Cancelling this leaves the question open.
    pub async fn may_reach(self: &Arc<Self>, destination: &Destination) -> Result<(), Denial> {
        let mut answer = {
            let mut questions = self.questions.locked();
            if let Some(question) = questions.get(destination) {
                question.subscribe()
            } else {
                let open = questions.values().filter(|question| question.borrow().is_none());
                if open.count() >= limits::OPEN_HOST_QUESTIONS || questions.len() >= limits::TURN_HOSTS {
                    return Err(Denial::TooManyHosts);
                }
                let (question, answer) = watch::channel(None);
                questions.insert(destination.clone(), question.clone());
                tokio::spawn(self.clone().ask(destination.clone(), question));
                answer
            }
        };
        let given = answer.wait_for(Option::is_some).await.ok().and_then(|given| *given);
        given.unwrap_or(Err(Refusal::Unattended)).map_err(Denial::Refused)
    }

    async fn ask(self: Arc<Self>, destination: Destination, question: Question) {
        let answer = self.user.may_reach(&destination).await;
        if answer.is_none() {
            self.questions.locked().remove(&destination);
        }
        question.send_replace(answer.or(Some(Err(Refusal::Unattended))));
    }
}
