//! A restart that costs no turn. New prompts wait in their thread's queue until the daemon stops, and then go back to
//! the shim, which sends them to the next daemon.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Message, Threads};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestartPhase {
    /// No restart is coming.
    NotAnnounced,
    /// Running turns go on, and new prompts wait.
    Announced,
    /// The daemon stops, and another will follow it.
    HandingOver,
}

impl RestartPhase {
    pub(super) fn of(threads: &Threads) -> Self {
        if threads.restarts_announced.load(Ordering::Relaxed) == 0 {
            Self::NotAnnounced
        } else if threads.closing.is_cancelled() {
            Self::HandingOver
        } else {
            Self::Announced
        }
    }
}

/// One connection's word that a restart is coming. Dropping it calls that off, unless the daemon is already stopping.
pub struct RestartAnnouncement(Arc<Threads>);

impl RestartAnnouncement {
    pub fn new(threads: Arc<Threads>) -> Self {
        threads.restarts_announced.fetch_add(1, Ordering::Relaxed);
        Self(threads)
    }
}

impl Drop for RestartAnnouncement {
    fn drop(&mut self) {
        let threads = &self.0;
        if threads.closing.is_cancelled() {
            return;
        }
        threads.restarts_announced.fetch_sub(1, Ordering::Relaxed);
        for thread in threads.all() {
            thread.send(Message::Wake);
        }
    }
}
