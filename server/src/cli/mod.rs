//! The command line: one file a command.

#![expect(clippy::disallowed_methods, reason = "a command that serves no editor yet")]

mod apply;
mod arguments;
mod ask;
mod attach;
mod cancel;
mod choices;
mod client;
mod console;
mod diff;
mod doctor;
mod editor;
mod generate;
mod input;
mod install_omp;
mod installed;
mod keys;
mod line_editor;
mod project;
mod render;
mod serve;
mod service;
mod setup;
mod status;
mod stdio;
mod threads;
mod trust;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::fs::OpenOptionsExt;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use omp_acp_agents::process::keeper;
use omp_acp_base::disk::Disk;
use omp_acp_base::store::Store;
use omp_acp_policy::jail::Grants;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::arguments::{Address, AgentArguments, DaemonArguments};

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Exit = Result<ExitCode, Failure>;

const EXAMPLES: &str = "\
Examples:
  OMP_ACP_SERVER=1 omp-acp serve                  Run the daemon, read-only
  OMP_ACP_SERVER=1 omp-acp serve --authority ask  Let threads edit, with your permission
  omp-acp service install --authority ask         Keep such a daemon running
  omp-acp ask \"What does this project do?\"        Ask the daemon about this directory
  git diff | omp-acp ask \"Review this\"            Piped input goes with the question
  omp-acp attach                                  Follow this project's latest thread
  omp-acp                                         Serve one editor on stdio, with no daemon";

/// Oh My Pi for every editor that speaks the Agent Client Protocol.
///
/// With no command, it serves one editor on stdio.
#[derive(Parser)]
#[command(name = "omp-acp", version, args_conflicts_with_subcommands = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<CliCommand>,
    /// Check that the agent and a model are there, and say what is missing
    #[arg(long)]
    setup: bool,
    /// Open the agent in this terminal, to log in
    #[arg(long, conflicts_with = "setup")]
    terminal_login: bool,
    #[command(flatten)]
    agent: AgentArguments,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Run the daemon in the foreground. It needs OMP_ACP_SERVER=1
    Serve(DaemonArguments),
    /// Ask the daemon one question about the current directory
    Ask(ask::Arguments),
    /// List this directory's threads
    Threads(threads::Arguments),
    /// Show a thread, follow it, and answer its questions
    Attach(attach::Arguments),
    /// End a thread's running turn, or else its background jobs
    Cancel(cancel::Arguments),
    /// Print what waits in a thread's sandbox, or else what its last turn changed, as a patch
    Diff(diff::Arguments),
    /// Bring what waits in a thread's sandbox into the project
    Apply(apply::Arguments),
    /// Show the daemon's connections, threads, runtimes and memory
    Status(status::Arguments),
    /// Check each link from editor to model, and say how to mend the first that is broken
    Doctor(doctor::Arguments),
    /// Install a tested OMP beside your own, for omp-acp alone
    InstallOmp(install_omp::Arguments),
    /// Let a folder's own agent code and settings load
    Trust(trust::Arguments),
    /// Print an editor's settings, with the real path and port
    Editor(editor::Arguments),
    /// Keep the daemon running as a systemd or launchd user service
    Service(service::Arguments),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Generate { directory: std::path::PathBuf },
    /// The shim, for our own commands
    #[command(hide = true)]
    Bridge(Address),
    /// The `git` tool of a read-only thread
    #[command(hide = true)]
    GitTool,
    /// The first process in a sandbox
    #[command(hide = true)]
    SandboxInit,
    /// What the daemon starts each runtime under
    #[command(hide = true)]
    Keeper {
        #[arg(long, value_parser = |json: &str| serde_json::from_str::<Grants>(json))]
        grants: Option<Grants>,
        #[arg(long)]
        scratch: Option<std::path::PathBuf>,
        program: OsString,
        arguments: Vec<OsString>,
    },
}

pub fn run() -> ExitCode {
    let cli = Cli::parse();
    let exit = match cli.command {
        Some(CliCommand::Keeper {
            grants,
            scratch,
            program,
            arguments,
        }) => keeper::run(grants.as_ref(), scratch.as_deref(), &program, &arguments).map_err(Into::into),
        Some(CliCommand::SandboxInit) => omp_acp_sandbox::init::run().map_err(Into::into),
        Some(CliCommand::GitTool) => omp_acp_agents::git::run(),
        Some(CliCommand::Bridge(address)) => Ok(omp_acp_shim::bridge::run(address.socket())),
        Some(CliCommand::Serve(arguments)) => block_on(Level::INFO, serve::run(arguments)),
        Some(CliCommand::Threads(arguments)) => block_on(Level::WARN, threads::run(arguments)),
        Some(CliCommand::Attach(arguments)) => block_on(Level::WARN, attach::run(arguments)),
        Some(CliCommand::Cancel(arguments)) => block_on(Level::WARN, cancel::run(arguments)),
        Some(CliCommand::Ask(arguments)) => block_on(Level::WARN, ask::run(arguments)),
        Some(CliCommand::Apply(arguments)) => block_on(Level::WARN, apply::run(arguments)),
        Some(CliCommand::Status(arguments)) => block_on(Level::WARN, status::run(arguments)),
        Some(CliCommand::Doctor(arguments)) => block_on(Level::WARN, doctor::run(arguments)),
        Some(CliCommand::InstallOmp(arguments)) => block_on(Level::WARN, install_omp::run(arguments)),
        Some(CliCommand::Diff(arguments)) => diff::run(arguments),
        Some(CliCommand::Trust(arguments)) => trust::run(arguments),
        Some(CliCommand::Editor(arguments)) => editor::run(arguments),
        Some(CliCommand::Service(arguments)) => block_on(Level::WARN, service::run(arguments)),
        Some(CliCommand::Generate { directory }) => generate::run(Cli::command(), &directory),
        None if cli.setup => block_on(Level::ERROR, setup::run(cli.agent)),
        None if cli.terminal_login => setup::login(&cli.agent),
        None => block_on(Level::WARN, stdio::run(cli.agent)),
    };
    exit.unwrap_or_else(|error| match error.downcast_ref::<std::io::Error>() {
        // Whoever reads our output has had enough, as `head` does.
        Some(error) if error.kind() == std::io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        _ => complain(&error, ExitCode::FAILURE),
    })
}

fn complain(problem: &dyn std::fmt::Display, code: ExitCode) -> ExitCode {
    eprintln!("omp-acp: {}", printable(&problem.to_string()));
    code
}

/// Text from a model or a file, with nothing in it that a terminal would act on.
fn printable(text: &str) -> String {
    text.replace(acts_on_terminal, "")
}

fn acts_on_terminal(letter: char) -> bool {
    reorders_text(letter) || (letter.is_control() && letter != '\n' && letter != '\t')
}

fn reorders_text(letter: char) -> bool {
    matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn block_on(level: Level, command: impl Future<Output = Exit>) -> Exit {
    start_logging(level)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let exit = runtime.block_on(command);
    // A read of stdin cannot be interrupted.
    runtime.shutdown_background();
    exit
}

fn stdin_is_terminal() -> bool {
    std::io::stdin().is_terminal()
}

/// Only our own lines are logged, because the protocol engine's lines quote whole messages.
fn start_logging(level: Level) -> std::io::Result<()> {
    let level = std::env::var("OMP_ACP_LOG")
        .ok()
        .and_then(|level| level.parse().ok())
        .unwrap_or(level);
    let only = |level: Level| Targets::new().with_target("omp_acp", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_filter(only(level));
    // The debug log of the adapter that pi's users had.
    let mut file = None;
    if std::env::var_os("PI_ACP_DEBUG_LOG").is_some_and(|switch| switch == "1") {
        let path = std::env::var_os("PI_ACP_DEBUG_LOG_PATH")
            .map_or(Store::open(Disk::here())?.path().join("debug.log"), Into::into);
        let writer = std::fs::File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(path)?;
        file = Some(
            tracing_subscriber::fmt::layer()
                .with_writer(writer)
                .with_filter(only(Level::DEBUG)),
        );
    }
    tracing_subscriber::registry().with(lines).with(file).init();
    Ok(())
}
