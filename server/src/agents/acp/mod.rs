//! An agent that speaks ACP itself. What it asks of the editor passes through our policy.

mod callbacks;
mod driver;
mod peer;
mod updates;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::surface::Offers;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use self::peer::Peer;
use super::pi_rpc::history::{Files, Headings, Titles};
use super::{Agent, Host};
use crate::agent::{Driver, History, Place, RuntimeContext, RuntimeError, Spec, UserFiles};

#[derive(Clone)]
pub struct Native {
    host: Arc<Host>,
    headings: Arc<Headings>,
    offers: Arc<OnceCell<Offers>>,
}

impl Native {
    pub fn new(host: Arc<Host>) -> Self {
        Self { host, headings: Arc::default(), offers: Arc::default() }
    }

    /// The agent's own history cannot be read without starting it, so we keep a copy for each command.
    fn files(&self) -> Files {
        let digest = Sha256::digest(self.host.launcher.words.join(" ".as_ref()).as_encoded_bytes());
        let sessions = self.host.store.path().join("acp").join(hex::encode(&digest[..8]));
        Files { blobs: sessions.clone(), sessions, titles: Titles::Entry, headings: self.headings.clone() }
    }

    /// Starts the agent once, in an empty directory, to hear what it serves.
    async fn ask_offers(&self, environment: Arc<Environment>) -> Result<Offers, RuntimeError> {
        let place = Place { cwd: self.host.store.folder("empty")?, more: Vec::new() };
        let spec =
            Arc::new(Spec { place, confined: false, environment, questions: false, services: Default::default() });
        let context = RuntimeContext::new(self.host.clone());
        let _stops = context.stop.clone().drop_guard();
        let started =
            tokio::time::timeout(omp_acp_policy::limits::RUNTIME_START, Peer::start(self, spec, context)).await;
        let (_, can) = started.map_err(|late| RuntimeError::Start(late.to_string()))??;
        Ok(Offers {
            history: can["loadSession"] == true || can["sessionCapabilities"]["resume"].is_object(),
            fork: can["sessionCapabilities"]["fork"].is_object(),
            images: can["promptCapabilities"]["image"] == true,
            embedded_context: can["promptCapabilities"]["embeddedContext"] == true,
            mcp_http: can["mcpCapabilities"]["http"] == true,
            mcp_sse: can["mcpCapabilities"]["sse"] == true,
            more_directories: false,
        })
    }
}

#[async_trait]
impl Agent for Native {
    fn name(&self) -> &'static str {
        "acp"
    }

    fn host(&self) -> &Arc<Host> {
        &self.host
    }

    fn executable(&self, environment: &Environment) -> Result<PathBuf, RuntimeError> {
        let name = self.host.launcher.words.first().cloned().unwrap_or_default();
        self.host.launcher.executable(name.as_ref(), "its own installer", environment)
    }

    async fn start(&self, spec: Arc<Spec>, context: Arc<RuntimeContext>) -> Result<Arc<dyn Driver>, RuntimeError> {
        Ok(Arc::new(driver::start(self, spec, context).await?))
    }

    /// We do not know its files. If its state is laid out as OMP's or pi's is, its keys are found there.
    fn user_files(&self, _: &Environment) -> UserFiles {
        let state = &self.host.launcher.state_directories;
        let folders = state.iter().flat_map(|folder| [folder.join("agent"), folder.clone()]);
        let agent = folders.into_iter().find(|folder| folder.exists()).unwrap_or(self.host.store.path().join("empty"));
        UserFiles {
            logins: Some(agent.join("agent.db")),
            agent,
            more_credentials: state.clone(),
            ..UserFiles::default()
        }
    }

    /// If it cannot be started, `session/new` will say why.
    async fn offers(&self, environment: &Arc<Environment>) -> Offers {
        self.offers.get_or_try_init(|| self.ask_offers(environment.clone())).await.copied().unwrap_or_default()
    }

    fn binds_services(&self) -> bool {
        true
    }

    fn history(&self, _: &Environment) -> Arc<dyn History> {
        Arc::new(self.files())
    }
}
