//! Agent processes, in our own terms. Only an agent's folder knows its wire and its files.

mod agent;
mod calls;
mod command;
mod disk;
mod error;
mod event;
mod handle;
pub mod keeper;
mod listener;
mod omp;
mod pool;
mod process;
mod vault;

pub use agent::{Agent, Driver, History, Host, Launcher, Snapshot, Stored};
pub use command::*;
pub use disk::Disk;
pub use error::RuntimeError;
pub use event::*;
pub use handle::Runtime;
pub use listener::*;
pub use pool::{ClientId, Lease, Pool, PoolError};
pub use vault::Vault;

use std::sync::Arc;

pub struct Known {
    pub name: &'static str,
    /// What it has been run against, for `doctor` to say.
    pub tested: &'static str,
    pub make: fn(Arc<Host>) -> Arc<dyn Agent>,
}

/// The values of `--runtime`.
pub const AGENTS: [Known; 1] =
    [Known { name: "omp", tested: "tested with 18.2.3", make: |host| Arc::new(omp::Omp::new(host)) }];
