//! pi, and gsd, which is built on it: `--mode rpc` and an extension of ours.

mod commands;
mod driver;
mod launch;
mod mcp;
mod replies;
mod trial;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use omp_acp_base::disk::Disk;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::surface::Offers;

use super::pi_rpc::calls::CallClass;
use super::pi_rpc::gate::{GIT, ReadScope, Tool, Tools};
use super::pi_rpc::path_readings::Reading;
use super::pi_rpc::targets::PathSyntax;
use super::pi_rpc::{history, path_readings};
use super::{Agent, Host};
use crate::contract::{Abilities, Driver, History, RuntimeContext, RuntimeError};
use crate::startup::{ProjectFiles, UserFiles};
use crate::trial::Trial;

pub const VARIABLES: [&str; 3] = ["PI_ACP_PI_COMMAND", "PI_ACP_DEBUG_LOG", "PI_ACP_DEBUG_LOG_PATH"];

/// Unlike OMP's, its `find` only lists names.
static TOOLS: Tools = Tools {
    readings,
    path_syntax: PathSyntax::Literal,
    // Our `git` is offered only at read-only, so a tool of that name is an extension's.
    class: |tool, input| {
        if tool != GIT.name && TOOLS.knows_arguments(tool, input) {
            CallClass::Reads
        } else {
            CallClass::Acts
        }
    },
    more_commands: Vec::new,
    terminal_only: &[
        "changelog",
        "clone",
        "copy",
        "fork",
        "hotkeys",
        "import",
        "login",
        "logout",
        "model",
        "new",
        "quit",
        "reload",
        "resume",
        "scoped-models",
        "settings",
        "share",
        "tree",
        "trust",
    ],
    commands: |_| omp_acp_policy::commands::Harmless::Never,
    list: &[
        Tool {
            name: "read",
            scope: ReadScope::Opens,
            arguments: &["offset", "limit"],
        },
        Tool {
            name: "grep",
            scope: ReadScope::Searches,
            arguments: &["pattern", "glob", "ignoreCase", "literal", "context", "limit"],
        },
        Tool {
            name: "find",
            scope: ReadScope::Opens,
            arguments: &["pattern", "limit"],
        },
        GIT,
        Tool {
            name: "ls",
            scope: ReadScope::Opens,
            arguments: &["limit"],
        },
    ],
};

/// pi has no lists, selectors or addresses of its own: any text is the name of a file.
fn readings(argument: &str, cwd: &Path, home: &Path) -> Result<Vec<Reading>, Refusal> {
    path_readings::spellings(argument, |_| Vec::new())?
        .iter()
        .map(|text| path_readings::file(text, cwd, home))
        .collect()
}

/// How pi and gsd differ.
pub struct Dialect {
    name: &'static str,
    install: &'static str,
    pub trial: Trial,
    /// The name of its folder, in the home directory and in a project.
    folder: &'static str,
    /// The variable that moves pi's agent directory, or gsd's whole folder.
    variable: &'static str,
    read_only_arguments: &'static [&'static str],
    has_mcp: bool,
    /// Whether it answers `prompt` only once a run has begun, or once it knows that none will.
    answers_late: bool,
}

pub static PI: Dialect = Dialect {
    name: "pi",
    install: "npm install -g @earendil-works/pi-coding-agent",
    trial: Trial {
        name: "pi",
        tested: "0.73.1 and 1.11.0",
        install: "npm install -g @earendil-works/pi-coding-agent@1.11.0",
        admit_release: |_| Ok(()),
        make: |host| Arc::new(Pi::new(host, &PI)),
        scenario: trial::scenario,
    },
    folder: ".pi",
    variable: "PI_CODING_AGENT_DIR",
    read_only_arguments: &["--no-extensions", "--no-themes", "--offline"],
    has_mcp: false,
    answers_late: true,
};

pub static GSD: Dialect = Dialect {
    name: "gsd",
    install: "npm install -g gsd-pi",
    trial: Trial {
        name: "gsd",
        tested: "pi behind gsd's flags",
        install: "npm install -g gsd-pi",
        admit_release: |_| Ok(()),
        make: |host| Arc::new(Pi::new(host, &GSD)),
        scenario: trial::scenario,
    },
    folder: ".gsd",
    variable: "GSD_HOME",
    read_only_arguments: &[],
    has_mcp: true,
    answers_late: false,
};

#[derive(Clone)]
pub struct Pi {
    host: Arc<Host>,
    dialect: &'static Dialect,
}

struct PiDirectories {
    /// Holds the user's settings and logins.
    agent: PathBuf,
    /// Holds the threads.
    sessions: PathBuf,
}

impl Pi {
    pub fn new(host: Arc<Host>, asked: &'static Dialect) -> Self {
        let dialect = Self::choose_dialect(&host, asked);
        Self { host, dialect }
    }

    /// As with their own adapter, `PI_ACP_PI_COMMAND` says which of the two it is, and pi stands in for a missing gsd.
    #[expect(clippy::disallowed_methods, reason = "once, before anything is served")]
    fn choose_dialect(host: &Host, asked: &'static Dialect) -> &'static Dialect {
        if let Some(command) = Self::named_command() {
            let named = [&PI, &GSD].into_iter().find(|dialect| command.ends_with(dialect.name));
            return named.unwrap_or(asked);
        }
        let is_installed = |dialect: &Dialect| {
            let found = host
                .launcher
                .find(dialect.name.as_ref(), &Environment::default(), Disk::here());
            found.is_some()
        };
        if host.launcher.command.is_none() && !is_installed(asked) && is_installed(&PI) {
            return &PI;
        }
        asked
    }

    fn named_command() -> Option<PathBuf> {
        std::env::var_os("PI_ACP_PI_COMMAND")
            .filter(|command| !command.is_empty())
            .map(PathBuf::from)
    }

    fn directories(&self, environment: &Environment) -> PiDirectories {
        let moved = self.environment(environment).path(self.dialect.variable);
        let usual_root = environment.home().join(self.dialect.folder);
        if self.dialect.name == GSD.name {
            let root = moved.unwrap_or(usual_root);
            return PiDirectories {
                agent: root.join("agent"),
                sessions: root.join("sessions"),
            };
        }
        let agent = moved.unwrap_or(usual_root.join("agent"));
        PiDirectories {
            sessions: agent.join("sessions"),
            agent,
        }
    }

    /// Where pi itself would keep a thread of this directory.
    fn file_for(&self, id: &str, cwd: &Path, environment: &Environment) -> PathBuf {
        let project = cwd
            .to_string_lossy()
            .trim_start_matches('/')
            .replace(['/', '\\', ':'], "-");
        let sessions = self.directories(environment).sessions;
        sessions
            .join(format!("--{project}--"))
            .join(history::journal::file_name(id))
    }
}

#[async_trait]
impl Agent for Pi {
    fn name(&self) -> &'static str {
        self.dialect.name
    }

    fn host(&self) -> &Arc<Host> {
        &self.host
    }

    fn executable(&self, environment: &Environment, disk: Disk) -> Result<PathBuf, RuntimeError> {
        let name = Self::named_command().unwrap_or(self.dialect.name.into());
        self.host
            .launcher
            .executable(&name, self.dialect.install, environment, disk)
    }

    fn environment(&self, environment: &Environment) -> Environment {
        self.host
            .launcher
            .with_agent_directory(self.dialect.variable, environment)
    }

    async fn start(&self, context: Arc<RuntimeContext>) -> Result<Arc<dyn Driver>, RuntimeError> {
        Ok(Arc::new(driver::start(self.clone(), context).await?))
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            goes_back: true,
            announces_calls: true,
            ..Abilities::default()
        }
    }

    fn project_files(&self) -> Option<&'static ProjectFiles> {
        Some(&ProjectFiles::PI)
    }

    fn user_files(&self, environment: &Environment, _: Disk) -> UserFiles {
        let PiDirectories { agent, sessions } = self.directories(environment);
        UserFiles {
            agent,
            more_credentials: vec![sessions],
            ..UserFiles::default()
        }
    }

    async fn offers(&self, _: &Arc<Environment>) -> Offers {
        Offers {
            mcp_http: self.dialect.has_mcp,
            mcp_sse: false,
            more_directories: false,
            ..Offers::ALL
        }
    }

    fn history(&self, environment: &Environment, disk: Disk) -> Box<dyn History> {
        Box::new(history::HistoryFiles::in_folder(
            self.directories(environment).sessions,
            disk,
        ))
    }
}
