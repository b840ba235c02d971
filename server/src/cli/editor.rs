//! `omp-acp editor`: the files in `deploy/editors/`, with the real path and port.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fmt, fs, io};

use etcetera::BaseStrategy;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use omp_acp_base::disk::Disk;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::loopback::LoopbackHost;
use serde_json::Value;

use super::arguments::Address;
use super::{Exit, Failure, printable};

const ZED_FLATPAKS: [&str; 2] = ["dev.zed.Zed", "dev.zed.Zed-Preview"];
/// Runs its arguments outside a Flatpak, where the daemon's secret and the user's tools are.
/// Zed leaves its sandbox by itself unless it is told not to, so both cases occur.
const ON_HOST: &str = r#"if [ -e /.flatpak-info ]; then exec flatpak-spawn --host "$@"; fi; exec "$@""#;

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
    let shim = super::installed::program("omp-acp-shim")?;
    let shim = match shim.to_str() {
        Some(path) if !path.contains(char::is_control) => path,
        _ => return Err("the path of omp-acp-shim is not plain text".into()),
    };
    let mut arguments = Vec::new();
    if address.host != LoopbackHost::V4 {
        arguments.push(address.host.ip().to_string());
    }
    arguments.extend(["--port".to_owned(), address.port.to_string()]);
    if !write {
        if name == Name::Zed && !zed_flatpaks()?.is_empty() {
            eprintln!(
                "Zed as a Flatpak has other settings, and must start the shim on the host. `--write` sees to both."
            );
        }
        return print_settings(name, shim, &arguments);
    }
    if name != Name::Zed {
        return Err("only Zed's settings can be written: paste the others".into());
    }
    write_zed(shim, arguments)
}

fn print_settings(name: Name, shim: &str, arguments: &[String]) -> Exit {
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
    // With no control character, JSON's string is also Lua's and Lisp's.
    let quote = |text: &str| Value::from(text).to_string();
    let separator = if name == Name::AgentShell { " " } else { ", " };
    let arguments: Vec<String> = arguments.iter().map(|argument| quote(argument)).collect();
    let settings = template
        .replace(&format!(r#""--port"{separator}"8282""#), &arguments.join(separator))
        .replace(r#""omp-acp-shim""#, &quote(shim));
    eprintln!("Add this to {place}:\n");
    io::stdout().write_all(settings.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// The settings file of each Zed that is installed as a Flatpak, or has run as one.
fn zed_flatpaks() -> Result<Vec<PathBuf>, Failure> {
    let base = etcetera::base_strategy::Xdg::new()?;
    let mut files = Vec::new();
    for id in ZED_FLATPAKS {
        let own = base.home_dir().join(".var/app").join(id);
        let for_user = base.data_dir().join("flatpak/app").join(id);
        let for_all = Path::new("/var/lib/flatpak/app").join(id);
        if own.exists() || for_user.exists() || for_all.exists() {
            files.push(own.join("config/zed/settings.json"));
        }
    }
    Ok(files)
}

/// A Flatpak's folder outlasts the Flatpak, so the usual settings are written too wherever they may be read.
fn write_zed(shim: &str, arguments: Vec<String>) -> Exit {
    let flatpaks = zed_flatpaks()?;
    let usual = etcetera::base_strategy::Xdg::new()?.config_dir().join("zed");
    let has_other_zed = usual.exists() || ["zed", "zeditor"].iter().any(|name| which::which(name).is_ok());
    if flatpaks.is_empty() || has_other_zed {
        write_settings(&usual.join("settings.json"), shim, &arguments)?;
    }
    let mut on_host = ["-c", ON_HOST, "sh", shim].map(str::to_owned).to_vec();
    on_host.extend(arguments);
    for settings in flatpaks {
        write_settings(&settings, "/bin/sh", &on_host)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn write_settings(named: &Path, command: &str, arguments: &[String]) -> Result<(), Failure> {
    // A link stays a link, even if the file that it leads to does not exist yet.
    let target = match fs::read_link(named) {
        Ok(target) => named.with_file_name("").join(target),
        Err(_) => named.to_owned(),
    };
    let path = Disk::here().resolve(&target);
    let unusable = |cause: &dyn fmt::Display| format!("{} is left as it is: {cause}", named.display());
    let before = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        read => read.map_err(|error| unusable(&error))?,
    };
    let text = before.trim_start_matches('\u{feff}');
    let byte_order_mark = &before[..before.len() - text.len()];
    let root = CstRootNode::parse(text, &ParseOptions::default()).map_err(|error| unusable(&error))?;
    let servers = root
        .object_value_or_create()
        .and_then(|settings| settings.object_value_or_create("agent_servers"));
    let entry = servers
        .and_then(|servers| servers.object_value_or_create("OMP"))
        .ok_or_else(|| unusable(&"`agent_servers` is not an object of objects"))?;
    let arguments = CstInputValue::Array(arguments.iter().cloned().map(CstInputValue::String).collect());
    for (name, value) in [
        ("type", "custom".into()),
        ("command", command.into()),
        ("args", arguments),
    ] {
        match entry.get(name) {
            Some(known) => known.set_value(value),
            None => {
                entry.append(name, value);
            }
        }
    }
    let permissions = path.metadata().map(|file| file.permissions());
    omp_acp_base::store::write_whole(&path, format!("{byte_order_mark}{root}").as_bytes(), Disk::here())?;
    if let Ok(permissions) = permissions {
        fs::set_permissions(&path, permissions)?;
    }
    println!(
        "wrote {}. Choose OMP under + in Zed's agent panel.",
        printable(&named.to_string_lossy())
    );
    Ok(())
}
