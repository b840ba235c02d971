//! zot, through `zot rpc`. It keeps no history and asks nobody, so both are ours to do.

mod commands;
mod driver;
mod events;
mod history;
mod process;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use etcetera::BaseStrategy;
use omp_acp_base::disk::Disk;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::surface::Offers;
use serde::Deserialize;

use super::pi_rpc::history::HistoryFiles;
use super::{Agent, Host};
use crate::contract::{Driver, History, RuntimeContext, RuntimeError};
use crate::startup::UserFiles;

pub const VARIABLES: [&str; 4] = ["ZOT_ACP_ZOT_COMMAND", "ZOT_ACP_PROVIDER", "ZOT_ACP_MODEL", "ZOT_HOME"];
const INSTALL: &str = "go install github.com/patriceckhart/zot/cmd/zot@latest";

#[derive(Clone)]
pub struct Zot {
    host: Arc<Host>,
}

/// One of the variables that `zot-acp` read, from the daemon's own environment.
fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

impl Zot {
    pub fn new(host: Arc<Host>) -> Self {
        Self { host }
    }

    fn home(&self, environment: &Environment) -> PathBuf {
        if let Some(chosen) = &self.host.launcher.agent_directory {
            return chosen.clone();
        }
        if let Some(chosen) = environment.path("ZOT_HOME") {
            return chosen;
        }
        let state = etcetera::base_strategy::choose_native_strategy()
            .map(|base| base.state_dir().unwrap_or_else(|| base.data_dir()));
        state.unwrap_or_default().join("zot")
    }

    /// `zot-acp` kept titles in `session-map.json`. Ours are in the thread's file, and come first.
    fn files(&self, environment: &Environment, disk: Disk) -> HistoryFiles {
        #[derive(Default, Deserialize)]
        struct SessionMap {
            sessions: HashMap<String, Titled>,
        }
        #[derive(Deserialize)]
        struct Titled {
            title: Option<String>,
        }
        let folder = self.home(environment).join("zot-acp");
        let map = disk
            .text(&folder.join("session-map.json"))
            .and_then(|text| serde_json::from_str::<SessionMap>(&text).ok());
        let other_titles = map
            .unwrap_or_default()
            .sessions
            .into_iter()
            .filter_map(|(id, known)| Some((id, known.title?)))
            .collect();
        HistoryFiles {
            other_titles,
            ..HistoryFiles::in_folder(folder.join("sessions"), disk)
        }
    }
}

#[async_trait]
impl Agent for Zot {
    fn name(&self) -> &'static str {
        "zot"
    }

    fn host(&self) -> &Arc<Host> {
        &self.host
    }

    fn executable(&self, environment: &Environment, disk: Disk) -> Result<PathBuf, RuntimeError> {
        let name = setting("ZOT_ACP_ZOT_COMMAND").unwrap_or("zot".to_owned());
        self.host.launcher.executable(name.as_ref(), INSTALL, environment, disk)
    }

    fn environment(&self, environment: &Environment) -> Environment {
        environment
            .clone()
            .with([("ZOT_HOME".into(), self.home(environment).into())])
    }

    async fn start(&self, context: Arc<RuntimeContext>) -> Result<Arc<dyn Driver>, RuntimeError> {
        Ok(Arc::new(driver::start(self.clone(), context).await?))
    }

    fn user_files(&self, environment: &Environment, _: Disk) -> UserFiles {
        UserFiles {
            agent: self.home(environment),
            ..UserFiles::default()
        }
    }

    async fn offers(&self, _: &Arc<Environment>) -> Offers {
        Offers {
            mcp_http: false,
            mcp_sse: false,
            more_directories: false,
            steering: false,
            ..Offers::ALL
        }
    }

    fn history(&self, environment: &Environment, disk: Disk) -> Box<dyn History> {
        Box::new(self.files(environment, disk))
    }
}
