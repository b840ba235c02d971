//! Oh My Pi, through `omp --mode rpc` and an extension of ours.

mod addon;
mod classes;
mod driver;
pub(crate) mod grammar;
mod history_folders;
mod jail;
mod launch;
mod launch_options;
mod lease;
mod memory;
mod note;
mod open_thread;
mod paths;
pub mod private_copy;
mod prompts;
mod release;
mod replies;
mod sandboxed;
mod services;
mod side_question;
mod side_task;
mod start;
mod thread_file;
mod trial;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::util::Locked;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::profile::Profile;

use self::memory::Memory;
use self::paths::OmpPaths;
use self::private_copy::PrivateCopy;
use self::sandboxed::Gateways;
use super::pi_rpc::history::{self, Titles};
use super::{Agent, Host};
use crate::contract::{Abilities, Driver, History, RuntimeContext, RuntimeError};
use crate::process::cli::Cli;
use crate::startup::{ProjectFiles, UserFiles};
use crate::trial::Trial;

const INSTALL: &str = "npm install -g bun @oh-my-pi/pi-coding-agent";

/// These start programs that obey the project's files.
pub const NEEDS_TRUST: &str =
    "language servers, formatters, the debugger, isolated subagents and OMP's own uses of git";

pub(crate) static TRIAL: Trial = Trial {
    name: "OMP",
    tested: "19.9.1 and 19.9.4",
    admit_release: release::admit,
    install: "omp-acp install-omp",
    make: |host| Arc::new(Omp::new(host)),
    scenario: trial::scenario,
};

#[derive(Clone)]
pub(crate) struct Omp {
    host: Arc<Host>,
    memory: Arc<Mutex<Memory>>,
    gateways: Arc<Gateways>,
}

impl Omp {
    pub fn new(host: Arc<Host>) -> Self {
        Self {
            host,
            memory: Arc::default(),
            gateways: Arc::default(),
        }
    }
}

#[async_trait]
impl Agent for Omp {
    fn name(&self) -> &'static str {
        "omp"
    }

    fn host(&self) -> &Arc<Host> {
        &self.host
    }

    fn executable(&self, environment: &Environment, disk: Disk) -> Result<PathBuf, RuntimeError> {
        if self.host.launcher.command.is_none()
            && let Some(copy) = PrivateCopy::find(disk)?
        {
            return Ok(copy.launcher());
        }
        self.host
            .launcher
            .executable("omp".as_ref(), INSTALL, environment, disk)
    }

    fn environment(&self, environment: &Environment) -> Environment {
        self.host
            .launcher
            .with_agent_directory(paths::AGENT_DIRECTORY_VARIABLE, environment)
    }

    async fn start(&self, context: Arc<RuntimeContext>) -> Result<Arc<dyn Driver>, RuntimeError> {
        Ok(Arc::new(start::start(self, context).await?))
    }

    async fn prove(&self, profile: Profile, environment: &Arc<Environment>) -> Result<(), RuntimeError> {
        // What a sandbox promises rests on the kernel.
        if profile.is_sandboxed() {
            return Ok(());
        }
        launch::prove(self, profile, environment).await
    }

    async fn is_open_elsewhere(&self, thread: &str, file: &Path, environment: &Environment) -> bool {
        let left = self.memory.locked().threads.entry(thread.to_owned()).left;
        let omp = self.clone();
        let file = file.to_owned();
        let environment = self.environment(environment);
        // Asking OMP takes a process, so that is done only if another may have the thread.
        let cli = blocking(move |disk| {
            let is_as_left = left.is_some() && disk.stamp(&file) == left;
            if is_as_left || !OmpPaths::of(&environment, disk).may_have_daemon(disk) {
                return None;
            }
            Some(Cli {
                words: vec![omp.executable(&environment, disk).ok()?.into()],
                cwd: omp.host.store.folder("empty", disk).ok()?,
                environment,
            })
        });
        match cli.await {
            Some(cli) => lease::is_held(&cli, thread).await == Some(true),
            None => false,
        }
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            plans: true,
            goes_back: true,
            announces_calls: true,
            has_jobs: true,
            takes_notes: true,
            takes_asides: true,
            caps_cost: true,
            // The operator's own arguments could name files and options that are not inside.
            has_sandbox: self.host.launcher.arguments.is_none(),
        }
    }

    fn project_files(&self) -> Option<&'static ProjectFiles> {
        Some(&ProjectFiles::OMP)
    }

    fn needs_trust(&self) -> Option<&'static str> {
        Some(NEEDS_TRUST)
    }

    fn user_files(&self, environment: &Environment, disk: Disk) -> UserFiles {
        OmpPaths::new(environment, &self.host.launcher, disk).user_files()
    }

    fn history(&self, environment: &Environment, disk: Disk) -> Box<dyn History> {
        let paths = OmpPaths::new(environment, &self.host.launcher, disk);
        Box::new(history::HistoryFiles {
            sessions: paths.sessions(),
            more_folders: history_folders::more_folders(&paths, &self.host, disk),
            blobs: paths.blobs(),
            titles: Titles::Slot,
            other_titles: HashMap::new(),
            disk,
        })
    }
}
