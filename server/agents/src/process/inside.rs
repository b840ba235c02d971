//! Starts a runtime in a sandbox, whose first process takes the keeper's place.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use omp_acp_base::disk::blocking;
use omp_acp_sandbox::{Program, Sandbox, Signaller, Started};
use rustix::process::Signal;
use tokio::net::UnixStream;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};

use super::{GUARD_FD, GuardSocket, Pipes, while_listening};
use crate::contract::RuntimeContext;

/// How long a runtime gets to end by itself.
const GRACE: Duration = Duration::from_secs(1);

/// The future stops the runtime when its context says so, and returns how it has ended.
pub async fn spawn(
    program: Program,
    guard: GuardSocket,
    sandbox: Arc<Sandbox>,
    context: &Arc<RuntimeContext>,
) -> io::Result<(Pipes, impl Future<Output = io::Result<ExitStatus>> + use<>)> {
    let (their_input, input) = io::pipe()?;
    let (output, their_output) = io::pipe()?;
    let (errors, their_errors) = io::pipe()?;
    guard.ours.set_nonblocking(true)?;
    let pipes = Pipes {
        input: ChildStdin::from_std(OwnedFd::from(input).into())?,
        output: ChildStdout::from_std(OwnedFd::from(output).into())?,
        guard: UnixStream::from_std(guard.ours)?,
    };
    let errors = ChildStderr::from_std(OwnedFd::from(errors).into())?;
    let descriptors = [
        (0, their_input.into()),
        (1, their_output.into()),
        (2, their_errors.into()),
        (GUARD_FD, guard.theirs.into()),
    ];
    let own = sandbox.clone();
    let started = blocking(move |disk| own.start(program, &descriptors, disk)).await?;
    context.note_keeper(Some(started.bubblewrap));
    context.enter_sandbox(sandbox);
    let context = context.clone();
    let running = async move { while_listening(supervise(started, &context), errors, &context).await };
    Ok((pipes, running))
}

async fn supervise(mut started: Started, context: &RuntimeContext) -> io::Result<ExitStatus> {
    let remote = started.remote.clone();
    let stop = async {
        context.stop.cancelled().await;
        send(Signal::TERM, remote.clone()).await;
        tokio::time::sleep(GRACE).await;
        send(Signal::KILL, remote).await;
        std::future::pending().await
    };
    let code = tokio::select! {
        code = started.wait() => code?,
        never = stop => never,
    };
    Ok(ExitStatus::from_raw(code << 8))
}

async fn send(signal: Signal, remote: Signaller) {
    blocking(move |disk| remote.signal(signal.as_raw(), disk)).await;
}
