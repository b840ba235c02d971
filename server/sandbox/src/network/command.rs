//! The commands that may want a host, and the answers that each has been given.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use omp_acp_base::util::Locked;
use omp_acp_policy::hosts::Destination;
use omp_acp_policy::limits;
use omp_acp_policy::refusal::Refusal;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Network;
use super::route::Denial;

const UNKNOWN: &str = "a program that an earlier command left running";

/// The oldest first. Those that have ended stay for a while, since what they started may live on.
#[derive(Default)]
pub struct Commands(Vec<Arc<Command>>);

pub struct Command {
    pub id: String,
    label: String,
    pub ended: CancellationToken,
    questions: Mutex<HashMap<Destination, Question>>,
}

/// `None` while it is open. Each connection that waits for it holds a receiver.
type Question = watch::Sender<Option<Result<(), Refusal>>>;

impl Commands {
    pub fn add(&mut self, label: &str) -> Arc<Command> {
        if self.0.len() >= limits::REMEMBERED_COMMANDS
            && let Some(oldest) = self.0.iter().position(|command| command.ended.is_cancelled())
        {
            self.0.remove(oldest);
        }
        let command = Arc::new(Command {
            id: uuid::Uuid::now_v7().simple().to_string(),
            label: label.to_owned(),
            ended: CancellationToken::new(),
            questions: Mutex::default(),
        });
        self.0.push(command.clone());
        command
    }

    /// A program that gives no id is taken for a part of the newest command that runs.
    pub fn find(&mut self, id: Option<&str>) -> Arc<Command> {
        if let Some(named) = self.0.iter().find(|command| Some(command.id.as_str()) == id) {
            return named.clone();
        }
        if let Some(running) = self.0.iter().rfind(|command| !command.ended.is_cancelled()) {
            return running.clone();
        }
        if let Some(last) = self.0.last()
            && last.label == UNKNOWN
        {
            return last.clone();
        }
        let unknown = self.add(UNKNOWN);
        unknown.end();
        unknown
    }
}

impl Command {
    /// Its answers end with it. What it has left running is asked about anew.
    pub fn end(&self) {
        self.ended.cancel();
        self.questions
            .locked()
            .retain(|_, question| question.borrow().is_none());
    }

    /// Asks once for each destination. Cancelling this leaves the question open while the command runs.
    pub async fn may_reach(self: &Arc<Self>, network: &Arc<Network>, destination: &Destination) -> Result<(), Denial> {
        let mut answer = {
            let mut questions = self.questions.locked();
            if let Some(question) = questions.get(destination) {
                question.subscribe()
            } else {
                let open = questions.values().filter(|question| question.borrow().is_none());
                if open.count() >= limits::OPEN_HOST_QUESTIONS || questions.len() >= limits::COMMAND_HOSTS {
                    return Err(Denial::TooManyHosts);
                }
                let (question, answer) = watch::channel(None);
                questions.insert(destination.clone(), question.clone());
                tokio::spawn(self.clone().ask(network.clone(), destination.clone(), question));
                answer
            }
        };
        let given = answer.wait_for(Option::is_some).await.ok().and_then(|given| *given);
        given.unwrap_or(Err(Refusal::Unattended)).map_err(Denial::Refused)
    }

    async fn ask(self: Arc<Self>, network: Arc<Network>, destination: Destination, question: Question) {
        let nobody_waits = async {
            self.ended.cancelled().await;
            question.closed().await;
        };
        let answer = tokio::select! {
            biased;
            answer = network.user.may_reach(&destination, &self.label) => answer,
            () = nobody_waits => Err(Refusal::Unattended),
        };
        // That is no answer of the user's, so the next attempt asks again.
        if answer == Err(Refusal::Unattended) {
            self.questions.locked().remove(&destination);
        }
        question.send_replace(Some(answer));
    }

    /// What would otherwise go untold, because the program has given up waiting.
    pub fn open_questions(&self) -> Vec<Destination> {
        let mut open = Vec::new();
        for (destination, question) in self.questions.locked().iter() {
            if question.borrow().is_none() {
                open.push(destination.clone());
            }
        }
        open
    }
}
