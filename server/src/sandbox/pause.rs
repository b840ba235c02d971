//! Stops a sandbox's idle servers between turns. What changes in the project meanwhile is then known to be the user's.
//!
//! This runs in the first process, whose `/proc` and whose signals reach only the sandbox.

#![expect(clippy::disallowed_methods, reason = "this process serves no editor")]

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Pid, Signal};

use crate::disk::Disk;
use crate::platform;

/// How often, a millisecond apart, it looks whether all have stopped.
const LOOKS: usize = 100;

/// Each thread that is stopped, with how often it has been given the processor. A timer could wake one.
pub struct Pause(BTreeMap<PathBuf, String>);

impl Pause {
    /// `sessions` are those of the programs that may pause.
    pub fn begin(sessions: &[Pid]) -> io::Result<Self> {
        let may_pause = |pid| rustix::process::getsid(Some(pid)).is_ok_and(|session| sessions.contains(&session));
        if !others().into_iter().all(may_pause) {
            return Err(io::Error::other("a command is still at work"));
        }
        for _ in 0..LOOKS {
            signal_all(Signal::STOP);
            std::thread::sleep(Duration::from_millis(1));
            // Twice, because a thread says that it is stopped just before it gives the processor up.
            if let Some(threads) = stopped_threads()
                && stopped_threads().as_ref() == Some(&threads)
            {
                return Ok(Self(threads));
            }
        }
        resume();
        Err(io::ErrorKind::TimedOut.into())
    }

    pub fn is_unbroken(&self) -> bool {
        stopped_threads().as_ref() == Some(&self.0)
    }
}

pub fn resume() {
    signal_all(Signal::CONT);
}

fn others() -> Vec<Pid> {
    let processes = platform::processes(Disk::here());
    let pids = processes
        .iter()
        .filter_map(|process| Pid::from_raw(process.pid.cast_signed()));
    pids.filter(|pid| !pid.is_init()).collect()
}

/// The group 1 stands for every process but the first.
fn signal_all(signal: Signal) {
    let _ = rustix::process::kill_process_group(Pid::INIT, signal);
}

/// `None` unless every thread is stopped.
fn stopped_threads() -> Option<BTreeMap<PathBuf, String>> {
    let disk = Disk::here();
    let is_other = |folder: &PathBuf| {
        let number = folder.file_name().and_then(|name| name.to_str()?.parse::<u32>().ok());
        number.is_some_and(|number| number != 1)
    };
    let mut threads = BTreeMap::new();
    // A process whose first thread has ended looks dead, so the folders are read and not the list of live ones.
    for process in disk.children(Path::new("/proc")).filter(is_other) {
        for thread in fs::read_dir(process.join("task")).ok()? {
            let folder = thread.ok()?.path();
            let status = fs::read(folder.join("status")).ok()?;
            let status = String::from_utf8_lossy(&status);
            let state = status.lines().find_map(|line| line.strip_prefix("State:\t"))?;
            if !state.starts_with(['T', 'Z']) {
                return None;
            }
            let switches = status.lines().filter(|line| line.contains("ctxt_switches:"));
            threads.insert(folder, switches.collect());
        }
    }
    Some(threads)
}
