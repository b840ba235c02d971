//! zot, through `zot rpc`. It keeps no history and asks nobody, so both are ours to do.

mod commands;
mod driver;
mod events;
mod history;
mod process;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use etcetera::BaseStrategy;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::surface::Offers;

use super::pi_rpc::history::{Files, Headings, Titles};
use super::{Agent, Host};
use crate::agent::{Driver, History, RuntimeContext, RuntimeError, Spec, UserFiles};

pub const VARIABLES: [&str; 4] = ["ZOT_ACP_ZOT_COMMAND", "ZOT_ACP_PROVIDER", "ZOT_ACP_MODEL", "ZOT_HOME"];
const INSTALL: &str = "go install github.com/patriceckhart/zot/cmd/zot@latest";

#[derive(Clone)]
pub struct Zot {
    host: Arc<Host>,
    headings: Arc<Headings>,
}

/// One of the variables that `zot-acp` read, from the daemon's own environment.
fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

impl Zot {
    pub fn new(host: Arc<Host>) -> Self {
        Self { host, headings: Arc::default() }
    }

    fn home(&self, environment: &Environment) -> PathBuf {
        let usual = etcetera::base_strategy::choose_native_strategy()
            .map(|base| base.state_dir().unwrap_or_else(|| base.data_dir()));
        self.host
            .launcher
            .agent_directory
            .clone()
            .or(environment.path("ZOT_HOME"))
            .unwrap_or(usual.unwrap_or_default().join("zot"))
    }

    fn files(&self, environment: &Environment) -> Files {
        let sessions = self.home(environment).join("zot-acp/sessions");
        Files { blobs: sessions.clone(), sessions, titles: Titles::Entry, headings: self.headings.clone() }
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

    fn executable(&self, environment: &Environment) -> Result<PathBuf, RuntimeError> {
        self.host.launcher.executable(
            setting("ZOT_ACP_ZOT_COMMAND").as_deref().unwrap_or("zot").as_ref(),
            INSTALL,
            environment,
        )
    }

    fn environment(&self, environment: &Environment) -> Environment {
        environment.clone().with([("ZOT_HOME".into(), self.home(environment).into())])
    }

    async fn start(&self, spec: Arc<Spec>, context: Arc<RuntimeContext>) -> Result<Arc<dyn Driver>, RuntimeError> {
        Ok(Arc::new(driver::start(self.clone(), spec, context).await?))
    }

    fn user_files(&self, environment: &Environment) -> UserFiles {
        UserFiles { agent: self.home(environment), ..UserFiles::default() }
    }

    async fn offers(&self, _: &Arc<Environment>) -> Offers {
        Offers { mcp_http: false, mcp_sse: false, more_directories: false, ..Offers::ALL }
    }

    fn history(&self, environment: &Environment) -> Arc<dyn History> {
        Arc::new(history::WithMap(self.files(environment)))
    }
}
