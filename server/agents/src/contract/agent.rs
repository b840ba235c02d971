//! What an agent must provide to be served.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use omp_acp_base::disk::Disk;
use omp_acp_base::secrets::Vault;
use omp_acp_base::store::Store;
use omp_acp_checkpoint::Watcher;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::jail::Jail;
use omp_acp_policy::profile::Profile;
use omp_acp_policy::surface::Offers;
use omp_acp_sandbox::Sandboxes;
use tokio_util::task::TaskTracker;

use super::context::RuntimeContext;
use super::{Abilities, Activity, Catalog, History, Launcher, Opening, Prompt, RuntimeError, SteeringQueue, Trials};
use crate::startup::{Place, ProjectFiles, Spec, Startup, UserFiles};

/// What every runtime of this process shares.
pub struct Host {
    pub launcher: Launcher,
    pub store: Store,
    pub vault: Vault,
    pub jail: Option<Jail>,
    pub tasks: TaskTracker,
    pub trials: Trials,
    pub watcher: Arc<Watcher>,
    pub sandboxes: Sandboxes,
    /// It is the throwaway host of a trial.
    pub(crate) is_for_trial: bool,
}

impl Host {
    pub fn new(launcher: Launcher, store: Store, jail: Option<Jail>) -> Self {
        Self {
            watcher: Arc::new(Watcher::new(store.clone())),
            sandboxes: Sandboxes::new(store.clone(), launcher.allowances.clone()),
            launcher,
            store,
            vault: Vault::default(),
            jail,
            tasks: TaskTracker::new(),
            trials: Trials::default(),
            is_for_trial: false,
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

    /// Runs the executable's trial for this profile, if it has had none. It loads nothing of the user's.
    async fn prove(&self, _profile: Profile, _environment: &Arc<Environment>) -> Result<(), RuntimeError> {
        Ok(())
    }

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

    /// Whether the agent's own terminal has the thread open. Two programs that write one would hide each other's turns.
    async fn is_open_elsewhere(&self, _thread: &str, _file: &Path, _environment: &Environment) -> bool {
        false
    }

    fn abilities(&self) -> Abilities {
        Abilities::default()
    }

    /// What it would load of a project, if it can also be started without that.
    fn project_files(&self) -> Option<&'static ProjectFiles> {
        None
    }

    /// Its own features that work only in a trusted project, such as "language servers".
    fn needs_trust(&self) -> Option<&'static str> {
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

    /// The language servers that a runtime of a trusted project would start in this one's place.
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
    async fn steer(&self, _prompt: &Prompt, _queue: SteeringQueue) -> Result<bool, RuntimeError> {
        Ok(false)
    }

    /// Carries out a command that starts no run, beside the one that is under way.
    async fn interject(&self, _command: &Prompt) -> Result<(), RuntimeError> {
        Ok(())
    }

    async fn stop_subagent(&self, _name: &str) -> Result<(), RuntimeError> {
        Ok(())
    }

    /// What the providers say of each account's limits, in the agent's own words.
    async fn usage_limits(&self) -> Result<Vec<serde_json::Value>, RuntimeError> {
        Ok(Vec::new())
    }

    async fn stop_job(&self, _id: &str) -> Result<(), RuntimeError> {
        Ok(())
    }

    async fn abort(&self) -> Result<(), RuntimeError>;

    /// Every event from before this answer has reached the listener when it returns.
    async fn activity(&self) -> Result<Activity, RuntimeError>;

    /// Its turn has ended.
    async fn rest(&self) {}

    /// False if it leaves the title to [`History::rename`].
    async fn rename(&self, _title: &str) -> Result<bool, RuntimeError> {
        Ok(false)
    }

    /// Copies a stored thread into this runtime's directory, and returns the copy's id.
    async fn fork(&self, file: &Path) -> Result<String, RuntimeError>;
}
