//! What an agent must provide to be served.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::sandbox::Sandbox;
use omp_acp_policy::surface::Offers;
use tokio_util::task::TaskTracker;

use super::context::RuntimeContext;
use super::{Abilities, Activity, Catalog, Event, Opening, Prompt, RuntimeError, TrialModel, Trials};
use crate::disk::{Disk, Stamp, about};
use crate::secrets::Vault;
use crate::startup::{Place, ProjectFiles, Spec, Startup, UserFiles};
use crate::store::{Choice, Store};

/// How the operator wants the agent started. It never comes from a client.
#[derive(Clone, Default)]
pub struct Launcher {
    pub command: Option<PathBuf>,
    /// What the command runs, where a trial starts an interpreter itself.
    pub script: Option<PathBuf>,
    pub arguments: Option<Vec<String>>,
    pub agent_directory: Option<PathBuf>,
    /// The words after `--`, and the folders that they may write at read-only.
    pub words: Vec<OsString>,
    pub state_directories: Vec<PathBuf>,
    /// The daemon's own `PATH`, searched after the editor's.
    pub search_path: Option<OsString>,
}

impl Launcher {
    /// The operator's command, or else the usual one.
    pub fn executable(
        &self,
        usual: &Path,
        install: &'static str,
        environment: &Environment,
        disk: Disk,
    ) -> Result<PathBuf, RuntimeError> {
        let name = self.command.as_deref().unwrap_or(usual);
        self.find(name, environment, disk).ok_or_else(|| RuntimeError::Missing {
            name: name.display().to_string(),
            install,
        })
    }

    /// No thread is read-only while the operator has fixed the arguments.
    pub fn arguments_or(&self, usual: Vec<OsString>) -> Vec<OsString> {
        let arguments = self
            .arguments
            .as_ref()
            .map_or(usual, |fixed| fixed.iter().map(OsString::from).collect());
        self.script.iter().map(OsString::from).chain(arguments).collect()
    }

    pub fn with_agent_directory(&self, variable: &str, environment: &Environment) -> Environment {
        environment.clone().with(
            self.agent_directory
                .clone()
                .map(|folder| (variable.into(), folder.into())),
        )
    }

    /// Relative entries of `PATH` are left out: they would find a program in the project.
    #[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
    pub fn find(&self, name: &Path, environment: &Environment, _: Disk) -> Option<PathBuf> {
        let paths = environment.get("PATH").into_iter().chain(self.search_path.as_deref());
        let folders = std::env::join_paths(
            paths
                .flat_map(std::env::split_paths)
                .filter(|folder| folder.is_absolute()),
        )
        .ok();
        which::which_in(name, folders, std::env::current_dir().unwrap_or_default()).ok()
    }
}

/// What every runtime of this process shares.
pub struct Host {
    pub launcher: Launcher,
    pub store: Store,
    pub vault: Vault,
    pub sandbox: Option<Sandbox>,
    pub tasks: TaskTracker,
    pub trials: Trials,
    /// Only in the throwaway host of a trial.
    pub trial: Option<Arc<dyn TrialModel>>,
}

impl Host {
    pub fn new(launcher: Launcher, store: Store, sandbox: Option<Sandbox>) -> Self {
        Self {
            launcher,
            store,
            vault: Vault::default(),
            sandbox,
            tasks: TaskTracker::new(),
            trials: Trials::default(),
            trial: None,
        }
    }
}

#[async_trait]
pub trait Agent: Send + Sync {
    fn name(&self) -> &'static str;

    fn host(&self) -> &Arc<Host>;

    fn executable(&self, environment: &Environment, disk: Disk) -> Result<PathBuf, RuntimeError>;

    /// The editor's variables, with what the operator has chosen for this agent.
    fn environment(&self, environment: &Environment) -> Environment {
        environment.clone()
    }

    async fn start(&self, context: Arc<RuntimeContext>) -> Result<Arc<dyn Driver>, RuntimeError>;

    fn user_files(&self, environment: &Environment, disk: Disk) -> UserFiles;

    /// Reads all that one start of a runtime needs.
    fn startup(&self, spec: Arc<Spec>, disk: Disk) -> Result<Startup, RuntimeError> {
        let executable = self.executable(&spec.environment, disk)?;
        let files = self.user_files(&spec.environment, disk);
        Ok(Startup::read(spec, executable, files, &self.host().store, disk)?)
    }

    /// What it can do of all that we serve.
    async fn offers(&self, _environment: &Arc<Environment>) -> Offers {
        Offers::ALL
    }

    fn abilities(&self) -> Abilities {
        Abilities::default()
    }

    /// What it would load of a project, if it can also be started without that.
    fn project_files(&self) -> Option<&'static ProjectFiles> {
        None
    }

    /// Whether a runtime is told the editor's services once, as it starts.
    fn binds_services(&self) -> bool {
        false
    }

    fn history(&self, environment: &Environment, disk: Disk) -> Box<dyn History>;
}

/// One started runtime. It has one thread open at a time.
#[async_trait]
pub trait Driver: Send + Sync {
    fn catalog(&self) -> Arc<Catalog>;

    /// Returns once the catalog has the models that the agent looks for after its start.
    async fn await_discovery(&self) {}

    async fn catalog_for(&self, model: Option<&str>) -> Arc<Catalog> {
        if self.catalog().lacks(model) {
            self.await_discovery().await;
        }
        self.catalog()
    }

    /// Whether this runtime, confined and unused, could move to another place. That is faster than a start.
    fn can_enter(&self, _place: &Place) -> bool {
        false
    }

    async fn enter(&self, _startup: &Arc<Startup>) -> Result<(), RuntimeError> {
        Err(RuntimeError::Start("it cannot change its directory".to_owned()))
    }

    /// Those that a runtime of a trusted project would start in this one's place.
    async fn language_servers(&self) -> Vec<String> {
        Vec::new()
    }

    /// Makes this thread the open one, as it is stored now, and returns its file.
    async fn open(&self, opening: &Opening) -> Result<PathBuf, RuntimeError>;

    /// Closes this thread's file if it is open, so that another program can go on with it.
    async fn let_go(&self, _thread: &str) {}

    /// Returns once the prompt is accepted. The listener gets the rest.
    async fn prompt(&self, prompt: &Prompt) -> Result<(), RuntimeError>;

    /// False if no run is there to take it.
    async fn steer(&self, _prompt: &Prompt) -> Result<bool, RuntimeError> {
        Ok(false)
    }

    async fn stop_job(&self, _id: &str) -> Result<(), RuntimeError> {
        Ok(())
    }

    async fn abort(&self) -> Result<(), RuntimeError>;

    /// Every event from before this answer has reached the listener when it returns.
    async fn activity(&self) -> Result<Activity, RuntimeError>;

    /// False if it leaves the title to [`History::rename`].
    async fn rename(&self, _title: &str) -> Result<bool, RuntimeError> {
        Ok(false)
    }

    /// Copies a stored thread into this runtime's directory, and returns the copy's id.
    async fn fork(&self, file: &Path) -> Result<String, RuntimeError>;
}

#[derive(Clone)]
pub struct Stored {
    pub id: String,
    pub file: PathBuf,
    pub cwd: PathBuf,
    pub more_directories: Vec<PathBuf>,
    pub title: Option<String>,
    pub updated: SystemTime,
}

/// A thread's file as it was at one moment, whatever is appended to it or put in its place later.
#[derive(Clone)]
pub struct Snapshot {
    pub file: Arc<File>,
    pub length: u64,
    pub stamp: Stamp,
}

impl Snapshot {
    #[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
    pub fn take(path: &Path, _: Disk) -> io::Result<Self> {
        let file = File::open(path).map_err(about(path))?;
        let metadata = file.metadata()?;
        Ok(Self {
            length: metadata.len(),
            stamp: Stamp::from(&metadata),
            file: Arc::new(file),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Undo,
    Redo,
}

/// One turn to take out of the conversation, or to put back.
pub struct Step {
    /// The turn's entries.
    pub entries: Vec<String>,
    /// Its calls that changed files.
    pub writes: Vec<String>,
    pub prompt: String,
    /// The entry that the conversation ends with afterwards.
    pub leaf: Option<String>,
    /// The ends of the turns that can be put back afterwards, the next last.
    pub undone: Vec<String>,
}

/// An agent's stored threads. Every method blocks, so it stays on the thread that made it.
pub trait History {
    /// The threads that have something in them, in no order.
    fn list(&self) -> io::Result<Vec<Arc<Stored>>>;

    fn find(&self, id: &str) -> io::Result<Option<Stored>>;

    /// Returns the model and the thinking level that the thread was left with. It shows events until `show` returns false.
    fn replay(&self, snapshot: &Snapshot, cwd: &Path, show: &mut dyn FnMut(Event) -> bool) -> io::Result<Choice>;

    fn rename(&self, file: &Path, title: &str) -> io::Result<()>;

    /// Gives the thread another working directory.
    fn relocate(&self, file: &Path, cwd: &Path) -> io::Result<()>;

    fn delete(&self, file: &Path) -> io::Result<()>;

    /// `None` if there is no turn in that direction. Nothing is changed yet.
    fn find_step(&self, file: &Path, direction: Direction) -> io::Result<Option<Step>>;

    fn take_step(&self, file: &Path, step: &Step) -> io::Result<()>;
}
