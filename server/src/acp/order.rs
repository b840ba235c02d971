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
    pub ahead: Option<CancellationToken>,
    pub cancel: CancellationToken,
    _done: DropGuard,
}

impl Order {
    pub fn join(&mut self, thread: &str, closing: &CancellationToken) -> Position {
        self.0.retain(|_, line| !line.last.is_cancelled());
        let (earlier, done) = (self.0.remove(thread), CancellationToken::new());
        let line = earlier
            .as_ref()
            .map(|line| line.cancel.clone())
            .filter(|cancel| !cancel.is_cancelled());
        let line = Line {
            last: done.clone(),
            cancel: line.unwrap_or_else(|| closing.child_token()),
        };
        let cancel = line.cancel.child_token();
        self.0.insert(thread.to_owned(), line);
        Position {
            ahead: earlier.map(|line| line.last),
            cancel,
            _done: done.drop_guard(),
        }
    }

    pub fn cancel(&self, thread: &str) {
        self.0.get(thread).into_iter().for_each(|line| line.cancel.cancel());
    }
}
