//! A connection's requests about one thread take effect in the order that they came. No other thread waits for them.

use std::collections::HashMap;

use tokio_util::sync::{CancellationToken, DropGuard};

#[derive(Default)]
pub struct RequestOrder(HashMap<String, ThreadRequests>);

struct ThreadRequests {
    /// Fires when the latest request has taken effect.
    last: CancellationToken,
    /// Reaches prompts that are not in the thread's own queue yet.
    cancel: CancellationToken,
}

/// The next request waits until this is dropped.
pub struct Position {
    ahead: Option<CancellationToken>,
    pub cancel: CancellationToken,
    _done: DropGuard,
}

impl Position {
    /// Waits until the request before this one has taken effect.
    pub async fn await_turn(&self) {
        if let Some(ahead) = &self.ahead {
            ahead.cancelled().await;
        }
    }
}

impl RequestOrder {
    pub fn join(&mut self, thread: &str, closing: &CancellationToken) -> Position {
        self.0.retain(|_, requests| !requests.last.is_cancelled());
        let earlier = self.0.remove(thread);
        // A cancel that has come already is not meant for this request.
        let cancel = match &earlier {
            Some(requests) if !requests.cancel.is_cancelled() => requests.cancel.clone(),
            _ => closing.child_token(),
        };
        let done = CancellationToken::new();
        let position = Position {
            ahead: earlier.map(|requests| requests.last),
            cancel: cancel.child_token(),
            _done: done.clone().drop_guard(),
        };
        self.0.insert(thread.to_owned(), ThreadRequests { last: done, cancel });
        position
    }

    pub fn cancel(&self, thread: &str) {
        if let Some(requests) = self.0.get(thread) {
            requests.cancel.cancel();
        }
    }
}
