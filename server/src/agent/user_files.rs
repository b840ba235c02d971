//! Where an agent keeps its user's settings and credentials.

use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_policy::confinement::{Confinement, Files};
use omp_acp_policy::environment::Environment;

use super::{Host, Spec};
use crate::secrets::{Credentials, Vault};
use crate::store::Disk;
use crate::util::blocking;

#[derive(Default)]
pub struct UserFiles {
    /// The folder of its configuration files.
    pub agent: PathBuf,
    pub dotenv: Vec<PathBuf>,
    /// A database like OMP's `agent.db`.
    pub logins: Option<PathBuf>,
    pub more_credentials: Vec<PathBuf>,
}

impl UserFiles {
    /// Blocks.
    pub fn learn_secrets(&self, environment: &Environment, vault: &Vault) {
        vault.learn(Credentials::read(self, environment, None).secrets);
    }

    pub fn confinement(&self, spec: &Spec, host: &Host) -> Confinement {
        let home = spec.environment.home();
        let anyones = [home.join(".aws"), home.join(".config/gcloud"), host.store.path().to_owned()];
        let protected = anyones.iter().chain([&self.agent]).chain(&self.dotenv).chain(&self.more_credentials);
        Confinement {
            cwd: spec.place.cwd.clone(),
            more_directories: spec.place.more.clone(),
            home: Disk.resolve(&home),
            protected: protected.map(|path| Disk.resolve(path)).collect(),
        }
    }

    /// For a confined runtime: where it may read, and the commands that may be run for it.
    pub async fn gate(self, spec: &Arc<Spec>, host: &Arc<Host>) -> (Option<Confinement>, Vec<Vec<String>>) {
        let (spec, host) = (spec.clone(), host.clone());
        blocking(move || match spec.confined {
            true => (Some(self.confinement(&spec, &host)), Credentials::read(&self, &spec.environment, None).commands),
            false => (None, Vec::new()),
        })
        .await
    }
}
