//! Oh My Pi, through `omp --mode rpc` and an extension of ours.

mod credentials;
mod dialogs;
mod driver;
mod frames;
mod guard;
mod history;
mod launch;
mod layout;
mod messages;
mod stream;
mod survey;
mod tools;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use omp_acp_policy::environment::Environment;

use self::credentials::Credentials;
use self::layout::Layout;
use super::handle::Ties;
use super::{Agent, Driver, History, Host, RuntimeError, Spec};

pub struct Omp {
    host: Arc<Host>,
    headings: Arc<history::Headings>,
}

impl Omp {
    pub fn new(host: Arc<Host>) -> Self {
        Self { host, headings: Arc::default() }
    }
}

#[async_trait]
impl Agent for Omp {
    fn name(&self) -> &'static str {
        "omp"
    }

    async fn start(&self, spec: Arc<Spec>, ties: Arc<Ties>) -> Result<Arc<dyn Driver>, RuntimeError> {
        Ok(driver::start(spec, ties).await?)
    }

    fn survey(&self, environment: &Environment, cwd: Option<&Path>) -> u64 {
        let layout = Layout::new(environment, &self.host.launcher);
        let credentials = Credentials::read(&layout, environment, cwd);
        let executable = self.host.launcher.executable(launch::NAME, environment);
        let digest = survey::digest(&layout, cwd, executable.as_deref(), &credentials);
        self.host.vault.learn(credentials.secrets);
        digest
    }

    fn history(&self, environment: &Environment) -> Arc<dyn History> {
        Arc::new(history::Files::new(Layout::new(environment, &self.host.launcher), self.headings.clone()))
    }
}
