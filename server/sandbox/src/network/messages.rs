//! What a sandbox's first process and the daemon's network say to each other.

use serde::{Deserialize, Serialize};

/// The proxy's port in every sandbox. It is above those that the kernel hands out.
pub const PROXY_PORT: u16 = 61028;
/// Holds the id of the command that a program belongs to.
pub const COMMAND_VARIABLE: &str = "OMP_ACP_COMMAND_ID";

/// The first message, sent before any command runs. It comes with the proxy's listener, the sandbox's table of
/// sockets, and a stream for [`NewSocket`].
#[derive(Serialize, Deserialize)]
pub struct Ready;

#[derive(Serialize, Deserialize)]
pub enum NetworkReport {
    /// Something is about to listen.
    Listening,
    /// A program connects to a loopback port at which nothing listens in the sandbox. It comes with a stream, on which
    /// the daemon sends [`Bridge`] or hangs up.
    Connecting { port: u16, command: Option<String> },
}

/// The daemon has reached the machine's port. The same message comes back with the far end of the program's socket.
#[derive(Serialize, Deserialize)]
pub struct Bridge;

/// Asks for a TCP socket of the sandbox's network. The same message comes back, with the socket if there is one.
#[derive(Serialize, Deserialize)]
pub struct NewSocket {
    pub is_ipv6: bool,
}
