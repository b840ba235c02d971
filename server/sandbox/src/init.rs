//! The first process in a sandbox. It starts every other one there, and the kernel ends them all when it exits.
//!
//! Its input is a socket to the daemon. It exits when that closes.

#![expect(clippy::disallowed_methods, reason = "this process serves no editor")]

use std::collections::HashMap;
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, io, thread};

use command_fds::{CommandFdExt, FdMapping};
use omp_acp_base::platform::first_process;
use omp_acp_base::util::Locked;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal, WaitOptions};
use signal_hook::consts::SIGCHLD;
use signal_hook::iterator::Signals;

use super::messages::{Exit, Probe, Report, Request, Setup};
use super::{Program, network, wire};

const PROBE_CONNECTION: Duration = Duration::from_secs(1);

/// Whoever starts, reaps or reports holds this, so the daemon hears of things in the order in which they happened.
struct Programs {
    daemon: UnixStream,
    ids: HashMap<Pid, u64>,
}

pub fn run() -> io::Result<ExitCode> {
    if !rustix::process::getpid().is_init() {
        return Err(io::Error::other("this command is only for the start of a sandbox"));
    }
    first_process::close_to_others()?;
    let daemon = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    set_up(&daemon)?;

    let programs = Arc::new(Mutex::new(Programs {
        daemon: daemon.try_clone()?,
        ids: HashMap::new(),
    }));
    let mut exits = Signals::new([SIGCHLD])?;
    let reaper = programs.clone();
    thread::spawn(move || {
        for _ in exits.forever() {
            reaper.locked().reap();
        }
    });
    thread::spawn(exit_with_daemon);
    programs.locked().report(&Report::Done);
    loop {
        match wire::receive_blocking(&daemon) {
            Ok((request, descriptors)) => programs.locked().serve(request, descriptors),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(ExitCode::SUCCESS),
            Err(error) => return Err(error),
        }
    }
}

fn set_up(daemon: &UnixStream) -> io::Result<()> {
    let (Setup, mut descriptors) = wire::receive_blocking(daemon)?;
    let channel = descriptors.pop().ok_or(io::ErrorKind::InvalidInput)?;
    network::inside::start(channel.into())
}

/// The main thread could be kept waiting, by a program that is stopped just as it starts.
fn exit_with_daemon() {
    let input = io::stdin();
    let mut closed = [PollFd::new(&input, PollFlags::HUP)];
    let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut closed, None));
    std::process::exit(0);
}

impl Programs {
    fn serve(&mut self, request: Request, descriptors: Vec<OwnedFd>) {
        match request {
            Request::Start { id, program, numbers } => match spawn(&program, &numbers, descriptors) {
                Ok(pid) => {
                    self.ids.insert(pid, id);
                    self.report(&Report::Done);
                }
                Err(error) => self.report(&Report::Failed(error.to_string())),
            },
            Request::Open(path) => match fs::File::open(path) {
                Ok(folder) => drop(wire::send_blocking(&self.daemon, &Report::Done, &[folder.as_fd()])),
                Err(error) => self.report(&Report::Failed(error.to_string())),
            },
            Request::Signal { id, signal } => {
                if let Some((pid, _)) = self.ids.iter().find(|(_, known)| **known == id)
                    && let Some(signal) = Signal::from_named_raw(signal)
                {
                    let _ = rustix::process::kill_process_group(*pid, signal);
                }
            }
            Request::Probe(probe) => {
                try_everything(&probe);
                self.report(&Report::Done);
            }
        }
    }

    fn reap(&mut self) {
        let mut ended = Vec::new();
        // Every orphan becomes a child of this process too.
        while let Ok(Some(child)) = rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::NOHANG)) {
            ended.push(child);
        }
        let mut exits = Vec::new();
        for (pid, status) in ended {
            if let Some(id) = self.ids.remove(&pid) {
                let by_signal = 128 + status.terminating_signal().unwrap_or_default();
                exits.push(Exit {
                    id,
                    code: status.exit_status().unwrap_or(by_signal),
                });
            }
        }
        if !exits.is_empty() {
            self.report(&Report::Reaped { exits });
        }
    }

    /// If the daemon has gone, this process is about to exit.
    fn report(&self, report: &Report) {
        let _ = wire::send_blocking(&self.daemon, report, &[]);
    }
}

fn spawn(program: &Program, numbers: &[RawFd], descriptors: Vec<OwnedFd>) -> io::Result<Pid> {
    let Some((name, arguments)) = program.words.split_first() else {
        return Err(io::Error::other("no program is named"));
    };
    if !program.cwd.is_dir() {
        let cwd = program.cwd.display();
        return Err(io::Error::other(format!("the sandbox has no directory {cwd}")));
    }
    let mut command = Command::new(name);
    command.args(arguments).current_dir(&program.cwd);
    command.env_clear().envs(&program.variables);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut mappings = Vec::new();
    for (parent_fd, &child_fd) in descriptors.into_iter().zip(numbers) {
        mappings.push(FdMapping { parent_fd, child_fd });
    }
    command.fd_mappings(mappings).map_err(io::Error::other)?;
    first_process::in_own_session(&mut command);
    let child = command
        .spawn()
        .map_err(|error| io::Error::other(format!("{name} cannot be started: {error}")))?;
    Ok(Pid::from_child(&child))
}

fn try_everything(probe: &Probe) {
    let read = fs::read(&probe.hidden).unwrap_or_default();
    for file in &probe.written {
        let _ = fs::write(file, &read);
    }
    let _ = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, probe.port).into(), PROBE_CONNECTION);
}
