//! Oh My Pi, through `omp --mode rpc` and an extension of ours.

mod driver;
mod launch;
mod layout;
mod trial;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use omp_acp_policy::environment::Environment;

use self::layout::Layout;
use super::pi_rpc::gate::{Reach, Tool, Tools};
use super::pi_rpc::history::{self, Titles};
use super::{Agent, Host};
use crate::agent::proof::Subject;
use crate::agent::{Driver, History, RuntimeContext, RuntimeError, Spec, UserFiles};

const INSTALL: &str = "npm install -g bun @oh-my-pi/pi-coding-agent";

pub static SUBJECT: Subject = Subject {
    name: "OMP",
    tested: "18.2.3 and 18.3.4",
    install: "npm install -g bun @oh-my-pi/pi-coding-agent@18.3.4",

    make: |host| Arc::new(Omp::new(host)),
    plan: trial::plan,
};

/// `i` is the model's word on what the call is for.
pub static TOOLS: Tools = Tools(&[
    Tool { name: "read", reach: Reach::Opens, arguments: &["i"] },
    Tool { name: "grep", reach: Reach::Searches, arguments: &["i", "pattern", "case", "gitignore", "skip"] },
    Tool { name: "glob", reach: Reach::Opens, arguments: &["i", "hidden", "gitignore", "limit"] },
    Tool { name: "todo", reach: Reach::Nothing, arguments: &["i", "op", "list", "task", "phase", "items", "reason"] },
]);

#[derive(Clone)]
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

    fn executable(&self, environment: &Environment) -> Result<PathBuf, RuntimeError> {
        self.host.launcher.executable("omp".as_ref(), INSTALL, environment)
    }

    fn environment(&self, environment: &Environment) -> Environment {
        self.host.launcher.with_agent_directory(layout::AGENT_DIRECTORY_VARIABLE, environment)
    }

    async fn start(&self, spec: Arc<Spec>, context: Arc<RuntimeContext>) -> Result<Arc<dyn Driver>, RuntimeError> {
        Ok(Arc::new(driver::start(self, spec, context).await?))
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
