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
use std::path::Path;
use std::process::{Child, Command, ExitCode};
use std::sync::mpsc;
use std::time::Duration;

use omp_acp_base::disk::Disk;
use omp_acp_base::platform;
use omp_acp_base::store::create_private;
use omp_acp_policy::jail::Grants;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

pub(super) const LIFELINE_FD: i32 = 4;
/// A variable that all of a runtime's descendants inherit. macOS finds orphans by it, since they lose their parent.
const MARK: &str = "OMP_ACP_KEEPER";
/// Time for the runtime to save its thread and say goodbye to its servers.
const GRACE: Duration = Duration::from_millis(1500);

/// What the keeper waits for.
enum Wakeup {
    /// The runtime has exited. The code is as a shell gives it: its own, or 128 and its signal.
    Exited(i32),
    /// The lifeline has closed, or the keeper got a signal.
    MustStop,
}

/// Exits with the runtime's code.
pub fn run(
    grants: Option<&Grants>,
    scratch: Option<&Path>,
    program: &OsString,
    arguments: &[OsString],
) -> io::Result<ExitCode> {
    platform::adopt_orphans()?;
    let lifeline = File::open(format!("/dev/fd/{LIFELINE_FD}"))?;
    let signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let id = uuid::Uuid::now_v7().to_string();
    let mut command = Command::new(program);
    command.args(arguments).env(MARK, &id).process_group(0);
    let child =
        spawn(command, grants, scratch).map_err(|error| io::Error::other(format!("{}: {error}", program.display())))?;
    let runtime = Pid::from_child(&child);

    let events = watch(runtime, lifeline, signals);
    let mut roots = vec![std::process::id()];
    let mut event = events.recv().unwrap_or(Wakeup::MustStop);
    if matches!(event, Wakeup::MustStop) {
        // List the runtime's children now, while they can still be found by their parent.
        roots.extend(descendants(&roots));
        let _ = kill_process(runtime, Signal::TERM);
        event = events.recv_timeout(GRACE).unwrap_or(Wakeup::MustStop);
    }
    kill_descendants(runtime, &roots, &format!("{MARK}={id}"));
    if let Some(scratch) = scratch {
        let _ = std::fs::remove_dir_all(scratch);
    }
    Ok(match event {
        Wakeup::Exited(code) => u8::try_from(code).map_or(ExitCode::FAILURE, ExitCode::from),
        Wakeup::MustStop => ExitCode::FAILURE,
    })
}

fn spawn(mut command: Command, grants: Option<&Grants>, scratch: Option<&Path>) -> io::Result<Child> {
    let Some(grants) = grants else {
        return command.spawn();
    };
    let scratch = scratch.ok_or(io::Error::other("its jail has no scratch folder"))?;
    create_private(scratch, Disk::here())?;
    platform::spawn_confined(command, grants)
}

/// Starts a thread for each source of events.
fn watch(runtime: Pid, mut lifeline: File, mut signals: Signals) -> mpsc::Receiver<Wakeup> {
    let (report, events) = mpsc::channel();
    let report_signal = report.clone();
    std::thread::spawn(move || {
        if signals.forever().next().is_some() {
            let _ = report_signal.send(Wakeup::MustStop);
        }
    });
    let report_closed = report.clone();
    std::thread::spawn(move || {
        let _ = io::copy(&mut lifeline, &mut io::sink());
        let _ = report_closed.send(Wakeup::MustStop);
    });
    std::thread::spawn(move || reap_children(runtime, &report));
    events
}

/// Waits for every child, adopted orphans too, and reports the runtime's exit.
fn reap_children(runtime: Pid, report: &mpsc::Sender<Wakeup>) {
    while let Ok(Some((pid, status))) = rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty())) {
        if pid != runtime {
            continue;
        }
        let event = match (status.exit_status(), status.terminating_signal()) {
            (Some(code), _) => Wakeup::Exited(code),
            (None, Some(signal)) => Wakeup::Exited(128 + signal),
            (None, None) => Wakeup::MustStop,
        };
        let _ = report.send(event);
    }
}

/// Those of `roots` that live, and all below them, but never the keeper.
fn descendants(roots: &[u32]) -> BTreeSet<u32> {
    let table = platform::processes(Disk::here());
    let mut found = BTreeSet::new();
    for root in table.iter().filter(|process| roots.contains(&process.pid)) {
        found.insert(root.pid);
        for process in platform::descendants(&table, root.pid) {
            found.insert(process.pid);
        }
    }
    found.remove(&std::process::id());
    found
}

/// In rounds, because a process can fork while the table is being read.
fn kill_descendants(group: Pid, roots: &[u32], mark: &str) {
    for round in 0..100 {
        let marked = platform::marked_processes(mark, Disk::here());
        let left = descendants(&[roots, &marked].concat());
        if round == 0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
        let mut killed_any = false;
        for pid in left {
            if let Some(pid) = Pid::from_raw(pid.cast_signed())
                && kill_process(pid, Signal::KILL).is_ok()
            {
                killed_any = true;
            }
        }
        if !killed_any {
            return;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
