//! A connection's unsent output. The engine's own queues have no bound, so it empties them into this.

use std::sync::Mutex;

use omp_acp_base::util::Locked;
use omp_acp_policy::limits;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

/// A replay goes on while less than this is unsent.
const ROOM: usize = 1024 * 1024;

#[derive(Default)]
pub struct Outbox {
    queued: Mutex<Vec<u8>>,
    /// Queued, or being written.
    unsent: watch::Sender<usize>,
    filled: Notify,

    /// The editor has gone, or has fallen too far behind.
    pub broken: CancellationToken,
}

impl Outbox {
    pub fn push(&self, line: &str) {
        let backlog = *self.unsent.borrow();
        self.unsent.send_modify(|unsent| *unsent += line.len() + 1);
        if backlog > limits::UNSENT_BYTES && !self.broken.is_cancelled() {
            tracing::warn!("dropped an editor that has stopped reading");
            self.broken.cancel();
        }
        if !self.broken.is_cancelled() {
            let mut queued = self.queued.locked();
            queued.extend_from_slice(line.as_bytes());
            queued.push(b'\n');
            self.filled.notify_one();
        }
    }

    /// Writes whatever has gathered in one go, without ever waiting for more.
    pub async fn write_to(&self, mut output: impl AsyncWrite + Unpin) {
        let write = async {
            loop {
                self.filled.notified().await;
                let batch = std::mem::take(&mut *self.queued.locked());
                if output.write_all(&batch).await.is_err() || output.flush().await.is_err() {
                    return;
                }
                self.unsent.send_modify(|unsent| *unsent -= batch.len());
            }
        };
        self.broken.run_until_cancelled(write).await;
        self.broken.cancel();
        *self.queued.locked() = Vec::new();
    }

    /// Waits until a replay may go on. False if the editor has gone.
    pub async fn has_room(&self) -> bool {
        // Lets the engine hand over what it holds, and other connections have their turn.
        tokio::task::yield_now().await;
        self.until_below(ROOM).await
    }

    pub async fn flush(&self) {
        self.until_below(1).await;
    }

    async fn until_below(&self, bytes: usize) -> bool {
        let mut unsent = self.unsent.subscribe();
        let wait = unsent.wait_for(|unsent| *unsent < bytes);
        self.broken.run_until_cancelled(wait).await.is_some()
    }
}
