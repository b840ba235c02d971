//! The running part of a sandbox: its programs, and its files as they see them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{OwnedFd, RawFd};
use std::path::Path;
use std::sync::{Arc, Mutex};

use omp_acp_base::disk::Disk;
use omp_acp_base::folder::Folder;
use omp_acp_base::git_program::COMPLAINT_BYTES;
use omp_acp_base::util::Locked;
use omp_acp_policy::limits;
use omp_acp_policy::mounts::variables;
use rustix::process::Signal;

use super::copy::Access;
use super::instance::{Instance, Started};
use super::layout::Layout;
use super::network::{self, Network};
use super::own_files::OwnFiles;
use super::{Machine, Program, SandboxSpec, bubblewrap};

pub struct Inside {
    files: OwnFiles,
    pub network: Arc<Network>,
    running: Mutex<Option<Running>>,
}

struct Running {
    instance: Instance,
    spec: SandboxSpec,
    /// What each program in it starts with.
    variables: BTreeMap<String, String>,
}

impl Inside {
    pub fn new(files: OwnFiles, machine: &Machine) -> Self {
        let daemons_port = machine.daemons_port.get().copied().unwrap_or_default();
        Self {
            files,
            network: Network::new(machine.allowances.hosts.clone(), daemons_port),
            running: Mutex::default(),
        }
    }

    /// Whether it runs, and has all that the spec names.
    pub fn serves(&self, wanted: &SandboxSpec) -> bool {
        self.running.locked().as_ref().is_some_and(|running| {
            let has_files = wanted
                .agents_files
                .iter()
                .all(|file| running.spec.agents_files.contains(file));
            running.instance.is_running() && running.spec.directories == wanted.directories && has_files
        })
    }

    /// It must have been stopped.
    pub fn run(&self, machine: &Machine, spec: &SandboxSpec, has_overlays: bool, disk: Disk) -> io::Result<()> {
        let Some(program) = bubblewrap::find(&spec.directories, disk) else {
            return Err(io::Error::other("bubblewrap is not installed"));
        };
        let view = machine.view(spec, self.files.lent(), has_overlays, disk);
        let layout = Layout::prepare(&view, &self.files, has_overlays, disk)?;
        let instance = Instance::make(&program, &layout, &self.files.path, &self.network, disk)?;
        let mut variables = variables::of(&spec.environment, &view);
        variables.extend(network::variables());
        *self.running.locked() = Some(Running {
            instance,
            spec: spec.clone(),
            variables,
        });
        Ok(())
    }

    /// Kills every process, and waits until they have gone.
    pub fn stop(&self, disk: Disk) {
        if let Some(running) = self.running.locked().take() {
            running.instance.end(disk);
        }
    }

    fn with_running<T>(&self, work: impl FnOnce(&mut Running) -> io::Result<T>) -> io::Result<T> {
        match &mut *self.running.locked() {
            Some(running) => work(running),
            None => Err(io::Error::other("the sandbox has ended")),
        }
    }

    /// Starts a program in a session of its own. Each descriptor becomes the one with that number.
    pub fn start(&self, mut program: Program, descriptors: &[(RawFd, OwnedFd)], disk: Disk) -> io::Result<Started> {
        self.with_running(|running| {
            let mut variables = running.variables.clone();
            variables.append(&mut program.variables);
            program.variables = variables;
            running.instance.start(program, descriptors, disk)
        })
    }

    /// Runs a program to its end, and returns what it has printed. If it fails, the error has its complaint.
    pub fn output(&self, program: Program, input: &[u8], disk: Disk) -> io::Result<File> {
        let temporary = || tempfile::tempfile_in(&self.files.path);
        let mut given = temporary()?;
        given.write_all(input)?;
        given.rewind()?;
        let mut printed = temporary()?;
        let mut complaint = temporary()?;
        let descriptors = [
            (0, given.into()),
            (1, printed.try_clone()?.into()),
            (2, complaint.try_clone()?.into()),
        ];
        let mut started = self.start(program, &descriptors, disk)?;
        let in_time = async { tokio::time::timeout(limits::GIT_PLUMBING_TIME, started.wait()).await };
        let Ok(code) = tokio::runtime::Handle::current().block_on(in_time) else {
            started.remote.signal(Signal::KILL.as_raw(), disk);
            return Err(io::Error::other("a program in the sandbox took too long"));
        };
        if code? != 0 {
            let mut start = Vec::new();
            complaint.rewind()?;
            complaint.take(COMPLAINT_BYTES).read_to_end(&mut start)?;
            let text = String::from_utf8_lossy(&start);
            return Err(io::Error::other(text.lines().next().unwrap_or("it failed").to_owned()));
        }
        printed.rewind()?;
        Ok(printed)
    }
}

impl Access for Inside {
    fn view(&self, root: &Path, disk: Disk) -> io::Result<Folder> {
        let descriptor = self.with_running(|running| running.instance.open(root, disk))?;
        Ok(Folder::of_descriptor(descriptor, root.to_owned()))
    }

    fn git(&self, top: &Path, arguments: &[&str], input: &str, disk: Disk) -> io::Result<File> {
        let start = ["git", "--git-dir=.git", "-c", "core.hooksPath=/dev/null"];
        let program = Program {
            words: start.iter().chain(arguments).map(ToString::to_string).collect(),
            cwd: top.to_owned(),
            variables: BTreeMap::new(),
        };
        self.output(program, input.as_bytes(), disk)
    }
}
