//! `omp-acp service install|restart|uninstall|print`

use std::ffi::OsString;
use std::fmt::Write as _;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Instant;

use omp_acp_base::disk::Disk;
use omp_acp_base::store::{self, Store};
use omp_acp_policy::authority::Authority;
use omp_acp_policy::{limits, surface};
use serde_json::{Map, Value};

use super::client::Transport;
use super::installed::lasting;
use super::{DaemonArguments, Exit, Failure, client, printable};
use crate::acp::status::Status;
use crate::daemon::service::{Manager, POLL, Service};
use crate::thread::TurnState;

/// The service starts with what the installing shell has of these. Keys come with each editor, and are never stored.
const VARIABLES: [&str; 12] = [
    "PATH",
    // The shims of version managers find their programs by these.
    "ASDF_DIR",
    "ASDF_DATA_DIR",
    "MISE_CONFIG_DIR",
    "MISE_DATA_DIR",
    "VOLTA_HOME",
    "XDG_STATE_HOME",
    "OMP_ACP_RUNTIME_COMMAND",
    "OMP_ACP_RUNTIME_ARGS_JSON",
    "OMP_ACP_AGENT_DIR",
    "OMP_ACP_PATCHES",
    "OMP_ACP_LOG",
];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: ServiceCommand,
    /// [default: this system's]
    #[arg(long, global = true)]
    manager: Option<Manager>,
}

#[derive(clap::Subcommand)]
enum ServiceCommand {
    /// Write the service's files and start it. Run it again to change the options
    Install {
        #[command(flatten)]
        options: DaemonArguments,
        #[command(flatten)]
        restart: RestartArguments,
    },
    /// Start the daemon again, for instance after an upgrade, once its turns have finished
    Restart(RestartArguments),
    /// Stop the service and remove its files
    Uninstall,
    /// Show the files that `install` would write
    Print(DaemonArguments),
}

#[derive(clap::Args)]
struct RestartArguments {
    /// Cancel running turns instead of waiting for them
    #[arg(long)]
    now: bool,
}

pub async fn run(Arguments { action, manager }: Arguments) -> Exit {
    let manager = manager.unwrap_or(Manager::NATIVE);
    let paths = manager.paths()?;
    match action {
        ServiceCommand::Print(options) => {
            for (path, text) in paths.iter().zip(manager.render(&describe(&options)?)?) {
                eprintln!("==> {}", printable(&path.to_string_lossy()));
                io::stdout().write_all(text.as_bytes())?;
            }
        }
        ServiceCommand::Restart(restart) => {
            manager.check_reachable()?;
            let address = manager
                .installed_address()
                .ok_or("no service is installed. Run `omp-acp service install`")?;
            when_turns_are_done(address, restart, || manager.restart(&paths[0])).await?;
            confirm(manager, address).await?;
            println!("omp-acp has restarted on {address}.");
        }
        ServiceCommand::Install { options, restart } => {
            let texts = manager.render(&describe(&options)?)?;
            manager.check_reachable()?;
            let earlier = manager.installed_address().unwrap_or(options.address.socket());
            Store::open(Disk::here())?;
            for (path, text) in paths.iter().zip(texts) {
                std::fs::create_dir_all(path.with_file_name(""))?;
                store::write_whole(path, text.as_bytes(), Disk::here())?;
                println!("wrote {}", printable(&path.to_string_lossy()));
            }
            when_turns_are_done(earlier, restart, || manager.start(&paths[0]))
                .await
                .map_err(|error| format!("the files are written, but {error}\nSee `{}`", manager.how_to_inspect()))?;
            confirm(manager, options.address.socket()).await?;
            println!(
                "omp-acp is serving {}. Point your editor at omp-acp-shim.",
                options.address.socket()
            );
            if let Some(advice) = manager.lingering_advice() {
                eprintln!("omp-acp: {advice}.");
            }
        }
        ServiceCommand::Uninstall => {
            manager.stop()?;
            for path in paths.iter().filter(|path| path.exists()) {
                std::fs::remove_file(path)?;
                println!("removed {}", printable(&path.to_string_lossy()));
            }
            manager.forget();
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs `restart` once no turn is running. Prompts that come meanwhile wait for the next daemon.
/// Ctrl-C calls the restart off.
async fn when_turns_are_done(
    address: SocketAddr,
    RestartArguments { now }: RestartArguments,
    restart: impl Fn() -> Result<(), String>,
) -> Result<(), Failure> {
    let Ok(transport) = Transport::dial(address).await else {
        return Ok(restart()?);
    };
    let mut restarted = None;
    let waited = client::with_daemon(transport, "service", async |daemon, _| {
        // A daemon of an earlier release cannot hold prompts back, but its turns are still waited for.
        let _ = daemon.ask::<Value>(surface::HOLD_PROMPTS, Map::new()).await;
        let mut told = String::new();
        loop {
            let Status { threads, .. } = daemon.ask(surface::STATUS, Map::new()).await?;
            let mut progress = String::new();
            for thread in threads.iter().filter(|thread| thread.state != TurnState::Idle) {
                let _ = writeln!(progress, "  {}  {:?}  {}", thread.id, thread.state, thread.cwd);
            }
            if now || progress.is_empty() {
                break;
            }
            if progress != told {
                eprint!(
                    "Waiting for these turns. `omp-acp attach ID` shows one, and `--now` does not wait.\n{}",
                    printable(&progress)
                );
            }
            told = progress;
            tokio::time::sleep(POLL).await;
        }
        restarted = Some(restart());
        Ok(())
    });
    // It fails only if the daemon has gone by itself.
    let _ = waited.await;
    Ok(restarted.unwrap_or_else(restart)?)
}

/// systemd waits for the daemon to be ready. launchd reports success for one that exits at once.
async fn confirm(manager: Manager, address: SocketAddr) -> Result<(), String> {
    if manager == Manager::Systemd {
        return Ok(());
    }
    let deadline = Instant::now() + limits::PROOF;
    while let Err(error) = Transport::dial(address).await {
        if Instant::now() > deadline {
            return Err(format!(
                "the daemon does not serve: {error}\nSee `{}`",
                manager.how_to_inspect()
            ));
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

fn describe(DaemonArguments { address, agent, notify }: &DaemonArguments) -> Result<Service, Failure> {
    agent.ceiling(Authority::ReadOnly)?;
    if address.port == 0 {
        return Err("a service needs a fixed port, so that editors can find it".into());
    }
    let mut command = vec![
        utf8(super::installed::program("omp-acp")?.into())?,
        "serve".to_owned(),
        "--host".to_owned(),
        address.host.ip().to_string(),
        "--port".to_owned(),
        address.port.to_string(),
    ];
    if let Some(notify) = notify {
        command.push(format!("--notify={notify}"));
    }
    for word in agent.words() {
        command.push(utf8(word)?);
    }
    let mut variables = Vec::new();
    for &name in VARIABLES.iter().chain(agent.runtime.variables) {
        if let Some(value) = value_for_service(name) {
            variables.push((name.to_owned(), utf8(value)?));
        }
    }
    Ok(Service {
        command,
        variables,
        address: address.socket(),
        log: utf8(omp_acp_shim::state::directory()?.join("daemon.log").into())?,
    })
}

#[expect(clippy::unnecessary_debug_formatting, reason = "it shows the bytes that are wrong")]
fn utf8(text: OsString) -> Result<String, String> {
    text.into_string()
        .map_err(|text| format!("{text:?} is not UTF-8, as a service file must be"))
}

/// A path must lead to the same place once this shell has ended, and from another directory.
fn value_for_service(name: &str) -> Option<OsString> {
    let value = super::arguments::variable(name)?;
    match name {
        "PATH" => std::env::join_paths(std::env::split_paths(&value).map(|folder| lasting(&folder))).ok(),
        "OMP_ACP_AGENT_DIR" => Some(std::path::absolute(value).ok()?.into()),
        "OMP_ACP_RUNTIME_COMMAND" if value.as_encoded_bytes().contains(&b'/') => {
            Some(lasting(&std::path::absolute(&value).ok()?).into())
        }
        _ => Some(value),
    }
}
