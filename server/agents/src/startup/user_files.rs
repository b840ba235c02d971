//! Where an agent keeps its user's settings and credentials.

use std::path::PathBuf;

use omp_acp_base::disk::Disk;
use omp_acp_base::store::Store;
use omp_acp_policy::confinement::{Confinement, Files};
use omp_acp_policy::environment::Environment;
use omp_acp_policy::{dotenv, libraries};

use super::Spec;

#[derive(Default, PartialEq)]
pub struct UserFiles {
    /// The folder of its configuration files.
    pub agent: PathBuf,
    pub dotenv: Vec<PathBuf>,
    /// A database like OMP's `agent.db`.
    pub logins: Option<PathBuf>,
    pub more_credentials: Vec<PathBuf>,
}

impl UserFiles {
    /// The variables that the agent has once it has read its `.env` files.
    pub fn environment(&self, real: &Environment, disk: Disk) -> Environment {
        with_dotenv(real, &self.dotenv, disk)
    }

    pub fn confinement(&self, spec: &Spec, store: &Store, disk: Disk) -> Confinement {
        let home = spec.environment.home();
        let mut protected = vec![
            libraries::closed(&spec.environment),
            home.join(".aws"),
            home.join(".config/gcloud"),
            store.path().to_owned(),
            self.agent.clone(),
        ];
        protected.extend_from_slice(&self.dotenv);
        protected.extend_from_slice(&self.more_credentials);
        Confinement {
            cwd: spec.place.cwd.clone(),
            more_directories: spec.place.more.clone(),
            libraries: libraries::folders(&spec.environment)
                .iter()
                .map(|folder| disk.resolve(folder))
                .collect(),
            home: disk.resolve(&home),
            protected: protected.iter().map(|path| disk.resolve(path)).collect(),
        }
    }
}

/// A real variable goes first, and then the first file that has it.
pub fn with_dotenv(real: &Environment, files: &[PathBuf], disk: Disk) -> Environment {
    let mut environment = real.clone();
    for text in files.iter().filter_map(|file| disk.text(file)) {
        environment = environment.or(dotenv::parse(&text));
    }
    environment
}
