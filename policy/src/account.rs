//! Only the daemon's own account may connect.

use std::net::SocketAddr;

/// `peer` is `None` where the kernel could not say whose socket it is.
pub fn admit(peer: Option<u32>, own: u32) -> bool {
    peer == Some(own)
}

/// On WSL a Windows program comes through a relay of root's, or from no socket that Linux knows.
pub fn may_be_windows(peer: Option<u32>) -> bool {
    matches!(peer, None | Some(0))
}

/// The account that owns `peer`'s end of a connection, from the output of `lsof -F un`.
pub fn in_lsof(output: &str, peer: SocketAddr, local: SocketAddr) -> Option<u32> {
    let wanted = format!("n{peer}->{local}");
    let mut account = None;
    for line in output.lines() {
        match line.strip_prefix('u') {
            Some(number) => account = number.parse().ok(),
            None if line == wanted => return account,
            None => {}
        }
    }
    None
}
