//! A thread's sandbox: its mounts, its way to the network, and its copy of the project. It knows no agent and no ACP.

mod bubblewrap;
mod copy;
pub mod init;
mod inside;
mod instance;
mod layout;
pub mod leftovers;
mod machine;
mod messages;
mod network;
mod own_files;
pub mod proof;
mod repository;
mod sandbox;
mod sandboxes;
mod wire;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::hosts::{Destination, HostPattern};
use omp_acp_policy::refusal::Refusal;

pub use self::copy::{Plan, Waiting};
pub use self::instance::{Signaller, Started};
pub use self::machine::{AGENTS_FOLDER, Machine};
pub use self::network::{GATEWAY_SOCKET, gateway_url};
pub use self::repository::Delivered;
pub use self::sandbox::Sandbox;
pub use self::sandboxes::{CopyId, Sandboxes};

/// What the operator has opened to every sandbox.
#[derive(Clone, Default)]
pub struct Allowances {
    pub hosts: Vec<HostPattern>,
    /// Real paths.
    pub readable: Vec<PathBuf>,
}

/// What one sandbox is made of.
#[derive(Clone)]
pub struct SandboxSpec {
    /// The real paths of the folders that it has a copy of.
    pub directories: Vec<PathBuf>,
    /// The user's variables, secrets and all. Only the harmless ones get in.
    pub environment: Arc<Environment>,
    /// The agent's program, and the user's instructions for it.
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
}

/// Whoever a sandbox works for.
#[async_trait]
pub trait User: Send + Sync {
    /// The operator's hosts never get here. `None` refuses this attempt alone, where an answer holds for the turn.
    async fn may_reach(&self, destination: &Destination) -> Option<Result<(), Refusal>>;

    /// Shows a line of Markdown. It must not block.
    fn tell(&self, text: String);
}
