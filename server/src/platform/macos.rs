//! macOS, through the tools that it ships with.

use std::io;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use omp_acp_policy::account;
use omp_acp_policy::sandbox::{Grants, Sandbox, seatbelt_arguments};

use super::Process;
use crate::store::Disk;

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

pub fn own_executable() -> io::Result<PathBuf> {
    std::env::current_exe()
}

/// macOS has no subreaper: a command that leaves both the process tree and the group is not found.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

/// There is no `/proc` here.
pub fn depends_on_process(_path: &Path) -> bool {
    false
}

/// The allocator here does that by itself.
pub fn return_free_memory() {}

pub fn processes(_: Disk) -> Vec<Process> {
    let read = |line: &str| {
        let mut numbers = line.split_whitespace().map(|number| number.parse::<u32>().ok());
        Some(Process {
            pid: numbers.next()??,
            parent: numbers.next()??,
            resident_bytes: u64::from(numbers.next()??) * 1024,
        })
    };
    output(Command::new("/bin/ps").args(["-axo", "pid=,ppid=,rss="])).lines().filter_map(read).collect()
}

pub fn peer_account(peer: SocketAddr, local: SocketAddr, _: Disk) -> Option<u32> {
    let sockets = output(Command::new("/usr/sbin/lsof").args(["-nP", "-Fun", &format!("-iTCP:{}", peer.port())]));
    account::in_lsof(&sockets, peer, local)
}

pub fn sandbox() -> Option<Sandbox> {
    Path::new(SANDBOX_EXEC).exists().then_some(Sandbox::Seatbelt)
}

/// Seatbelt denies what is hidden, and nothing else.
pub fn readable(grants: &Grants) -> Vec<PathBuf> {
    grants.needed.iter().cloned().chain(["/".into()]).collect()
}

/// Seatbelt has no public way to confine a process that already runs.
pub fn only_read<'a>(_folders: impl Iterator<Item = &'a PathBuf>) -> io::Result<()> {
    Ok(())
}

pub fn spawn_confined(command: Command, grants: &Grants) -> io::Result<Child> {
    let mut confined = Command::new(SANDBOX_EXEC);
    confined
        .args(seatbelt_arguments(grants))
        .arg(command.get_program())
        .args(command.get_args())
        .process_group(0)
        .spawn()
}

pub fn notification(summary: &str, body: &str) -> Command {
    let script = "on run texts\ndisplay notification (item 2 of texts) with title (item 1 of texts)\nend run";
    let mut command = Command::new("/usr/bin/osascript");
    command.args(["-e", script, "--", summary, body]);
    command
}

fn output(command: &mut Command) -> String {
    command.output().map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}
