//! The small process between the daemon and each runtime.
//!
//! It outlives both by a moment. When the runtime exits or the daemon's end of the lifeline closes,
//! however that happens, it ends everything that the runtime started.

#![expect(clippy::disallowed_methods, reason = "the keeper serves no editor")]

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::mpsc;
use std::time::Duration;

use omp_acp_policy::sandbox::Grants;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::disk::Disk;
use crate::platform;
use crate::store::create_private;

pub const LIFELINE_FD: i32 = 4;
/// In the environment of all that a runtime starts, for where an orphan cannot be found by its parent.
const MARK: &str = "OMP_ACP_KEEPER";
/// Time for the runtime to save its thread and say goodbye to its servers.
const GRACE: Duration = Duration::from_millis(1500);

/// Exits as a shell would: with the runtime's code, or 128 and its signal.
pub fn run(grants: Option<&Grants>, program: &OsString, arguments: &[OsString]) -> io::Result<ExitCode> {
    platform::adopt_orphans()?;
    let mut lifeline = File::open(format!("/dev/fd/{LIFELINE_FD}"))?;
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let (mut command, id) = (Command::new(program), uuid::Uuid::now_v7().to_string());
    command.args(arguments).env(MARK, &id).process_group(0);
    let child = match grants {
        Some(grants) => {
            create_private(&grants.scratch, Disk::here()).and_then(|()| platform::spawn_confined(command, grants))
        }
        None => command.spawn(),
    };
    let runtime = Pid::from_child(&child.map_err(|error| io::Error::other(format!("{}: {error}", program.display())))?);

    let (report, ended) = mpsc::channel();
    let (report_exit, report_signal) = (report.clone(), report.clone());
    std::thread::spawn(move || signals.forever().next().map(|_| report_signal.send(None)));
    std::thread::spawn(move || {
        let _ = io::copy(&mut lifeline, &mut io::sink());
        report.send(None)
    });
    std::thread::spawn(move || {
        while let Ok(Some((pid, status))) = rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty())) {
            if pid == runtime {
                let _ = report_exit.send(
                    status
                        .exit_status()
                        .or(status.terminating_signal().map(|signal| 128 + signal)),
                );
            }
        }
    });

    let mut roots = vec![std::process::id()];
    let code = ended.recv().ok().flatten().or_else(|| {
        // Now, while they still have their parent.
        roots.extend(descendants(&roots));
        let _ = kill_process(runtime, Signal::TERM);
        ended.recv_timeout(GRACE).ok().flatten()
    });
    kill_descendants(runtime, &roots, &format!("{MARK}={id}"));
    let _ = grants.map(|grants| std::fs::remove_dir_all(&grants.scratch));
    Ok(code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}

/// Those of `roots` that live, and all below them, but never the keeper.
fn descendants(roots: &[u32]) -> Vec<u32> {
    let table = platform::processes(Disk::here());
    let alive = table.iter().filter(|process| roots.contains(&process.pid));
    let below = alive.flat_map(|root| platform::descendants(&table, root.pid).into_iter().chain([*root]));
    let found: BTreeSet<u32> = below.map(|process| process.pid).collect();
    found.into_iter().filter(|pid| *pid != std::process::id()).collect()
}

/// In rounds, because a process can fork while the table is being read.
fn kill_descendants(group: Pid, roots: &[u32], mark: &str) {
    for round in 0..100 {
        let left = descendants(&[roots, &platform::marked_processes(mark, Disk::here())].concat());
        if round == 0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
        let killed = left
            .iter()
            .filter_map(|pid| kill_process(Pid::from_raw(*pid as i32)?, Signal::KILL).ok());
        if killed.count() == 0 {
            return;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
