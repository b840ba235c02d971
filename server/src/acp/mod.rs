//! One connection that speaks ACP.

mod connection;
mod editor;
mod errors;
pub mod excerpt;
mod handlers;
mod initialize;
pub mod listing;
mod opening;
mod options;
mod order;
mod outbox;
mod params;
mod presenter;
pub mod questions;
#[cfg(test)]
mod recorded;
pub mod status;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use agent_client_protocol::v1::schema as wire;
use omp_acp_agents::contract::Host;
use omp_acp_base::disk::{Stamp, blocking};
use omp_acp_policy::authority::{Authority, Caller, Peer};
use omp_acp_policy::environment::Environment;
use serde_json::{Value, json};

use self::connection::Connection;
pub use self::connection::serve;
pub use self::errors::refusal_line;
use crate::pool::ClientId;
use crate::thread::Threads;

/// What all connections share.
pub struct Server {
    pub threads: Arc<Threads>,
    pub ceiling: Authority,
    /// The mode that the operator wants threads to start in.
    start: Option<Authority>,
    /// This process's own.
    pub environment: Environment,
    connections: Mutex<Vec<Weak<Connection>>>,
    last_id: AtomicU64,
    /// The file that this process was started from, as it was then.
    executable: Option<(PathBuf, Option<Stamp>)>,
}

/// A peer that has been let in.
pub struct Admitted {
    pub peer: Peer,
    pub environment: Environment,
    /// What its shim kept from before the daemon restarted.
    pub saved_states: Vec<Value>,
}

impl Server {
    pub async fn new(threads: Arc<Threads>, ceiling: Authority, start: Option<Authority>) -> Arc<Self> {
        let executable = blocking(|disk| std::env::current_exe().map(|path| (path.clone(), disk.stamp(&path)))).await;
        Arc::new(Self {
            threads,
            ceiling,
            start,
            environment: Environment::default().with(std::env::vars_os()),
            connections: Mutex::default(),
            executable: executable.ok(),
            last_id: AtomicU64::new(0),
        })
    }

    pub fn caller(&self, peer: Peer) -> Caller {
        Caller::new(peer, self.ceiling)
            .starting_in(self.start)
            .with_sandbox(self.threads.no_sandbox.is_none())
    }

    pub fn host(&self) -> &Arc<Host> {
        &self.threads.pool.host
    }

    fn next_id(&self) -> ClientId {
        ClientId(self.last_id.fetch_add(1, Ordering::Relaxed) + 1)
    }
}

/// On the answer of a client that has no person to ask.
pub fn unattended() -> wire::Meta {
    initialize::meta("omp-acp", json!({"unattended": true}))
}
