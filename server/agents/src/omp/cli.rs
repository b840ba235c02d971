//! OMP's subcommands, for what neither its RPC nor its extension API has.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;

use omp_acp_policy::environment::Environment;
use omp_acp_policy::limits;
use serde::Deserialize;

/// How to run one OMP outside any project.
#[derive(Clone)]
pub struct Cli {
    /// The executable, and perhaps its script.
    pub words: Vec<OsString>,
    pub environment: Environment,
    pub cwd: PathBuf,
}

impl Cli {
    /// What it prints, if it succeeds in time.
    pub async fn run(&self, arguments: &[&str]) -> Option<Vec<u8>> {
        let mut command = tokio::process::Command::new(self.words.first()?);
        command.args(&self.words[1..]).args(arguments).current_dir(&self.cwd);
        command.env_clear().envs(self.environment.iter());
        let run = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let output = tokio::time::timeout(limits::RUNTIME_START, run).await.ok()?.ok()?;
        output.status.success().then_some(output.stdout)
    }

    /// The same for a command that prints JSON. A launcher may have printed a greeting before it.
    pub async fn json<T: for<'a> Deserialize<'a>>(&self, arguments: &[&str]) -> Option<T> {
        let printed = self.run(arguments).await?;
        let start = printed.iter().position(|byte| *byte == b'{')?;
        serde_json::from_slice(&printed[start..]).ok()
    }

    /// Whether another OMP has this thread open. `None` if OMP cannot say.
    pub async fn is_held(&self, thread: &str) -> Option<bool> {
        #[derive(Deserialize)]
        struct Leases {
            held: Vec<String>,
        }
        let leases: Leases = self.json(&["session", "lease", "--json", "--", thread]).await?;
        Some(!leases.held.is_empty())
    }
}
