//! Agent processes, in our own terms. Only an agent's folder knows its wire and its files.

mod agent;
mod calls;
mod command;
mod confine;
mod credentials;
mod disk;
mod error;
mod event;
mod family;
mod handle;
pub mod keeper;
mod listener;
mod native;
mod needs;
mod omp;
mod pi;
mod pool;
mod process;
mod proof;
mod resources;
mod survey;
mod ties;
mod user_files;
mod vault;
mod zot;

pub use agent::{Agent, Driver, History, Host, Launcher, Snapshot, Stored};
pub use command::*;
pub use disk::Disk;
pub use error::RuntimeError;
pub use event::*;
pub use handle::Runtime;
pub use listener::*;
pub use pool::{ClientId, Lease, Pool, PoolError};
pub use user_files::UserFiles;
pub use vault::Vault;

use std::sync::Arc;

pub struct Known {
    pub name: &'static str,
    /// What it has been run against, for `doctor` to say.
    pub tested: &'static str,
    /// Variables that it takes from the daemon's own environment, which a service must therefore store.
    pub variables: &'static [&'static str],
    pub make: fn(Arc<Host>) -> Arc<dyn Agent>,
}

impl Known {
    pub fn named(name: &str) -> Option<&'static Self> {
        AGENTS.iter().find(|known| known.name == name)
    }
}

/// The values of `--runtime`.
pub static AGENTS: [Known; 5] = [
    Known { name: "omp", variables: &[], tested: omp::SUBJECT.tested, make: |host| Arc::new(omp::Omp::new(host)) },
    Known {
        name: "pi",
        variables: &pi::VARIABLES,
        tested: pi::PI.subject.tested,
        make: |host| Arc::new(pi::Pi::new(host, &pi::PI)),
    },
    Known {
        name: "gsd",
        variables: &pi::VARIABLES,
        tested: pi::GSD.subject.tested,
        make: |host| Arc::new(pi::Pi::new(host, &pi::GSD)),
    },
    Known {
        name: "zot",
        variables: &zot::VARIABLES,
        tested: "a build of May 2026",
        make: |host| Arc::new(zot::Zot::new(host)),
    },
    Known { name: "acp", variables: &[], tested: "`omp acp`", make: |host| Arc::new(native::Native::new(host)) },
];
