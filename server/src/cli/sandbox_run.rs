//! `omp-acp sandbox-run`: one command in a sandbox, on the current directory. No thread uses it.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use async_trait::async_trait;
use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::store::Store;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::directory;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::hosts::{Destination, HostPattern};
use omp_acp_policy::refusal::Refusal;
use omp_acp_sandbox::{Allowances, CommandSandbox, Machine, Program, SandboxSpec, User, proof};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::arguments::{Address, folder_for_sandbox};
use super::{Exit, printable};

#[derive(clap::Args)]
pub struct Arguments {
    /// A host that may be reached. `*.example.org` covers subdomains. May be repeated
    #[arg(long = "allow-host", value_name = "HOST[:PORT]")]
    hosts: Vec<HostPattern>,
    /// A folder that may be read, though it would be hidden. May be repeated
    #[arg(long = "allow-read", value_name = "DIR", value_parser = folder_for_sandbox)]
    readable: Vec<PathBuf>,
    #[command(flatten)]
    daemon: Address,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    words: Vec<String>,
}

/// It is asked nothing, so only the hosts on the command line are reached.
struct Terminal;

#[async_trait]
impl User for Terminal {
    async fn may_reach(&self, _: &Destination, _: &str) -> Result<(), Refusal> {
        Err(Refusal::Unattended)
    }

    fn tell(&self, text: String) {
        eprintln!("omp-acp: {}", printable(&text));
    }
}

pub async fn run(arguments: Arguments) -> Exit {
    // The sandbox's network is served by this task's thread meanwhile.
    blocking(move |disk| run_and_wait(arguments, disk)).await
}

fn run_and_wait(arguments: Arguments, disk: Disk) -> Exit {
    let environment = Environment::default().with(std::env::vars_os());
    let cwd = std::env::current_dir()?;
    if directory::admit(&cwd, Authority::ReadOnly, &disk.resolve(&environment.home()), &[]).is_err() {
        return Err("this directory is too broad for a sandbox: go to a project's own folder".into());
    }
    let machine = Machine {
        store: Store::open(disk)?,
        allowances: Allowances {
            hosts: arguments.hosts,
            readable: arguments.readable,
        },
        daemons_port: arguments.daemon.port,
    };
    proof::run(&machine.store, disk)?;

    let spec = SandboxSpec {
        directories: vec![cwd.clone()],
        environment: Arc::new(environment),
        agents_files: Vec::new(),
        closed: Vec::new(),
    };
    let program = Program {
        label: arguments.words.join(" "),
        words: arguments.words,
        cwd,
        variables: BTreeMap::new(),
    };
    let mut sandbox = CommandSandbox::make(&machine, &spec, Arc::new(Terminal), disk)?;
    let code = run_inside(&mut sandbox, program, disk);
    for note in sandbox.end(disk) {
        Terminal.tell(note);
    }
    Ok(ExitCode::from(u8::try_from(code?).unwrap_or(u8::MAX)))
}

/// Returns the program's exit code. It has a session of its own, so Ctrl-C is passed on to it.
fn run_inside(sandbox: &mut CommandSandbox, program: Program, disk: Disk) -> io::Result<i32> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let mut started = sandbox.start(program, &own_streams()?, disk)?;
    let remote = started.remote.clone();
    std::thread::spawn(move || {
        for signal in signals.forever() {
            remote.signal(signal, Disk::here());
        }
    });
    tokio::runtime::Handle::current().block_on(started.wait())
}

fn own_streams() -> io::Result<[(RawFd, OwnedFd); 3]> {
    Ok([
        (0, io::stdin().as_fd().try_clone_to_owned()?),
        (1, io::stdout().as_fd().try_clone_to_owned()?),
        (2, io::stderr().as_fd().try_clone_to_owned()?),
    ])
}
