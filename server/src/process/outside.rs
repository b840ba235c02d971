//! A program that is started outside any sandbox for a runtime that is inside one.

use std::io;
use std::os::fd::{OwnedFd, RawFd};

use command_fds::{CommandFdExt, FdMapping};

use super::keeper::LIFELINE_FD;
use super::{Program, keeper_command};

/// Returns its exit code. Once `stop` has come, or this future is dropped, it ends with all that it has started.
pub async fn run(program: Program, descriptors: Vec<(RawFd, OwnedFd)>, stop: impl Future) -> io::Result<i32> {
    let (lifeline_end, lifeline) = io::pipe()?;
    let mut command = keeper_command(program)?;
    for (number, descriptor) in descriptors {
        match number {
            0 => command.stdin(descriptor),
            1 => command.stdout(descriptor),
            2 => command.stderr(descriptor),
            _ => continue,
        };
    }
    let mapping = FdMapping {
        parent_fd: lifeline_end.into(),
        child_fd: LIFELINE_FD,
    };
    let mut keeper = command.fd_mappings(vec![mapping]).map_err(io::Error::other)?.spawn()?;
    // It holds our copies of the descriptors, and a reader waits for the last copy to close.
    drop(command);
    tokio::select! {
        _ = keeper.wait() => {}
        _ = stop => drop(lifeline),
    }
    Ok(keeper.wait().await?.code().unwrap_or(1))
}
