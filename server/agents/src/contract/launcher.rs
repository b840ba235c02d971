//! Finding an agent's executable, and the arguments that the operator has chosen for it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_policy::environment::Environment;
use omp_acp_sandbox::Allowances;
use serde::Deserialize;

use super::RuntimeError;

/// What really runs, behind any launcher.
#[derive(Clone, Deserialize)]
pub(crate) struct Executable {
    pub executable: PathBuf,
    /// `None` for a standalone binary.
    pub script: Option<PathBuf>,
}

impl Executable {
    pub fn words(&self) -> Vec<OsString> {
        [&self.executable]
            .into_iter()
            .chain(&self.script)
            .map(OsString::from)
            .collect()
    }
}

/// How the operator wants the agent started. It never comes from a client.
#[derive(Clone, Default)]
pub struct Launcher {
    pub command: Option<PathBuf>,
    /// What the command runs, where a trial starts an interpreter itself.
    pub script: Option<PathBuf>,
    pub arguments: Option<Vec<String>>,
    pub agent_directory: Option<PathBuf>,
    /// The guard changes nothing in the agent. The promises hold all the same, and some features are lost.
    pub forgoes_patches: bool,
    /// The words after `--`, and the folders that they may write at read-only.
    pub words: Vec<OsString>,
    pub state_directories: Vec<PathBuf>,
    /// The daemon's own `PATH`, searched after the editor's.
    pub search_path: Option<OsString>,
    pub allowances: Allowances,
    /// The most that any thread may spend, in dollars.
    pub max_cost: Option<f64>,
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

    /// The operator's arguments if there are any, and else `usual`. The operator's would drop the guard, so no thread
    /// is read-only while they are set.
    pub(crate) fn arguments_or(&self, usual: Vec<OsString>) -> Vec<OsString> {
        let mut arguments = Vec::new();
        if let Some(script) = &self.script {
            arguments.push(script.into());
        }
        match &self.arguments {
            Some(fixed) => arguments.extend(fixed.iter().map(OsString::from)),
            None => arguments.extend(usual),
        }
        arguments
    }

    pub(crate) fn with_agent_directory(&self, variable: &str, environment: &Environment) -> Environment {
        let environment = environment.clone();
        match &self.agent_directory {
            Some(folder) => environment.with([(variable.into(), folder.into())]),
            None => environment,
        }
    }

    /// Relative entries of `PATH` are left out: they would find a program in the project.
    #[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
    pub fn find(&self, name: &Path, environment: &Environment, _: Disk) -> Option<PathBuf> {
        let mut folders = Vec::new();
        if let Some(editors) = environment.get("PATH") {
            folders.extend(std::env::split_paths(editors));
        }
        if let Some(daemons) = &self.search_path {
            folders.extend(std::env::split_paths(daemons));
        }
        folders.retain(|folder| folder.is_absolute());
        let search_path = std::env::join_paths(folders).ok();
        which::which_in(name, search_path, std::env::current_dir().unwrap_or_default()).ok()
    }
}
