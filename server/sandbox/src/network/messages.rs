//! What a sandbox's first process and the daemon's network say to each other.

use omp_acp_policy::hosts::PROXY_PORT;
use serde::{Deserialize, Serialize};

pub const GATEWAY_PORT: u16 = PROXY_PORT + 1;
/// The sandbox's own listeners, which are no program's.
pub const OWN_PORTS: [u16; 2] = [PROXY_PORT, GATEWAY_PORT];

/// The first message, sent before any command runs. It comes with those listeners, the sandbox's table of
/// sockets, and a stream for [`NewSocket`].
#[derive(Serialize, Deserialize)]
pub struct Ready;

#[derive(Serialize, Deserialize)]
pub enum NetworkReport {
    /// Something is about to listen.
    Listening,
    /// A program connects to a loopback port at which nothing listens in the sandbox. It comes with a stream, on which
    /// the daemon sends [`Bridge`] or hangs up.
    Connecting { port: u16 },
}

/// The daemon has reached the machine's port. The same message comes back with the far end of the program's socket.
#[derive(Serialize, Deserialize)]
pub struct Bridge;

/// Asks for a TCP socket of the sandbox's network. The same message comes back, with the socket if there is one.
#[derive(Serialize, Deserialize)]
pub struct NewSocket {
    pub is_ipv6: bool,
}
