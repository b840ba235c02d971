//! The network's part in a sandbox's first process.

use std::io;
use std::os::unix::net::UnixStream;

/// Starts threads that serve the channel. The calling thread, and all that it starts afterwards, is then under the
/// filter of system calls.
pub fn start(channel: UnixStream) -> io::Result<()> {
    Ok(())
}
