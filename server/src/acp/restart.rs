//! A restart that costs no turn. New prompts wait until the daemon stops, and then go back to the shim for the next one.

use std::sync::Arc;

use tokio::sync::watch;

use super::Server;

#[derive(Default)]
pub struct Restart {
    /// How many connections have announced one.
    announced: watch::Sender<usize>,
}

/// Dropping it calls the restart off, unless the daemon is already stopping.
pub struct Announcement(Arc<Server>);

impl Server {
    pub(super) fn announce_restart(self: &Arc<Self>) -> Announcement {
        self.restart.announced.send_modify(|count| *count += 1);
        Announcement(self.clone())
    }

    pub(super) fn is_handing_over(&self) -> bool {
        self.threads.closing.is_cancelled() && *self.restart.announced.borrow() > 0
    }

    pub(super) async fn no_restart_is_coming(&self) {
        let _ = self.restart.announced.subscribe().wait_for(|count| *count == 0).await;
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        if !self.0.threads.closing.is_cancelled() {
            self.0.restart.announced.send_modify(|count| *count -= 1);
        }
    }
}
