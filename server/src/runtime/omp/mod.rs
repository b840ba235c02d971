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

    fn host(&self) -> &Arc<Host> {
        &self.host
    }

    fn command(&self, environment: &Environment) -> Result<std::process::Command, RuntimeError> {
        let mut command = std::process::Command::new(launch::executable(&self.host, environment)?);
        command.env_clear().envs(launch::environment(&self.host, environment).iter());
        Ok(command)
    }

    async fn start(&self, spec: Arc<Spec>, ties: Arc<Ties>) -> Result<Arc<dyn Driver>, RuntimeError> {
        Ok(driver::start(spec, ties).await?)
    }

    fn learn_secrets(&self, environment: &Environment) {
        self.host
            .vault
            .learn(Credentials::read(&Layout::new(environment, &self.host.launcher), environment, None).secrets);
    }

    fn survey(&self, spec: &Spec) -> u64 {
        let (environment, cwd) = (&spec.environment, spec.place.cwd.as_path());
        let layout = Layout::new(environment, &self.host.launcher);
        let credentials = Credentials::read(&layout, environment, (!spec.confined).then_some(cwd));
        let executable = self.host.launcher.executable(launch::NAME, environment);
        let digest = survey::digest(&layout, cwd, executable.as_deref(), &credentials);
        self.host.vault.learn(credentials.secrets);
        digest
    }

    fn history(&self, environment: &Environment) -> Arc<dyn History> {
        Arc::new(history::Files::new(Layout::new(environment, &self.host.launcher), self.headings.clone()))
    }
}
