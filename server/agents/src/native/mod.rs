//! An agent that speaks ACP itself. What it asks of the editor passes through our policy.

mod callbacks;
mod client;
mod driver;
mod options;
mod permitted;
mod updates;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use omp_acp_base::disk::{Disk, blocking};
use omp_acp_policy::environment::Environment;
use omp_acp_policy::profile::Profile;
use omp_acp_policy::surface::Offers;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use self::client::AcpClient;
use super::pi_rpc::history::HistoryFiles;
use super::{Agent, Host};
use crate::contract::{Driver, History, RuntimeContext, RuntimeError};
use crate::startup::{Place, Spec, UserFiles};

#[derive(Clone)]
pub struct Native {
    host: Arc<Host>,
    offers: Arc<OnceCell<Offers>>,
}

impl Native {
    pub fn new(host: Arc<Host>) -> Self {
        Self {
            host,
            offers: Arc::default(),
        }
    }

    /// The agent's own history cannot be read without starting it, so we keep a copy for each command.
    fn files(&self, disk: Disk) -> HistoryFiles {
        let digest = Sha256::digest(self.host.launcher.words.join(" ".as_ref()).as_encoded_bytes());
        let sessions = self.host.store.path().join("acp").join(hex::encode(&digest[..8]));
        HistoryFiles::in_folder(sessions, disk)
    }

    /// Starts the agent once, in an empty directory, to hear what it serves.
    async fn ask_offers(&self, environment: Arc<Environment>) -> Result<Offers, RuntimeError> {
        let native = self.clone();
        let startup = blocking(move |disk| {
            let place = Place::new(native.host.store.folder("empty", disk)?, Vec::new(), disk);
            let spec = Spec {
                place,
                environment,
                profile: Profile::Untrusted,
                ..Spec::default()
            };
            native.startup(Arc::new(spec), disk)
        });
        let context = Arc::new(RuntimeContext::new(self.host.clone(), Arc::new(startup.await?)));
        let _stops = context.stop.clone().drop_guard();
        let started = tokio::time::timeout(omp_acp_policy::limits::RUNTIME_START, AcpClient::start(context)).await;
        let (_, can) = started.map_err(|late| RuntimeError::Start(late.to_string()))??;
        Ok(Offers {
            steering: false,
            history: can.load_session || can.session_capabilities.resume.is_some(),
            fork: can.session_capabilities.fork.is_some(),
            images: can.prompt_capabilities.image,
            embedded_context: can.prompt_capabilities.embedded_context,
            mcp_http: can.mcp_capabilities.http,
            mcp_sse: can.mcp_capabilities.sse,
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

    fn executable(&self, environment: &Environment, disk: Disk) -> Result<PathBuf, RuntimeError> {
        let name = self.host.launcher.words.first().cloned().unwrap_or_default();
        self.host
            .launcher
            .executable(name.as_ref(), "its own installer", environment, disk)
    }

    async fn start(&self, context: Arc<RuntimeContext>) -> Result<Arc<dyn Driver>, RuntimeError> {
        Ok(Arc::new(driver::start(self, context).await?))
    }

    /// We do not know its files. If its state is laid out as OMP's or pi's is, its keys are found there.
    fn user_files(&self, _: &Environment, disk: Disk) -> UserFiles {
        let state = &self.host.launcher.state_directories;
        let mut folders = state.iter().flat_map(|folder| [folder.join("agent"), folder.clone()]);
        let existing = folders.find(|folder| disk.exists(folder));
        let agent = existing.unwrap_or(self.host.store.path().join("empty"));
        UserFiles {
            logins: Some(agent.join("agent.db")),
            agent,
            more_credentials: state.clone(),
            ..UserFiles::default()
        }
    }

    /// If it cannot be started, `session/new` will say why.
    async fn offers(&self, environment: &Arc<Environment>) -> Offers {
        let offers = self
            .offers
            .get_or_try_init(|| self.ask_offers(environment.clone()))
            .await;
        offers.copied().unwrap_or_default()
    }

    fn binds_services(&self) -> bool {
        true
    }

    fn history(&self, _: &Environment, disk: Disk) -> Box<dyn History> {
        Box::new(self.files(disk))
    }
}
