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
use omp_acp_policy::environment::Environment;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::surface::Offers;

use super::pi_rpc::gate::{GIT, Reach, Tool, Tools};
use super::pi_rpc::path_readings::Reading;
use super::pi_rpc::targets::Writing;
use super::pi_rpc::{history, path_readings};
use super::{Agent, Host};
use crate::contract::{Abilities, Driver, History, RuntimeContext, RuntimeError};
use crate::disk::Disk;
use crate::startup::{ProjectFiles, UserFiles};
use crate::trial::Subject;

pub const VARIABLES: [&str; 3] = ["PI_ACP_PI_COMMAND", "PI_ACP_DEBUG_LOG", "PI_ACP_DEBUG_LOG_PATH"];

/// Unlike OMP's, its `find` only lists names.
static TOOLS: Tools = Tools {
    readings,
    writing: Writing::Literal,
    // Our `git` is offered only at read-only, so a tool of that name is an extension's.
    only_reads: |tool, input| tool != GIT.name && TOOLS.knows_arguments(tool, input),
    terminal_only: "changelog clone copy fork hotkeys import login logout model new quit reload resume scoped-models \
        settings share tree trust",
    commands: |_| omp_acp_policy::commands::Harmless::Never,
    list: &[
        Tool {
            name: "read",
            reach: Reach::Opens,
            arguments: &["offset", "limit"],
        },
        Tool {
            name: "grep",
            reach: Reach::Searches,
            arguments: &["pattern", "glob", "ignoreCase", "literal", "context", "limit"],
        },
        Tool {
            name: "find",
            reach: Reach::Opens,
            arguments: &["pattern", "limit"],
        },
        GIT,
        Tool {
            name: "ls",
            reach: Reach::Opens,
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

/// How the two differ.
pub struct Dialect {
    name: &'static str,
    install: &'static str,
    pub subject: Subject,
    /// In the home directory and in a project.
    folder: &'static str,
    /// Moves the agent directory, or gsd's whole folder.
    variable: &'static str,
    read_only_arguments: &'static [&'static str],
    has_mcp: bool,
    /// Whether `prompt` is answered only once the run has begun or turned out to be none.
    answers_late: bool,
}

pub static PI: Dialect = Dialect {
    name: "pi",
    install: "npm install -g @earendil-works/pi-coding-agent",
    subject: Subject {
        name: "pi",
        tested: "0.73.1 and 1.11.0",
        install: "npm install -g @earendil-works/pi-coding-agent@1.11.0",

        make: |host| Arc::new(Pi::new(host, &PI)),
        plan: trial::plan,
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
    subject: Subject {
        name: "gsd",
        tested: "pi behind gsd's flags",
        install: "npm install -g gsd-pi",

        make: |host| Arc::new(Pi::new(host, &GSD)),
        plan: trial::plan,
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

impl Pi {
    /// As with their own adapter, `PI_ACP_PI_COMMAND` says which of the two it is, and pi stands in for a missing gsd.
    #[expect(clippy::disallowed_methods, reason = "once, before anything is served")]
    pub fn new(host: Arc<Host>, asked: &'static Dialect) -> Self {
        let named = Self::named_command()
            .and_then(|command| [&PI, &GSD].into_iter().find(|dialect| command.ends_with(dialect.name)));
        let is_installed = |dialect: &Dialect| {
            host.launcher
                .find(dialect.name.as_ref(), &Environment::default(), Disk::here())
                .is_some()
        };
        let is_unnamed = host.launcher.command.is_none() && Self::named_command().is_none();
        let dialect = named.unwrap_or(if is_unnamed && !is_installed(asked) && is_installed(&PI) {
            &PI
        } else {
            asked
        });
        Self { host, dialect }
    }

    fn named_command() -> Option<PathBuf> {
        std::env::var_os("PI_ACP_PI_COMMAND")
            .filter(|command| !command.is_empty())
            .map(PathBuf::from)
    }

    /// The agent directory, and the folder of threads.
    fn directories(&self, environment: &Environment) -> (PathBuf, PathBuf) {
        let moved = self.environment(environment).path(self.dialect.variable);
        let root = environment.home().join(self.dialect.folder);
        let base = moved.unwrap_or(if self.dialect.name == GSD.name {
            root
        } else {
            root.join("agent")
        });
        (
            if self.dialect.name == GSD.name {
                base.join("agent")
            } else {
                base.clone()
            },
            base.join("sessions"),
        )
    }

    /// Where pi itself would keep a thread of this directory.
    fn file_for(&self, id: &str, cwd: &Path, environment: &Environment) -> PathBuf {
        let folder = format!(
            "--{}--",
            cwd.to_string_lossy()
                .trim_start_matches('/')
                .replace(['/', '\\', ':'], "-")
        );
        self.directories(environment).1.join(folder).join(format!(
            "{}_{id}.jsonl",
            history::journal::now().replace([':', '.'], "-")
        ))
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
            ..Abilities::default()
        }
    }

    fn project_files(&self) -> Option<&'static ProjectFiles> {
        Some(&ProjectFiles::PI)
    }

    fn user_files(&self, environment: &Environment, _: Disk) -> UserFiles {
        let (agent, sessions) = self.directories(environment);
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
        Box::new(history::Files::in_folder(self.directories(environment).1, disk))
    }
}
