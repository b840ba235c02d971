//! An agent's subcommands, for what its RPC does not have.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use omp_acp_policy::environment::Environment;
use omp_acp_policy::limits;
use serde::de::DeserializeOwned;

use crate::startup::Startup;

/// How to run an agent once, outside any project.
#[derive(Clone)]
pub struct Cli {
    /// The executable, and perhaps its script.
    pub words: Vec<OsString>,
    pub environment: Environment,
    pub cwd: PathBuf,
}

impl Cli {
    pub fn of(startup: &Startup) -> Self {
        Self {
            words: vec![startup.executable.clone().into()],
            environment: Environment::clone(&startup.spec.environment),
            cwd: startup.empty.clone(),
        }
    }

    /// `None` unless it succeeds in time.
    pub async fn run(&self, arguments: &[&str], limit: Duration) -> Option<Output> {
        let mut command = tokio::process::Command::new(self.words.first()?);
        command.args(&self.words[1..]).args(arguments).current_dir(&self.cwd);
        command.env_clear().envs(self.environment.iter());
        let run = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let output = tokio::time::timeout(limit, run).await.ok()?.ok()?;
        output.status.success().then_some(output)
    }

    /// The same for a command that prints JSON.
    pub async fn json<T: DeserializeOwned>(&self, arguments: &[&str]) -> Option<T> {
        json_in(&self.run(arguments, limits::RUNTIME_START).await?.stdout)
    }

    /// What it says to `--version`, or else words that can follow the agent's name in a message.
    pub async fn release(&self) -> String {
        let output = self.run(&["--version"], limits::GUARD_REPORT).await;
        let printed = output.map(|output| [output.stdout, output.stderr].concat());
        let printed = String::from_utf8_lossy(printed.as_deref().unwrap_or_default());
        let is_version = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) && word.matches('.').count() >= 2;
        let mut words = printed.split(|c: char| !c.is_ascii_alphanumeric() && !".-+".contains(c));
        words.find(is_version).unwrap_or("of an unknown release").to_owned()
    }
}

/// A launcher may have printed a greeting before it.
pub fn json_in<T: DeserializeOwned>(printed: &[u8]) -> Option<T> {
    let start = printed.iter().position(|byte| *byte == b'{')?;
    serde_json::from_slice(&printed[start..]).ok()
}
