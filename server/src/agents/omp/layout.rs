//! Where OMP keeps a user's files.

use std::path::PathBuf;

use omp_acp_policy::environment::Environment;

use crate::agent::{Launcher, UserFiles};
use crate::store::Disk;

pub const AGENT_DIRECTORY_VARIABLE: &str = "PI_CODING_AGENT_DIR";

pub struct Layout {
    pub home: PathBuf,
    /// `~/.omp`
    pub root: PathBuf,
    /// `~/.omp/agent`
    pub agent: PathBuf,
    /// These three are `agent` or `root`, unless the user has moved OMP to the XDG folders.
    pub data: PathBuf,
    pub state: PathBuf,
    pub cache: PathBuf,
    /// Where the standalone binary unpacks its addon, by release.
    pub natives: PathBuf,
}

impl Layout {
    pub fn new(environment: &Environment, launcher: &Launcher, disk: Disk) -> Self {
        let home = environment.home();
        let profile =
            environment.path("OMP_PROFILE").or(environment.path("PI_PROFILE")).filter(|name| name != "default");
        let in_profile = |base: PathBuf| profile.iter().fold(base, |base, name| base.join("profiles").join(name));
        let root = in_profile(home.join(environment.path("PI_CONFIG_DIR").unwrap_or(".omp".into())));
        let moved = launcher.agent_directory.clone().or(environment.path(AGENT_DIRECTORY_VARIABLE));
        let agent = moved.filter(|_| profile.is_none()).unwrap_or(root.join("agent"));
        let xdg = |variable: &str, otherwise: &PathBuf| {
            let folder = environment.path(variable).map(|base| in_profile(base.join("omp")));
            folder.filter(|folder| agent == root.join("agent") && disk.exists(folder)).unwrap_or(otherwise.clone())
        };
        let (data, state, cache) =
            (xdg("XDG_DATA_HOME", &agent), xdg("XDG_STATE_HOME", &root), xdg("XDG_CACHE_HOME", &root));
        let moved = environment.path("XDG_DATA_HOME").map(|base| base.join("omp")).filter(|folder| disk.exists(folder));
        let natives = moved.unwrap_or(home.join(".omp")).join("natives");
        Self { home, root, agent, data, state, cache, natives }
    }

    pub fn sessions(&self) -> PathBuf {
        self.data.join("sessions")
    }

    pub fn blobs(&self) -> PathBuf {
        self.data.join("blobs")
    }

    pub fn logins(&self) -> PathBuf {
        self.data.join("agent.db")
    }

    pub fn user_files(&self) -> UserFiles {
        let in_root = ["profiles", "auth-broker.token", "auth-gateway.token"].map(|name| self.root.join(name));
        UserFiles {
            agent: self.agent.clone(),
            dotenv: [&self.agent, &self.root, &self.home].map(|folder| folder.join(".env")).into(),
            logins: Some(self.logins()),
            more_credentials: [self.data.clone(), self.cache.join("cache")].into_iter().chain(in_root).collect(),
        }
    }
}
