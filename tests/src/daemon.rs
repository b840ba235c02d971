//! A running `omp-acp serve`.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use serde_json::{Value, json};

use crate::{Editor, Raw, Signal, World, binary, items, signal};

pub struct Daemon<'a> {
    world: &'a World,
    process: Child,
    log: PathBuf,
    pub port: u16,
}

impl<'a> Daemon<'a> {
    pub fn start(world: &'a World, command: &mut Command) -> Self {
        let (file, log) = tempfile::NamedTempFile::new_in(&world.root).unwrap().keep().unwrap();
        let mut process = command.stdout(Stdio::piped()).stderr(file).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.take().unwrap())
            .read_line(&mut line)
            .unwrap();
        let mut daemon = Self {
            world,
            process,
            log,
            port: 0,
        };
        daemon.port = line
            .trim()
            .rsplit(':')
            .next()
            .unwrap()
            .parse()
            .expect("the daemon prints its port");
        daemon
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// While it is full, each write to a file fails in the daemon, and in what it starts meanwhile.
    #[cfg(target_os = "linux")]
    pub fn fill_disk(&self, is_full: bool) {
        limit_file_size(self.pid(), is_full.then_some(0));
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub fn shim(&self) -> Command {
        let mut command = self.world.command(binary("omp-acp-shim"));
        command.args(["127.0.0.1", &self.port.to_string()]);
        command
    }

    /// An owner, through the shim.
    pub fn editor(&self) -> Editor {
        self.editor_with(json!({}))
    }

    pub fn editor_with(&self, capabilities: Value) -> Editor {
        Editor::spawn(&mut self.shim(), &self.world.project).initialized(capabilities)
    }

    pub fn guest(&self) -> Editor {
        Editor::dial(self.port, &self.world.project).initialized(json!({}))
    }

    pub fn raw(&self) -> Raw {
        Raw::dial(self.port)
    }

    /// An `omp-acp` command that is aimed at this daemon.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.world.omp_acp(arguments);
        command.env("OMP_ACP_SERVER_PORT", self.port.to_string());
        command
    }

    pub fn status(&self) -> Value {
        serde_json::from_slice(&self.command(&["status", "--json"]).output().unwrap().stdout).unwrap()
    }

    /// The ids of the runtimes in any of these states.
    pub fn runtimes(&self, states: &[&str]) -> Vec<u32> {
        let report = self.status();
        let matching = items(&report["runtimes"])
            .iter()
            .filter(|runtime| states.iter().any(|state| runtime["state"] == *state));
        matching
            .filter_map(|runtime| runtime["pid"].as_u64())
            .map(|pid| u32::try_from(pid).unwrap())
            .collect()
    }

    pub fn stop(&mut self, how: Signal) -> ExitStatus {
        if self.process.try_wait().unwrap().is_none() {
            signal(self.pid(), how);
            signal(self.pid(), Signal::CONT);
        }
        self.process.wait().unwrap()
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        self.stop(Signal::TERM);
        if std::thread::panicking() {
            eprintln!("--- the daemon's log ---\n{}", self.log());
        }
    }
}

/// From now on, a write of this process fails where a file would grow past `bytes`.
#[cfg(target_os = "linux")]
pub fn limit_file_size(process: u32, bytes: Option<u64>) {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let limit = Rlimit {
        current: bytes,
        maximum: None,
    };
    prlimit(Pid::from_raw(process.cast_signed()), Resource::Fsize, limit).unwrap();
}
