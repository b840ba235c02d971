//! What each door is to start. The guard announces a program as it starts the door, so either may come first.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::programs::Planned;
use crate::util::Locked;

/// How long a door waits for its ticket.
const DOORS_WAIT: Duration = Duration::from_secs(10);
/// A job may be queued for long. A ticket older than this belongs to a call that has failed before its door.
const TICKETS_WAIT: Duration = Duration::from_hours(1);

#[derive(Default)]
pub struct Tickets {
    waiting: Mutex<HashMap<String, (Planned, Instant)>>,
    added: Notify,
}

impl Tickets {
    pub fn add(&self, ticket: String, planned: Planned) {
        let mut waiting = self.waiting.locked();
        waiting.retain(|_, (_, since)| since.elapsed() < TICKETS_WAIT);
        waiting.insert(ticket, (planned, Instant::now()));
        self.added.notify_waiters();
    }

    /// A ticket is good for one door.
    pub async fn take(&self, ticket: &str) -> Option<Planned> {
        let found = async {
            loop {
                let added = self.added.notified();
                if let Some((planned, _)) = self.waiting.locked().remove(ticket) {
                    return planned;
                }
                added.await;
            }
        };
        tokio::time::timeout(DOORS_WAIT, found).await.ok()
    }
}
