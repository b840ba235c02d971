//! Conversations. The daemon owns them, and connections attach to them.
//!
//! A thread is an actor: one task owns its [`state::State`], and everything else sends that task a [`Message`].

mod actor;
mod aside;
mod attachment;
mod changes;
mod commands;
mod copy;
mod fault;
mod jobs;
mod listener;
mod log;
mod message;
mod notifier;
mod open_questions;
mod placement;
mod plan;
mod questions;
mod queue;
mod refused;
mod registry;
mod requests;
mod restart;
mod rules;
mod settings;
mod state;
mod subscribers;
#[cfg(test)]
mod tests;
mod trust;
mod turn;
mod view;

use std::sync::Arc;

use omp_acp_agents::contract::Event;
use omp_acp_base::disk::{Disk, blocking};
use omp_acp_checkpoint::{Ledger, TurnId};
use tokio::sync::{mpsc, oneshot, watch};

pub use self::attachment::{Attached, Attachment, Client, Closing, Editor, OptionalUpdates, QuestionOutcome};
pub use self::copy::describe as describe_waiting;
pub use self::fault::Fault;
use self::message::{Change, Message};
pub use self::notifier::Notifier;
pub use self::open_questions::QuestionSummary;
pub use self::registry::Threads;
pub use self::restart::RestartAnnouncement;
pub use self::settings::ConfigOption;
pub use self::turn::{Outcome, Stop};
pub use self::view::{ThreadView, TurnState};

/// The handle. The thread lives while an editor, a turn or a runtime holds it.
pub struct Thread {
    pub id: String,
    threads: Arc<Threads>,
    /// Bounded by its senders: a connection has a limit of open requests, and a runtime keeps pace.
    inbox: mpsc::UnboundedSender<Message>,
    /// The editors that are attached and have caught up.
    live_editors: watch::Receiver<Vec<Arc<Attachment>>>,
    /// The turn in the ledger of a loop's or a goal's latest round, until the running turn ends.
    round: std::sync::Mutex<Option<TurnId>>,
    /// Only its runtimes use it, through their listeners.
    request_start: std::sync::Mutex<Option<omp_acp_agents::contract::RequestStart>>,
}

impl Thread {
    /// If the actor has panicked, the message is lost, and the next `ask` says so.
    fn send(&self, message: Message) {
        let _ = self.inbox.send(message);
    }

    async fn ask<T>(&self, message: impl FnOnce(oneshot::Sender<T>) -> Message) -> Result<T, Fault> {
        let (reply, replied) = oneshot::channel();
        self.send(message(reply));
        replied.await.map_err(|_| Fault::Panicked)
    }

    fn show(&self, event: Event) {
        self.send(Message::Show(event));
    }

    fn warn(&self, text: impl Into<String>) {
        self.show(Event::Warning(text.into()));
    }

    /// Runs `work` on the thread's checkpoints, where it may block.
    async fn with_ledger<T: Send + 'static>(&self, work: impl FnOnce(&Ledger, Disk) -> T + Send + 'static) -> T {
        let ledger = self.ledger();
        blocking(move |disk| work(&ledger, disk)).await
    }

    fn ledger(&self) -> Ledger {
        Ledger::of(&self.threads.pool.host.store, &self.id)
    }

    async fn change(&self, change: Change) -> Result<(), Fault> {
        self.ask(|reply| Message::Change(change, reply)).await?
    }

    pub async fn view(&self) -> Result<ThreadView, Fault> {
        self.ask(Message::View).await
    }

    /// Ends the running turn and empties the queue.
    pub fn cancel(&self) {
        self.send(Message::Cancel);
    }

    /// Cancels, and returns once the running turn has ended.
    async fn cancel_and_wait(&self) -> Result<(), Fault> {
        self.cancel();
        self.ask(Message::WhenIdle).await
    }

    pub fn has_panicked(&self) -> bool {
        self.inbox.is_closed()
    }
}
