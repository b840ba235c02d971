//! A sandbox for commands: its mounts, its way to the network, and its git directory. It knows no agent and no ACP.

mod bubblewrap;
mod command_sandbox;
pub mod init;
mod instance;
mod layout;
mod machine;
mod messages;
mod mount;
mod network;
mod own_files;
pub mod proof;
mod repository;
mod wire;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::hosts::{Destination, HostPattern};
use omp_acp_policy::refusal::Refusal;

pub use self::command_sandbox::CommandSandbox;
pub use self::machine::Machine;

/// What the operator has opened to every sandbox.
#[derive(Clone, Default)]
pub struct Allowances {
    pub hosts: Vec<HostPattern>,
    /// Real paths.
    pub readable: Vec<PathBuf>,
}

/// What one sandbox is made of. Its paths are real.
#[derive(Clone)]
pub struct SandboxSpec {
    /// They may be written. The first is the working directory.
    pub directories: Vec<PathBuf>,
    /// The user's variables, secrets and all. Only the harmless ones get in.
    pub environment: Arc<Environment>,
    /// The agent's own program files, which some of its tools run.
    pub agents_files: Vec<PathBuf>,
    /// Logins, histories and our store. They stay closed inside any folder that is opened.
    pub closed: Vec<PathBuf>,
}

/// A program to start.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Program {
    /// The first is looked for on the sandbox's `PATH`.
    pub words: Vec<String>,
    pub cwd: PathBuf,
    /// Laid over the sandbox's own.
    pub variables: BTreeMap<String, String>,
    /// How a question names it.
    pub label: String,
}

/// Whoever a sandbox works for.
#[async_trait]
pub trait User: Send + Sync {
    /// Whether this command may reach the host. The operator's hosts never get here.
    async fn may_reach(&self, destination: &Destination, command: &str) -> Result<(), Refusal>;

    /// Shows a line of Markdown. It must not block.
    fn tell(&self, text: String);
}
