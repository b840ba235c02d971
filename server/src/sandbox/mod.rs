//! Where a thread's commands run in the mode `sandbox`, and their way to the network. It knows no agent and no ACP.

mod bubblewrap;
mod command_sandbox;
pub mod door;
pub mod files;
mod folder;
pub mod init;
mod instance;
mod layout;
mod lifecycle;
mod machine;
mod messages;
mod mount;
pub mod network;
mod pause;
mod proof;
mod protection;
mod repository;
mod sandboxes;
mod watch;
pub mod wire;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::hosts::{Destination, HostPattern};
use omp_acp_policy::refusal::Refusal;

pub use self::command_sandbox::{Call, CommandSandbox, Side};
pub use self::proof::Unavailable;
pub use self::repository::place;
pub use self::sandboxes::Sandboxes;

/// What the operator has opened to every sandbox.
#[derive(Clone, Default)]
pub struct Allowances {
    pub hosts: Vec<HostPattern>,
    /// Real paths.
    pub readable: Vec<PathBuf>,
}

/// What one thread's sandbox is made of. Its paths are real.
#[derive(Clone)]
pub struct Site {
    pub thread: String,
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
    /// It only serves the agent, as a language server does, so it need not run between turns.
    pub may_pause: bool,
}

/// The thread, as its sandbox sees it.
#[async_trait]
pub trait User: Send + Sync {
    /// Decides by the project's rules, or asks. The operator's hosts never get here.
    async fn may_reach(&self, destination: &Destination, command: &str) -> Result<(), Refusal>;

    /// Shows a line of Markdown in the thread. It must not block.
    fn tell(&self, text: String);
}
