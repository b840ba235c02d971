//! Conversations. The daemon owns them, and connections attach to them.
//!
//! A thread is an actor: one task owns its [`state::State`], and everything else sends that task a [`Message`].

mod actor;
mod attachment;
mod audience;
mod commands;
mod fault;
mod listener;
mod log;
mod notifier;
mod permissions;
mod registry;
mod requests;
mod run;
mod settings;
mod state;
#[cfg(test)]
mod tests;
mod trust;
mod turn;
mod undo;

pub use self::attachment::{Attached, Attachment, Client, Editor, Reply, Shows};
pub use self::fault::Fault;
pub use self::notifier::Notifier;
pub use self::registry::Threads;
pub use self::settings::Setting;
pub use self::state::{TurnState, View};
pub use self::turn::{Outcome, Stop, Waiting};
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};

use self::actor::Message;

/// The handle. The thread lives while an editor, a turn or a runtime holds it.
pub struct Thread {
    pub id: String,
    threads: Arc<Threads>,
    /// Bounded by its senders: a connection has a limit of open requests, and a runtime keeps pace.
    inbox: mpsc::UnboundedSender<Message>,
    /// The editors that are attached and have caught up.
    attendants: watch::Receiver<Vec<Arc<Attachment>>>,
}

impl Thread {
    fn send(&self, message: Message) {
        let _ = self.inbox.send(message);
    }

    async fn ask<T>(&self, message: impl FnOnce(oneshot::Sender<T>) -> Message) -> Result<T, Fault> {
        let (reply, replied) = oneshot::channel();
        self.send(message(reply));
        replied.await.map_err(|_| Fault::Panicked)
    }

    pub async fn view(&self) -> Result<View, Fault> {
        self.ask(Message::View).await
    }

    /// Ends the running turn and empties the queue.
    pub fn cancel(&self) {
        self.send(Message::Cancel);
    }

    pub fn has_panicked(&self) -> bool {
        self.inbox.is_closed()
    }
}
