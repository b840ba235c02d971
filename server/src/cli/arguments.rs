//! Arguments and variables that several commands share.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use omp_acp_agents::Known;
use omp_acp_agents::contract::{Agent, Host, Launcher};
use omp_acp_base::disk::Disk;
use omp_acp_base::platform;
use omp_acp_base::store::Store;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::hosts::HostPattern;
use omp_acp_policy::loopback::{DEFAULT_PORT, LoopbackHost, PORT_VARIABLE};
use omp_acp_policy::profile::Profile;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::{cost, limits};
use omp_acp_sandbox::Allowances;

use super::Failure;
use crate::daemon::Configuration;

#[derive(Args)]
pub struct Address {
    /// 127.0.0.1 or ::1
    #[arg(long, default_value = "127.0.0.1")]
    pub host: LoopbackHost,
    /// The daemon's port. For `serve`, 0 picks a free one
    #[arg(long, env = PORT_VARIABLE, default_value_t = DEFAULT_PORT)]
    pub port: u16,
}

impl Address {
    pub fn socket(&self) -> SocketAddr {
        self.host.with_port(self.port)
    }
}

#[derive(Args)]
pub struct DaemonArguments {
    #[command(flatten)]
    pub address: Address,
    #[command(flatten)]
    pub agent: AgentArguments,
    /// Run this in place of a desktop notification, when a turn waits or ends with no editor attached
    #[arg(long, value_name = "COMMAND")]
    pub notify: Option<String>,
}

#[derive(Args)]
pub struct AgentArguments {
    /// The most that any thread may do [default: read-only for the daemon, auto on stdio]
    #[arg(long, value_parser = one_of(&Authority::CEILINGS))]
    pub authority: Option<Authority>,
    /// The mode that a thread starts in [default: ask, if --authority allows it]
    #[arg(long, value_parser = one_of(&Authority::ALL))]
    pub mode: Option<Authority>,
    /// Keep every thread inside this folder. May be repeated
    #[arg(long = "root", value_name = "DIR", value_parser = existing_directory)]
    pub roots: Vec<PathBuf>,
    /// A host that a sandbox reaches unasked. `*.example.org` covers subdomains. May be repeated
    #[arg(long = "allow-host", value_name = "HOST[:PORT]")]
    pub allowed_hosts: Vec<HostPattern>,
    /// A folder that a sandbox may read, though it would be hidden. May be repeated
    #[arg(long = "allow-read", value_name = "DIR", value_parser = folder_for_sandbox)]
    pub readable: Vec<PathBuf>,
    /// The most that one thread may spend on its model, in dollars
    #[arg(long, value_name = "USD", value_parser = cost::parse)]
    pub max_cost: Option<f64>,
    /// The agent to serve
    #[arg(long, default_value = "omp", value_parser = known_agent())]
    pub runtime: &'static Known,
    /// With `--runtime acp`: a folder that the agent may write at read-only. May be repeated
    #[arg(long, value_name = "DIR", value_parser = |path: &str| std::path::absolute(path), requires = "words")]
    pub runtime_state: Vec<PathBuf>,
    /// With `--runtime acp`: the agent's command
    #[arg(last = true, value_name = "COMMAND", required_if_eq("runtime", "acp"))]
    pub words: Vec<OsString>,
    /// How long a question waits for an editor to attach before it is refused
    #[arg(long, value_name = "SECONDS", default_value_t = limits::EDITOR_WAIT_SECONDS)]
    pub editor_wait: u32,
    /// How long an unused runtime is kept
    #[arg(long, value_name = "SECONDS", default_value_t = limits::IDLE_RUNTIME_SECONDS)]
    pub idle_timeout: u32,
}

pub fn one_of(modes: &[Authority]) -> impl TypedValueParser<Value = Authority> + use<> {
    PossibleValuesParser::new(modes.iter().map(|mode| mode.id())).try_map(|id| id.parse::<Authority>())
}

fn known_agent() -> impl TypedValueParser<Value = &'static Known> {
    let names = omp_acp_agents::AGENTS.each_ref().map(|known| known.name);
    PossibleValuesParser::new(names).try_map(|name| Known::named(&name).ok_or("no such runtime"))
}

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn runtime_arguments() -> Result<Option<Vec<String>>, Failure> {
    let Some(json) = variable("OMP_ACP_RUNTIME_ARGS_JSON") else {
        return Ok(None);
    };
    let arguments = serde_json::from_slice(json.as_encoded_bytes())
        .map_err(|error| format!("OMP_ACP_RUNTIME_ARGS_JSON must be a JSON array of strings: {error}"))?;
    Ok(Some(arguments))
}

fn existing_directory(path: &str) -> io::Result<PathBuf> {
    let real = std::fs::canonicalize(path)?;
    if real.is_dir() {
        Ok(real)
    } else {
        Err(io::ErrorKind::NotADirectory.into())
    }
}

fn folder_for_sandbox(path: &str) -> io::Result<PathBuf> {
    let real = existing_directory(path)?;
    let store = omp_acp_shim::state::directory().and_then(std::fs::canonicalize);
    if store.is_ok_and(|store| real.starts_with(store)) {
        return Err(io::Error::other("omp-acp's own files are never opened to a sandbox"));
    }
    Ok(real)
}

impl AgentArguments {
    /// The command line that gives these arguments again.
    pub fn words(&self) -> Vec<OsString> {
        let mut words = Vec::new();
        let mut add = |flag: &str, value: OsString| words.extend([flag.into(), value]);
        add("--runtime", self.runtime.name.into());
        if let Some(authority) = self.authority {
            add("--authority", authority.id().into());
        }
        if let Some(mode) = self.mode {
            add("--mode", mode.id().into());
        }
        for root in &self.roots {
            add("--root", root.into());
        }
        for host in &self.allowed_hosts {
            add("--allow-host", host.to_string().into());
        }
        for folder in &self.readable {
            add("--allow-read", folder.into());
        }
        if let Some(dollars) = self.max_cost {
            add("--max-cost", dollars.to_string().into());
        }
        for folder in &self.runtime_state {
            add("--runtime-state", folder.into());
        }
        if self.editor_wait != limits::EDITOR_WAIT_SECONDS {
            add("--editor-wait", self.editor_wait.to_string().into());
        }
        if self.idle_timeout != limits::IDLE_RUNTIME_SECONDS {
            add("--idle-timeout", self.idle_timeout.to_string().into());
        }
        if !self.words.is_empty() {
            words.push("--".into());
            words.extend_from_slice(&self.words);
        }
        words
    }

    pub fn agent(&self, store: Store) -> Result<Arc<dyn Agent>, Failure> {
        if !self.words.is_empty() && self.runtime.name != "acp" {
            return Err("a command after `--` needs `--runtime acp`".into());
        }
        let launcher = Launcher {
            command: variable("OMP_ACP_RUNTIME_COMMAND").map(PathBuf::from),
            arguments: runtime_arguments()?,
            agent_directory: variable("OMP_ACP_AGENT_DIR").map(std::path::absolute).transpose()?,
            script: None,
            forgoes_patches: variable("OMP_ACP_PATCHES").is_some_and(|value| value == "off"),
            words: self.words.clone(),
            state_directories: self.runtime_state.clone(),
            search_path: variable("PATH"),
            max_cost: self.max_cost,
            allowances: Allowances {
                hosts: self.allowed_hosts.clone(),
                readable: self.readable.clone(),
            },
        };
        let host = Host::new(launcher, store, platform::jail());
        let agent = (self.runtime.make)(Arc::new(host));
        if self.max_cost.is_some() && !agent.abilities().caps_cost {
            return Err("`--max-cost` needs `--runtime omp`".into());
        }
        Ok(agent)
    }

    pub fn ceiling(&self, default: Authority) -> Result<Authority, Failure> {
        let ceiling = self.authority.unwrap_or(default);
        if let Some(mode) = self.mode
            && mode.level() > ceiling
        {
            return Err(format!("`--mode {mode}` needs `--authority {mode}`").into());
        }
        Ok(ceiling)
    }

    pub fn configuration(&self, default_ceiling: Authority) -> Result<Configuration, Failure> {
        let agent = self.agent(Store::open(Disk::here())?)?;
        let ceiling = self.ceiling(default_ceiling)?;
        if Profile::of_mode(ceiling).only_reads() && agent.host().launcher.arguments.is_some() {
            return Err(Refusal::RuntimeArguments.into());
        }
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        Ok(Configuration {
            agent,
            ceiling,
            start: self.mode,
            roots: self.roots.clone(),
            editor_wait: seconds(self.editor_wait),
            idle_limit: seconds(self.idle_timeout),
        })
    }
}
