//! What an editor launches: a bridge from its stdio to the omp-acp daemon.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use omp_acp_policy::loopback::{DEFAULT_PORT, LoopbackHost, PORT_VARIABLE};
use omp_acp_shim::bridge;

const HELP: &str = "\
Bridge an editor's stdio to the omp-acp daemon.

Usage: omp-acp-shim [--port PORT]
       omp-acp-shim [HOST] [PORT]

  HOST  127.0.0.1 (the default) or ::1
  PORT  8282 by default, or OMP_ACP_SERVER_PORT

The shim never starts a daemon. Start one with: OMP_ACP_SERVER=1 omp-acp serve

Example, in Zed's settings.json:
  \"agent_servers\": {\"OMP\": {\"type\": \"custom\", \"command\": \"omp-acp-shim\", \"args\": []}}";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    // An editor logs in by running its command again, with more arguments.
    if let Some(at) = arguments.iter().position(|word| word == "--terminal-login") {
        return log_in(&arguments[at..]);
    }
    match arguments.first().map(String::as_str) {
        Some("-h" | "--help") => println!("{HELP}"),
        Some("-V" | "--version") => println!("omp-acp-shim {}", env!("CARGO_PKG_VERSION")),
        _ => {
            return match address(&arguments) {
                Ok(address) => bridge::run(address),
                Err(problem) => bridge::refuse(&problem),
            };
        }
    }
    ExitCode::SUCCESS
}

/// Becomes the `omp-acp` beside it, or else the one on the `PATH`.
fn log_in(arguments: &[String]) -> ExitCode {
    let beside = std::env::current_exe().map(|shim| shim.with_file_name("omp-acp"));
    let program = beside.ok().filter(|path| path.exists()).unwrap_or("omp-acp".into());
    let error = Command::new(program).args(arguments).exec();
    eprintln!("omp-acp-shim: cannot run `omp-acp --terminal-login`: {error}");
    ExitCode::FAILURE
}

fn address(arguments: &[String]) -> Result<SocketAddr, String> {
    let mut positional = Vec::new();
    let mut named_port = None;
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        if let Some(port) = word.strip_prefix("--port=") {
            named_port = Some(port.to_owned());
        } else if word == "--port" {
            named_port = Some(words.next().ok_or("--port needs a number")?.clone());
        } else {
            positional.push(word.clone());
        }
    }
    let most = if named_port.is_some() { 1 } else { 2 };
    if positional.len() > most {
        return Err("too many arguments. Usage: omp-acp-shim [HOST] [--port PORT]".to_owned());
    }
    let host = match positional.first() {
        Some(host) => host.parse::<LoopbackHost>().map_err(|error| error.to_string())?,
        None => LoopbackHost::V4,
    };
    let given_port = named_port.or(positional.get(1).cloned());
    let port = match given_port.or_else(|| std::env::var(PORT_VARIABLE).ok()) {
        Some(port) => port.parse().map_err(|_| format!("{port:?} is not a port number"))?,
        None => DEFAULT_PORT,
    };
    Ok(host.with_port(port))
}
