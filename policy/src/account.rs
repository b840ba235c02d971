//! Only the daemon's own account may connect.

use std::net::SocketAddr;

/// `peer` is `None` where the kernel could not say whose socket it is.
pub fn admit(peer: Option<u32>, own: u32) -> bool {
    peer == Some(own)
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
