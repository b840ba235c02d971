//! A connection's requests about one thread take effect in the order that they came. No other thread waits for them.

use std::collections::HashMap;

use tokio_util::sync::{CancellationToken, DropGuard};

#[derive(Default)]
pub struct Order(HashMap<String, Line>);

struct Line {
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

impl Order {
    pub fn join(&mut self, thread: &str, closing: &CancellationToken) -> Position {
        self.0.retain(|_, line| !line.last.is_cancelled());
        let earlier = self.0.remove(thread);
        // A cancel that has come already is not meant for this request.
        let cancel = match &earlier {
            Some(line) if !line.cancel.is_cancelled() => line.cancel.clone(),
            _ => closing.child_token(),
        };
        let done = CancellationToken::new();
        let position = Position {
            ahead: earlier.map(|line| line.last),
            cancel: cancel.child_token(),
            _done: done.clone().drop_guard(),
        };
        self.0.insert(thread.to_owned(), Line { last: done, cancel });
        position
    }

    pub fn cancel(&self, thread: &str) {
        if let Some(line) = self.0.get(thread) {
            line.cancel.cancel();
        }
    }
}
