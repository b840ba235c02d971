//! Linux, through `/proc` and system calls.

pub mod first_process;
mod landlock;
mod peer;
mod seccomp;
mod socket_calls;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use omp_acp_policy::confinement::normalize;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

pub use self::landlock::{jail, readable, spawn_confined, spawn_confined_piped};
pub use self::peer::{listeners, open_socket_table, peer_account};
pub use self::seccomp::refuse_ways_out;
pub use self::socket_calls::{PendingConnect, watch_socket_calls};
use super::Process;
use crate::disk::Disk;

/// Folders of the home directory that are hidden although they have no dot.
pub const HIDDEN_BY_NAME: &[&str] = &[];

/// The service manager's socket, if it has passed one.
pub fn inherited_listener() -> io::Result<Option<std::net::TcpListener>> {
    listenfd::ListenFd::from_env().take_tcp_listener(0)
}

pub fn is_wsl(_: Disk) -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    release.to_ascii_lowercase().contains("microsoft")
}

/// Orphans stay with their keeper here, so none is looked for by its environment.
pub fn marked_processes(_mark: &str, _: Disk) -> Vec<u32> {
    Vec::new()
}

/// Still this program after an upgrade has replaced its file.
#[expect(clippy::unnecessary_wraps, reason = "it can fail on macOS")]
pub fn own_executable() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// Makes this process the parent of any descendant whose own parent exits.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// Where a path that exists leads.
pub fn real_path(path: &Path) -> Option<PathBuf> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let open = |without| rustix::fs::openat2(CWD, path, flags, Mode::empty(), without);
    // Most paths have no link in them, and this saves a call for each of their parts.
    match open(ResolveFlags::NO_SYMLINKS) {
        Ok(_) if path.is_absolute() => return Some(normalize(path)),
        Err(Errno::NOENT) => return None,
        _ => {}
    }
    match open(ResolveFlags::NO_MAGICLINKS) {
        // A link such as `/proc/self/cwd` leads elsewhere in a runtime than here, so it counts as outside.
        Err(Errno::LOOP) => Some("/proc/self".into()),
        _ => path.canonicalize().ok(),
    }
}

/// glibc keeps what a burst of work has freed, and a daemon lives long.
pub fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "the call takes no pointer and has no precondition")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Every live process.
pub fn processes(disk: Disk) -> Vec<Process> {
    let folders = disk.children(Path::new("/proc"));
    folders.filter_map(|folder| live_process(&folder)).collect()
}

/// Much quicker than [`processes`].
pub fn process_ids(disk: Disk) -> BTreeSet<u32> {
    let folders = disk.children(Path::new("/proc"));
    folders
        .filter_map(|folder| folder.file_name()?.to_str()?.parse().ok())
        .collect()
}

/// The children of `parent` that are not among `known`, adopted orphans too, each with its command line.
pub fn new_children(parent: u32, known: &BTreeSet<u32>, disk: Disk) -> Vec<(u32, String)> {
    let mut children = Vec::new();
    for pid in process_ids(disk).difference(known) {
        let folder = Path::new("/proc").join(pid.to_string());
        if live_process(&folder).is_some_and(|process| process.parent == parent) {
            let line = fs::read(folder.join("cmdline")).unwrap_or_default();
            children.push((*pid, String::from_utf8_lossy(&line).into_owned()));
        }
    }
    children
}

/// Reads `/proc/PID/stat`. `None` for a zombie, and for a folder that is not a process's.
fn live_process(folder: &Path) -> Option<Process> {
    // Places among the fields that follow the name.
    const STATE: usize = 0;
    const PARENT: usize = 1;
    const RESIDENT_PAGES: usize = 21;

    let pid = folder.file_name()?.to_str()?.parse().ok()?;
    let stat = fs::read(folder.join("stat")).ok()?;
    // The name before the last parenthesis can hold anything.
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
    let resident_pages: u64 = fields.get(RESIDENT_PAGES)?.parse().ok()?;
    if fields[STATE] == "Z" {
        return None;
    }
    Some(Process {
        pid,
        parent: fields[PARENT].parse().ok()?,
        resident_bytes: resident_pages * rustix::param::page_size() as u64,
    })
}

pub fn notification(summary: &str, body: &str) -> Command {
    let mut command = Command::new("notify-send");
    // The body is markup, and `notify-send` also takes a backslash in it for an escape.
    let body = crate::util::escape_markup(body).replace('\\', "\\\\");
    command.args(["--app-name=omp-acp", "--", summary, &body]);
    command
}
