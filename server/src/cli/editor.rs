//! `omp-acp editor`: the files in `deploy/editors/`, with the real path and port.

#![expect(clippy::disallowed_methods, reason = "a command that serves no editor")]

use std::io::Write;
use std::process::ExitCode;
use std::{fmt, fs, io};

use etcetera::BaseStrategy;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use omp_acp_policy::confinement::Files;
use omp_acp_policy::loopback::LoopbackHost;
use serde_json::Value;

use super::arguments::Address;
use super::{Exit, printable};
use crate::disk::Disk;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Name {
    Zed,
    Avante,
    Codecompanion,
    AgentShell,
    Jetbrains,
}

#[derive(clap::Args)]
pub struct Arguments {
    name: Name,
    /// For Zed: add them to its settings.json, and keep all else in it
    #[arg(long)]
    write: bool,
    #[command(flatten)]
    address: Address,
}

pub fn run(Arguments { name, write, address }: Arguments) -> Exit {
    let shim = super::installed::program("omp-acp-shim")?
        .into_os_string()
        .into_string()
        .ok()
        .filter(|path| !path.contains(char::is_control));
    let (shim, port) = (
        shim.ok_or("the path of omp-acp-shim is not plain text")?,
        address.port.to_string(),
    );
    let host = (address.host != LoopbackHost::V4).then(|| address.host.ip().to_string());
    if write {
        (name == Name::Zed)
            .then_some(())
            .ok_or("only Zed's settings can be written: paste the others")?;
        return write_zed(&shim, host.into_iter().chain(["--port".to_owned(), port]).collect());
    }
    let (place, template) = match name {
        Name::Zed => ("Zed's settings.json", include_str!("../../../deploy/editors/zed.json")),
        Name::Avante => ("your init.lua", include_str!("../../../deploy/editors/avante.lua")),
        Name::Codecompanion => (
            "your init.lua",
            include_str!("../../../deploy/editors/codecompanion.lua"),
        ),
        Name::AgentShell => ("your init.el", include_str!("../../../deploy/editors/agent-shell.el")),
        Name::Jetbrains => (
            "~/.jetbrains/acp.json",
            include_str!("../../../deploy/editors/jetbrains.json"),
        ),
    };
    let host = host
        .map(|host| format!("\"{host}\"{} ", if name == Name::AgentShell { "" } else { "," }))
        .unwrap_or_default();
    // With no control character, JSON's string is also Lua's and Lisp's.
    let settings = template
        .replace("8282", &port)
        .replace("\"--port\"", &format!("{host}\"--port\""));
    eprintln!("Add this to {place}:\n");
    io::stdout().write_all(
        settings
            .replace("\"omp-acp-shim\"", &Value::from(shim).to_string())
            .as_bytes(),
    )?;
    Ok(ExitCode::SUCCESS)
}

fn write_zed(shim: &str, arguments: Vec<String>) -> Exit {
    let named = etcetera::base_strategy::Xdg::new()?
        .config_dir()
        .join("zed/settings.json");
    let path = Disk::here()
        .resolve(&fs::read_link(&named).map_or(named.clone(), |target| named.with_file_name("").join(target)));
    let unusable = |cause: &dyn fmt::Display| format!("{} is left as it is: {cause}", named.display());
    let before = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        read => read.map_err(|error| unusable(&error))?,
    };
    let text = before.trim_start_matches('\u{feff}');
    let root = CstRootNode::parse(text, &Default::default()).map_err(|error| unusable(&error))?;
    let servers = root
        .object_value_or_create()
        .and_then(|settings| settings.object_value_or_create("agent_servers"));
    let entry = servers
        .and_then(|servers| servers.object_value_or_create("OMP"))
        .ok_or_else(|| unusable(&"`agent_servers` is not an object of objects"))?;
    let arguments = CstInputValue::Array(arguments.into_iter().map(CstInputValue::String).collect());
    for (name, value) in [("type", "custom".into()), ("command", shim.into()), ("args", arguments)] {
        match entry.get(name) {
            Some(known) => known.set_value(value),
            None => drop(entry.append(name, value)),
        }
    }
    let permissions = path.metadata().map(|file| file.permissions());
    crate::store::write_whole(
        &path,
        format!("{}{root}", &before[..before.len() - text.len()]).as_bytes(),
        Disk::here(),
    )?;
    permissions
        .into_iter()
        .try_for_each(|permissions| fs::set_permissions(&path, permissions))?;
    println!(
        "wrote {}. Choose OMP under + in Zed's agent panel.",
        printable(&named.to_string_lossy())
    );
    Ok(ExitCode::SUCCESS)
}
