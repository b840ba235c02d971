//! Noticing that the editor on our stdio has gone.

use rustix::event::{PollFd, PollFlags, poll};

/// Blocks until nobody reads our output. The end of stdin says less: it may be a half-close.
/// False where the output cannot be watched.
pub fn has_gone() -> bool {
    let output = std::io::stdout();
    let mut watched = [PollFd::new(&output, PollFlags::HUP)];
    rustix::io::retry_on_intr(|| poll(&mut watched, None)).is_ok()
        && watched[0].revents().intersects(PollFlags::HUP | PollFlags::ERR)
}
