//! Where OMP keeps a user's files.

use std::path::PathBuf;

use omp_acp_base::disk::Disk;
use omp_acp_policy::confinement::normalize;
use omp_acp_policy::environment::Environment;

use crate::contract::Launcher;
use crate::startup::{UserFiles, with_dotenv};

pub const AGENT_DIRECTORY_VARIABLE: &str = "PI_CODING_AGENT_DIR";
pub const DAEMON_FOLDER_VARIABLE: &str = "OMP_DAEMON_DIR";
pub const SESSIONS_VARIABLE: &str = "PI_CODING_AGENT_SESSION_DIR";

pub struct OmpPaths {
    /// The variables as OMP has them once it has read `dotenv`.
    pub environment: Environment,
    /// OMP's own `.env` files. The first that has a variable decides.
    dotenv: [PathBuf; 3],
    pub home: PathBuf,
    /// `~/.omp`
    pub root: PathBuf,
    /// `~/.omp/agent`
    pub agent: PathBuf,
    /// These four are `agent` or `root`, unless the user has moved OMP to the XDG folders.
    pub data: PathBuf,
    pub agent_state: PathBuf,
    pub state: PathBuf,
    pub cache: PathBuf,
    /// `root` and `state` as they are without a profile, for what all profiles share.
    pub shared_root: PathBuf,
    pub shared_state: PathBuf,
    /// Where the standalone binary unpacks its addon, by release.
    pub natives: PathBuf,
}

/// The name of the OMP profile in use, if any. OMP settles on it before it reads any `.env` file.
struct OmpProfile(Option<PathBuf>);

impl OmpProfile {
    fn new(environment: &Environment) -> Self {
        // An empty `OMP_PROFILE` counts, and means none.
        let variable = if environment.is_set("OMP_PROFILE") {
            "OMP_PROFILE"
        } else {
            "PI_PROFILE"
        };
        Self::named(&environment.get(variable).unwrap_or_default().to_string_lossy())
    }

    fn named(name: &str) -> Self {
        match name.trim() {
            "" | "default" => Self(None),
            name => Self(Some(name.into())),
        }
    }

    fn within(&self, shared: PathBuf) -> PathBuf {
        match &self.0 {
            Some(name) => shared.join("profiles").join(name),
            None => shared,
        }
    }

    fn root(&self, environment: &Environment) -> PathBuf {
        self.within(shared_root(environment))
    }

    fn agent(&self, environment: &Environment) -> PathBuf {
        // A parent OMP with a profile sets both variables, and OMP does not take that for the user's choice.
        let parents = Self::named(&environment.get("PI_PROFILE").unwrap_or_default().to_string_lossy());
        let inherited = parents.root(environment).join("agent");
        match environment.path(AGENT_DIRECTORY_VARIABLE) {
            Some(moved) if self.0.is_none() && moved != inherited => moved,
            _ => self.root(environment).join("agent"),
        }
    }
}

fn shared_root(environment: &Environment) -> PathBuf {
    let name = environment.path("PI_CONFIG_DIR").unwrap_or(".omp".into());
    // OMP puts even an absolute one under the home.
    environment.home().join(name.strip_prefix("/").unwrap_or(&name))
}

fn chosen_natives(environment: &Environment) -> Option<PathBuf> {
    let chosen = environment.get("PI_NATIVES_DIR")?.to_str()?.trim();
    match chosen.strip_prefix("~/") {
        Some(in_home) => Some(environment.home().join(in_home)),
        None => chosen.starts_with('/').then(|| chosen.into()),
    }
}

impl OmpPaths {
    /// For an editor's variables.
    pub fn new(environment: &Environment, launcher: &Launcher, disk: Disk) -> Self {
        Self::of(
            &launcher.with_agent_directory(AGENT_DIRECTORY_VARIABLE, environment),
            disk,
        )
    }

    /// For the variables that OMP starts with. They say where its `.env` files are, and those can move the rest.
    pub fn of(real: &Environment, disk: Disk) -> Self {
        let home = real.home();
        let profile = OmpProfile::new(real);
        let dotenv = [profile.agent(real), profile.root(real), home.clone()].map(|folder| folder.join(".env"));
        let environment = with_dotenv(real, &dotenv, disk);

        let root = profile.root(&environment);
        let agent = profile.agent(&environment);
        // OMP uses an XDG folder only if it exists, and the agent's folder has not been moved.
        let xdg = |variable: &str| {
            let shared = environment.path(variable)?.join("omp");
            let is_used = agent == root.join("agent") && disk.exists(&profile.within(shared.clone()));
            if is_used { Some(shared) } else { None }
        };
        let xdg_or = |variable: &str, otherwise: &PathBuf| match xdg(variable) {
            Some(shared) => profile.within(shared),
            None => otherwise.clone(),
        };
        let xdg_data = real
            .path("XDG_DATA_HOME")
            .map(|base| base.join("omp"))
            .filter(|folder| disk.exists(folder));
        Self {
            data: xdg_or("XDG_DATA_HOME", &agent),
            agent_state: xdg_or("XDG_STATE_HOME", &agent),
            state: xdg_or("XDG_STATE_HOME", &root),
            cache: xdg_or("XDG_CACHE_HOME", &root),
            shared_root: shared_root(&environment),
            shared_state: xdg("XDG_STATE_HOME").unwrap_or(shared_root(&environment)),
            natives: chosen_natives(real).unwrap_or(xdg_data.unwrap_or(home.join(".omp")).join("natives")),
            environment,
            dotenv,
            home,
            root,
            agent,
        }
    }

    /// The one folder that the user has chosen for all new threads, unless it is relative.
    pub fn chosen_sessions(&self) -> Option<PathBuf> {
        let folder = self.environment.path(SESSIONS_VARIABLE)?;
        folder.is_absolute().then(|| normalize(&folder))
    }

    /// The default: a folder of threads for each project.
    pub fn sessions(&self) -> PathBuf {
        self.data.join("sessions")
    }

    pub fn blobs(&self) -> PathBuf {
        self.data.join("blobs")
    }

    pub fn logins(&self) -> PathBuf {
        self.data.join("agent.db")
    }

    /// Where OMP's own daemon may keep its token. It runs any command for whoever has that, outside our jail.
    pub fn daemon_folders(&self) -> Vec<PathBuf> {
        let mut folders = vec![
            self.shared_root.join("run/daemon"),
            self.shared_state.join("run/daemon"),
        ];
        if let Some(chosen) = self.environment.path(DAEMON_FOLDER_VARIABLE)
            && chosen.is_absolute()
        {
            folders.push(chosen);
        }
        folders
    }

    /// Whether the daemon of the user's own OMPs may be running. Its socket stays after a crash.
    pub fn may_have_daemon(&self, disk: Disk) -> bool {
        let has_socket = |folder: &PathBuf| disk.exists(&folder.join("daemon.sock"));
        self.daemon_folders().iter().any(has_socket)
    }

    pub fn user_files(&self) -> UserFiles {
        let mut more_credentials = vec![self.data.clone(), self.cache.join("cache")];
        for name in ["profiles", "auth-broker.token", "auth-gateway.token"] {
            more_credentials.push(self.root.join(name));
        }
        UserFiles {
            agent: self.agent.clone(),
            dotenv: self.dotenv.to_vec(),
            logins: Some(self.logins()),
            more_credentials,
        }
    }
}
