//! macOS, through the tools that it ships with.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use omp_acp_policy::account;
use omp_acp_policy::jail::{Grants, Jail, seatbelt_arguments};

use super::Process;
use crate::disk::Disk;

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

/// Keychains, cookies and every application's data.
pub const HIDDEN_BY_NAME: &[&str] = &["Library"];

/// The socket that launchd holds under our name in the plist. `None` if launchd did not start us, or holds none.
pub fn inherited_listener() -> io::Result<Option<TcpListener>> {
    let descriptors = raunch::activate_socket("omp-acp").unwrap_or_default();
    let Some(&descriptor) = descriptors.first() else {
        return Ok(None);
    };
    #[expect(unsafe_code, reason = "launchd hands each descriptor over once")]
    let listener = unsafe { TcpListener::from_raw_fd(descriptor) };
    rustix::io::fcntl_setfd(&listener, rustix::io::FdFlags::CLOEXEC)?;
    Ok(Some(listener))
}

pub fn own_executable() -> io::Result<PathBuf> {
    std::env::current_exe()
}

/// macOS has no subreaper, so orphans go to launchd.
#[expect(clippy::unnecessary_wraps, reason = "it can fail on Linux")]
pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

/// Those of this account that have `NAME=value` in their environment.
pub fn marked_processes(mark: &str, _: Disk) -> Vec<u32> {
    let table = output(Command::new("/bin/ps").args(["-xEww", "-o", "pid=,command="]));
    let marked = table.lines().filter(|line| line.split(' ').any(|word| word == mark));
    marked
        .filter_map(|line| line.split_whitespace().next()?.parse().ok())
        .collect()
}

/// There is no `/proc` here, so a path leads to the same place in each process.
pub fn real_path(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok()
}

/// The allocator here returns free memory by itself.
pub fn return_free_memory() {}

/// Only [`new_children`] needs them.
pub fn process_ids(_: Disk) -> BTreeSet<u32> {
    BTreeSet::new()
}

/// No process can adopt orphans here, so there are none to find.
pub fn new_children(_parent: u32, _known: &BTreeSet<u32>, _: Disk) -> Vec<(u32, String)> {
    Vec::new()
}

pub fn processes(_: Disk) -> Vec<Process> {
    let table = output(Command::new("/bin/ps").args(["-axo", "state=,pid=,ppid=,rss="]));
    table.lines().filter_map(live_process).collect()
}

/// Reads one line of `ps`. `None` for a zombie.
fn live_process(line: &str) -> Option<Process> {
    let mut words = line.split_whitespace();
    let state = words.next()?;
    if state.starts_with('Z') {
        return None;
    }
    let pid = words.next()?.parse().ok()?;
    let parent = words.next()?.parse().ok()?;
    let kilobytes: u32 = words.next()?.parse().ok()?;
    Some(Process {
        pid,
        parent,
        resident_bytes: u64::from(kilobytes) * 1024,
    })
}

pub fn is_wsl(_: Disk) -> bool {
    false
}

pub fn peer_account(peer: SocketAddr, local: SocketAddr, _: Disk) -> Option<u32> {
    let sockets = output(Command::new("/usr/sbin/lsof").args(["-nP", "-Fun", &format!("-iTCP:{}", peer.port())]));
    account::in_lsof(&sockets, peer, local)
}

pub fn jail() -> Option<Jail> {
    if Path::new(SANDBOX_EXEC).exists() {
        Some(Jail::Seatbelt)
    } else {
        None
    }
}

/// Seatbelt denies what is hidden, and nothing else.
pub fn readable(grants: &Grants) -> Vec<PathBuf> {
    grants.needed.iter().cloned().chain(["/".into()]).collect()
}

/// With no input, pipes for its output, and only the variables that the command sets.
#[expect(clippy::needless_pass_by_value, reason = "Linux spawns this very command")]
pub fn spawn_confined_piped(command: Command, grants: &Grants) -> io::Result<Child> {
    Command::new(SANDBOX_EXEC)
        .args(seatbelt_arguments(grants))
        .arg(command.get_program())
        .args(command.get_args())
        .env_clear()
        .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .current_dir(command.get_current_dir().unwrap_or(Path::new("/")))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
}

#[expect(clippy::needless_pass_by_value, reason = "Linux spawns this very command")]
pub fn spawn_confined(command: Command, grants: &Grants) -> io::Result<Child> {
    let mut confined = Command::new(SANDBOX_EXEC);
    confined
        .args(seatbelt_arguments(grants))
        .arg(command.get_program())
        .args(command.get_args())
        .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .process_group(0)
        .spawn()
}

/// No sandbox for a thread's commands is made here yet.
pub mod first_process {
    use std::io;
    use std::process::Command;

    pub fn close_to_others() -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn in_own_session(_: &mut Command) {}
}

pub fn notification(summary: &str, body: &str) -> Command {
    let script = "on run texts\ndisplay notification (item 2 of texts) with title (item 1 of texts)\nend run";
    let mut command = Command::new("/usr/bin/osascript");
    command.args(["-e", script, "--", summary, body]);
    command
}

/// Not `Command::output`, which fails in the keeper: another thread there waits for every child.
fn output(command: &mut Command) -> String {
    let mut printed = Vec::new();
    if let Ok(mut child) = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
    {
        if let Some(mut pipe) = child.stdout.take() {
            let _ = pipe.read_to_end(&mut printed);
        }
        let _ = child.wait();
    }
    String::from_utf8_lossy(&printed).into_owned()
}

/// There is no sandbox for commands here, so no call is ever held.
pub enum PendingConnect {}

impl PendingConnect {
    pub fn address(&self) -> Option<SocketAddr> {
        match *self {}
    }

    pub fn socket(&self) -> Option<std::os::fd::OwnedFd> {
        match *self {}
    }

    pub fn is_waiting(&self) -> bool {
        match *self {}
    }

    pub fn finish(self, _result: rustix::io::Result<()>) {
        match self {}
    }
}

pub fn refuse_ways_out() -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn watch_socket_calls(_on_listen: impl Fn(), _on_connect: impl Fn(PendingConnect)) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn open_socket_table() -> io::Result<std::os::fd::OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn listeners(_table: &std::os::fd::OwnedFd) -> std::collections::BTreeMap<u32, SocketAddr> {
    std::collections::BTreeMap::new()
}
