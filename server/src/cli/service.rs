//! `omp-acp service install|uninstall|print`

#![expect(clippy::disallowed_methods, reason = "a command that serves no editor yet")]

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::{Command, ExitCode};

use omp_acp_policy::authority::Authority;

use super::arguments::{Address, AgentArguments};
use super::client::Failure;
use super::{Exit, printable};
use crate::daemon::service::{Manager, Service, Step};
use crate::store::{self, Disk, Store};

/// The service starts with what the installing shell has of these. Keys come with each editor, and are never stored.
const VARIABLES: [&str; 6] = [
    "PATH",
    "XDG_STATE_HOME",
    "OMP_ACP_RUNTIME_COMMAND",
    "OMP_ACP_RUNTIME_ARGS_JSON",
    "OMP_ACP_AGENT_DIR",
    "OMP_ACP_LOG",
];

#[derive(clap::Subcommand)]
pub enum Action {
    /// Write the service's files and start it. Run it again to change the options
    Install(Options),
    /// Stop the service and remove its files
    Uninstall,
    /// Show the files that `install` would write
    Print {
        /// [default: this system's]
        #[arg(long)]
        manager: Option<Manager>,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    address: Address,
    #[command(flatten)]
    agent: AgentArguments,
}

pub fn run(action: Action) -> Exit {
    let manager = Manager::NATIVE;
    let paths = manager.paths()?;
    match action {
        Action::Print { manager: other, options } => {
            let manager = other.unwrap_or(manager);
            for (path, text) in manager.paths()?.iter().zip(manager.render(&describe(&options)?)?) {
                eprintln!("==> {}", printable(&path.to_string_lossy()));
                io::stdout().write_all(text.as_bytes())?;
            }
        }
        Action::Install(options) => {
            Store::open(Disk::here())?;
            for (path, text) in paths.iter().zip(manager.render(&describe(&options)?)?) {
                std::fs::create_dir_all(path.with_file_name(""))?;
                store::write_whole(path, text.as_bytes(), Disk::here())?;
                println!("wrote {}", printable(&path.to_string_lossy()));
            }
            take(manager.start(&paths[0]))
                .map_err(|error| format!("the files are written, but {error}\nSee `{}`", manager.how_to_inspect()))?;
            println!("omp-acp is serving {}. Point your editor at omp-acp-shim.", options.address.socket());
        }
        Action::Uninstall => {
            take(manager.stop())?;
            for path in paths.iter().filter(|path| path.exists()) {
                std::fs::remove_file(path)?;
                println!("removed {}", printable(&path.to_string_lossy()));
            }
            take(manager.forget())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(Options { address, agent }: &Options) -> Result<Service, Failure> {
    agent.ceiling(Authority::ReadOnly)?;
    if address.port == 0 {
        return Err("a service needs a fixed port, so that editors can find it".into());
    }
    let text =
        |text: OsString| text.into_string().map_err(|text| format!("{text:?} is not UTF-8, as a service file must be"));
    let serve =
        ["serve", "--host", &address.host.ip().to_string(), "--port", &address.port.to_string()].map(OsString::from);
    let command = [std::env::current_exe()?.into()].into_iter().chain(serve).chain(agent.words());
    let variable = |name: &str| {
        let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
        // The service does not start in this directory.
        let is_path = name == "OMP_ACP_AGENT_DIR"
            || (name == "OMP_ACP_RUNTIME_COMMAND" && value.as_encoded_bytes().contains(&b'/'));
        let value = if is_path { std::path::absolute(value).ok()?.into() } else { value };
        Some(text(value).map(|value| (name.to_owned(), value)))
    };
    Ok(Service {
        command: command.map(text).collect::<Result<_, _>>()?,
        variables: VARIABLES
            .iter()
            .chain(agent.runtime.variables)
            .copied()
            .filter_map(variable)
            .collect::<Result<_, _>>()?,
        address: address.socket(),
        log: text(omp_acp_shim::state::directory()?.join("daemon.log").into())?,
    })
}

fn take(steps: Vec<Step>) -> Result<(), String> {
    for Step { words, may_fail } in steps {
        let problem = match Command::new(&words[0]).args(&words[1..]).output() {
            Ok(output) if output.status.success() => continue,
            Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
            Err(error) => error.to_string(),
        };
        if !may_fail {
            return Err(format!("`{}` failed: {problem}", words.join(" ")));
        }
    }
    Ok(())
}
