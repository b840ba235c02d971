//! Oh My Pi, through `omp --mode rpc` and an extension of ours.

mod driver;
mod launch;
mod layout;

use std::sync::Arc;

use async_trait::async_trait;
use omp_acp_policy::environment::Environment;

use self::layout::Layout;
use super::family::history::{self, Titles};
use super::ties::Ties;
use super::{Agent, Driver, History, Host, RuntimeError, Spec, UserFiles};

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

    fn host(&self) -> &Arc<Host> {
        &self.host
    }

    fn command(&self, environment: &Environment) -> Result<std::process::Command, RuntimeError> {
        let mut command = std::process::Command::new(launch::executable(&self.host, environment)?);
        command.env_clear().envs(launch::environment(&self.host, environment).iter());
        Ok(command)
    }

    async fn start(&self, spec: Arc<Spec>, ties: Arc<Ties>) -> Result<Arc<dyn Driver>, RuntimeError> {
        let files = self.user_files(&spec.environment);
        Ok(Arc::new(driver::start(spec, ties, files).await?))
    }

    fn user_files(&self, environment: &Environment) -> UserFiles {
        Layout::new(environment, &self.host.launcher).user_files()
    }

    fn history(&self, environment: &Environment) -> Arc<dyn History> {
        let layout = Layout::new(environment, &self.host.launcher);
        Arc::new(history::Files {
            sessions: layout.sessions(),
            blobs: layout.blobs(),
            titles: Titles::Slot,
            headings: self.headings.clone(),
        })
    }
}
