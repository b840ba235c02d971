//! Starts a runtime under its keeper, and reports how it ended.

pub(crate) mod channel;
pub(crate) mod cli;
pub(crate) mod home_access;
pub(crate) mod inside;
mod jail;
pub mod keeper;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, PipeWriter};
use std::os::unix::net;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use command_fds::{CommandFdExt, FdMapping};
use futures::StreamExt;
use omp_acp_base::lines::Line;
use omp_acp_base::store::Store;
use omp_acp_base::util::Locked;
use omp_acp_base::{lines, platform};
use omp_acp_policy::environment::Environment;
use omp_acp_policy::jail::Grants;
use tokio::net::UnixStream;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

pub(crate) use self::jail::PROBE;
use self::keeper::LIFELINE_FD;
use crate::contract::{RuntimeContext, RuntimeError};

const GUARD_FD: i32 = 3;
/// How many of a runtime's last lines on stderr are kept.
const STDERR_TAIL_LINES: usize = 40;
/// A line of a runtime's own that is no longer than this may stand in an error.
const SENTENCE: usize = 160;

pub(crate) struct Program {
    pub executable: PathBuf,
    pub arguments: Vec<OsString>,
    pub variables: BTreeMap<OsString, OsString>,
    pub cwd: PathBuf,
    pub grants: Option<Grants>,
    /// A folder that the keeper removes after the runtime, also if the daemon has died. It makes that of a jail.
    pub scratch: Option<PathBuf>,
}

impl Program {
    pub fn new(executable: PathBuf, arguments: Vec<OsString>, environment: &Environment, cwd: PathBuf) -> Self {
        let mut variables = BTreeMap::new();
        for (name, value) in environment.iter() {
            variables.insert(name.clone(), value.clone());
        }
        variables.insert("PWD".into(), cwd.clone().into());
        Self {
            executable,
            arguments,
            variables,
            cwd,
            grants: None,
            scratch: None,
        }
    }

    /// Names its scratch folder, unless it has one, and returns that.
    pub fn scratch(&mut self, store: &Store) -> PathBuf {
        let name = || store.path().join("tmp").join(uuid::Uuid::now_v7().to_string());
        self.scratch.get_or_insert_with(name).clone()
    }
}

/// Our end and the runtime's end of the guard's channel.
pub(crate) struct GuardSocket {
    ours: net::UnixStream,
    theirs: net::UnixStream,
}

impl GuardSocket {
    pub fn new() -> io::Result<Self> {
        let (ours, theirs) = net::UnixStream::pair()?;
        Ok(Self { ours, theirs })
    }

    pub fn inode(&self) -> io::Result<u64> {
        Ok(rustix::fs::fstat(&self.theirs)?.st_ino)
    }
}

pub(crate) struct Pipes {
    pub input: ChildStdin,
    pub output: ChildStdout,
    /// The runtime's descriptor 3.
    pub guard: UnixStream,
}

/// `explain` may know what the runtime's last lines on stderr mean.
pub(crate) fn spawn(
    program: Program,
    guard: GuardSocket,
    context: &Arc<RuntimeContext>,
    explain: impl FnOnce(&str) -> Option<RuntimeError> + Send + 'static,
) -> io::Result<Pipes> {
    guard.ours.set_nonblocking(true)?;
    let (lifeline_end, lifeline) = io::pipe()?;

    let mut command = keeper_command(program)?;
    let descriptors = vec![
        FdMapping {
            parent_fd: guard.theirs.into(),
            child_fd: GUARD_FD,
        },
        FdMapping {
            parent_fd: lifeline_end.into(),
            child_fd: LIFELINE_FD,
        },
    ];
    let mut keeper = command.fd_mappings(descriptors).map_err(io::Error::other)?.spawn()?;
    let (Some(input), Some(output), Some(errors)) = (keeper.stdin.take(), keeper.stdout.take(), keeper.stderr.take())
    else {
        return Err(io::Error::other("the runtime has no pipes"));
    };
    context.note_keeper(keeper.id());

    let tasks = &context.host.tasks;
    let context = context.clone();
    tasks.spawn(async move {
        let status = while_listening(supervise(keeper, lifeline, &context), errors, &context).await;
        report_exit(status, &context, explain);
    });
    Ok(Pipes {
        input,
        output,
        guard: UnixStream::from_std(guard.ours)?,
    })
}

/// Tells the runtime's context why it has ended.
pub(crate) fn report_exit(
    status: io::Result<ExitStatus>,
    context: &RuntimeContext,
    explain: impl FnOnce(&str) -> Option<RuntimeError>,
) {
    let words = Vec::from(context.stderr_tail.locked().clone()).join("\n");
    let code = status.as_ref().ok().and_then(ExitStatus::code);
    let how = describe(status, &words);
    // Shells, asdf and Volta have these codes for a program that they cannot run. mise has none of its own.
    let cause = if matches!(code, Some(126 | 127)) || words.starts_with("mise ERROR") {
        let launcher = context.startup.executable.clone();
        RuntimeError::Launcher { launcher, how }
    } else {
        RuntimeError::Died(how)
    };
    if !context.stop.is_cancelled() {
        tracing::warn!("a runtime exited by itself");
        context.log_stderr_tail();
    }
    context.exit(explain(&words).unwrap_or(cause));
}

fn keeper_command(program: Program) -> io::Result<Command> {
    let mut command = Command::new(platform::own_executable()?);
    command.arg0("omp-acp").arg("keeper");
    if let Some(grants) = &program.grants {
        command.arg("--grants").arg(serde_json::to_string(grants)?);
    }
    if let Some(scratch) = &program.scratch {
        command.arg("--scratch").arg(scratch);
    }
    command.arg("--").arg(&program.executable).args(&program.arguments);
    command.env_clear().envs(program.variables).current_dir(&program.cwd);
    // Its own group, so that Ctrl-C in the daemon's terminal is the daemon's alone to handle.
    command
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    Ok(command)
}

/// Waits for the keeper's exit. Closing `lifeline` tells it to stop.
async fn supervise(mut keeper: Child, lifeline: PipeWriter, context: &RuntimeContext) -> io::Result<ExitStatus> {
    if let Some(status) = context.stop.run_until_cancelled(keeper.wait()).await {
        return status;
    }
    drop(lifeline);
    keeper.wait().await
}

/// Reads the runtime's stderr until it has exited.
async fn while_listening<T>(exit: impl Future<Output = T>, errors: ChildStderr, context: &RuntimeContext) -> T {
    let mut exit = std::pin::pin!(exit);
    let mut listening = std::pin::pin!(listen(errors, context));
    let mut heard_all = false;
    let status = loop {
        tokio::select! {
            status = &mut exit => break status,
            () = &mut listening, if !heard_all => heard_all = true,
        }
    };
    if !heard_all {
        // Its last lines may still be in the pipe.
        let _ = tokio::time::timeout(Duration::from_millis(100), listening).await;
    }
    status
}

async fn listen(errors: ChildStderr, context: &RuntimeContext) {
    let mut lines = lines::read(errors, 4096);
    while let Some(Ok(line)) = lines.next().await {
        let Line::Whole(line) = line else { continue };
        let text = String::from_utf8_lossy(&line);
        let without_colours = anstream::adapter::strip_str(&text).to_string();
        let line = context.host.vault.scrub(&without_colours);
        tracing::debug!(?line, "runtime stderr");
        if line.trim().is_empty() {
            continue;
        }
        let mut words = context.stderr_tail.locked();
        words.push_back(line);
        if words.len() > STDERR_TAIL_LINES {
            words.pop_front();
        }
    }
}

/// How a process ended, with the one line of its stderr that best says why. The other lines are for the log.
pub fn describe(status: io::Result<ExitStatus>, words: &str) -> String {
    let how = match status.map(|status| status.code()) {
        Ok(Some(code)) if code > 128 => format!("killed by signal {}", code - 128),
        Ok(Some(code)) => format!("exit code {code}"),
        Ok(None) => "killed".to_owned(),
        Err(error) => error.to_string(),
    };
    // An indented line, or one that starts with its number, is a stack or source.
    let is_prose = |line: &&str| line.len() <= SENTENCE && line.starts_with(char::is_alphabetic);
    let lines = || words.lines().filter(is_prose);
    let names_cause = |line: &&str| line.to_lowercase().contains("error:") || line.starts_with("panic");
    match lines().rfind(names_cause).or(lines().next_back()) {
        Some(line) => format!("{how}: {line}"),
        None => how,
    }
}
