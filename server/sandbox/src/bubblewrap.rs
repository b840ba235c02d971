//! Finds bubblewrap, and says how it is started.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use command_fds::{CommandFdExt, FdMapping};
use omp_acp_base::disk::Disk;
use omp_acp_base::platform;
use omp_acp_policy::confinement::Files;

const EXECUTABLE_FD: RawFd = 3;
const ARGUMENTS_FD: RawFd = 4;
const ISOLATION: &[&str] = &[
    "--unshare-all",
    // The first only tries this one.
    "--unshare-user",
    "--new-session",
    "--die-with-parent",
    "--as-pid-1",
    "--cap-drop",
    "ALL",
    "--chdir",
    "/",
];
/// A folder on `PATH` that lies in one of these is some project's, so a sandbox may have written it.
const OF_A_PROJECT: &[&str] = &["node_modules", ".venv", "venv", "target"];

/// On the daemon's own `PATH`, and not where a sandbox with these directories could have put it.
pub fn find(directories: &[PathBuf], disk: Disk) -> Option<PathBuf> {
    let is_writable = |path: &Path| {
        let is_a_projects = path.iter().any(|step| OF_A_PROJECT.iter().any(|name| step == *name));
        is_a_projects || directories.iter().any(|directory| path.starts_with(directory))
    };
    for folder in std::env::split_paths(&std::env::var_os("PATH")?) {
        if folder.is_absolute()
            && !is_writable(&folder)
            && disk.canonical(&folder).is_some_and(|real| !is_writable(&real))
            && let Some(program) = disk.canonical(&folder.join("bwrap"))
            && !is_writable(&program)
            && disk.facts(&program).is_some_and(|facts| facts.is_executable)
        {
            return Some(program);
        }
    }
    None
}

/// It runs this very program as the first process, with `control` as its input. The sandbox dies with the OS thread
/// that spawns the command.
pub fn command(program: &Path, mounts: &[OsString], control: OwnedFd, folder: &Path, _: Disk) -> io::Result<Command> {
    // A command line has no room for thousands of mounts.
    let mut bytes = Vec::new();
    for argument in mounts {
        bytes.extend(argument.as_encoded_bytes());
        bytes.push(0);
    }
    let mut arguments = tempfile::tempfile_in(folder)?;
    arguments.write_all(&bytes)?;
    arguments.rewind()?;

    let mut command = Command::new(program);
    command.args(ISOLATION).arg("--args").arg(ARGUMENTS_FD.to_string());
    command
        .arg(format!("/proc/self/fd/{EXECUTABLE_FD}"))
        .arg("sandbox-init");
    // Its own group, so that Ctrl-C in the daemon's terminal leaves the ending to the daemon.
    command.env_clear().current_dir("/").process_group(0);
    command.stdin(control).stdout(Stdio::null()).stderr(Stdio::piped());
    let mappings = vec![
        FdMapping {
            parent_fd: File::open(platform::own_executable()?)?.into(),
            child_fd: EXECUTABLE_FD,
        },
        FdMapping {
            parent_fd: arguments.into(),
            child_fd: ARGUMENTS_FD,
        },
    ];
    command.fd_mappings(mappings).map_err(io::Error::other)?;
    Ok(command)
}
