//! Where an agent keeps its user's settings and credentials.

use std::path::PathBuf;

use omp_acp_policy::confinement::{Confinement, Files};
use omp_acp_policy::libraries;

use super::{Host, Spec};
use crate::store::Disk;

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
    pub fn confinement(&self, spec: &Spec, host: &Host, disk: Disk) -> Confinement {
        let home = spec.environment.home();
        let anyones = [
            libraries::closed(&spec.environment),
            home.join(".aws"),
            home.join(".config/gcloud"),
            host.store.path().to_owned(),
        ];
        let protected = anyones.iter().chain([&self.agent]).chain(&self.dotenv).chain(&self.more_credentials);
        Confinement {
            cwd: spec.place.cwd.clone(),
            more_directories: spec.place.more.clone(),
            libraries: libraries::folders(&spec.environment).iter().map(|folder| disk.resolve(folder)).collect(),
            home: disk.resolve(&home),
            protected: protected.map(|path| disk.resolve(path)).collect(),
        }
    }
}
