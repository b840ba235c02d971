//! The sandboxes of all threads.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Once, OnceLock, Weak};
use std::time::Instant;

use omp_acp_policy::limits;
use tokio_util::task::TaskTracker;

use super::command_sandbox::Shared;
use super::machine::Machine;
use super::{Allowances, CommandSandbox, Site, Unavailable, User, folder, proof};
use crate::disk::{Disk, blocking};
use crate::store::Store;
use crate::util::Locked;

pub struct Sandboxes {
    machine: Arc<Machine>,
    own_port: Arc<OnceLock<u16>>,
    proven: tokio::sync::Mutex<Proven>,
    entries: Mutex<Vec<Entry>>,
    pruning: Once,
    tasks: TaskTracker,
}

enum Proven {
    NotYet,
    Yes,
    No { why: Unavailable, at: Instant },
}

struct Entry {
    thread: String,
    directories: Vec<PathBuf>,
    sandbox: Weak<CommandSandbox>,
    shared: Weak<Shared>,
}

impl Sandboxes {
    pub fn new(store: Store, allowances: Allowances) -> Self {
        Self {
            machine: Arc::new(Machine { store, allowances }),
            own_port: Arc::default(),
            proven: tokio::sync::Mutex::new(Proven::NotYet),
            entries: Mutex::default(),
            pruning: Once::new(),
            tasks: TaskTracker::new(),
        }
    }

    /// The daemon's own port, which no sandbox may ever reach.
    pub fn close_port(&self, port: u16) {
        let _ = self.own_port.set(port);
    }

    /// Whether this machine can make a sandbox that holds. A yes is remembered.
    pub async fn availability(&self) -> Result<(), Unavailable> {
        let mut proven = self.proven.lock().await;
        match &*proven {
            Proven::Yes => return Ok(()),
            Proven::No { why, at } if at.elapsed() < limits::SANDBOX_RETRY => return Err(why.clone()),
            _ => {}
        }
        let store = self.machine.store.clone();
        let result = blocking(move |disk| proof::run(&store, disk)).await;
        *proven = match result.clone() {
            Ok(()) => Proven::Yes,
            Err(why) => Proven::No {
                why,
                at: Instant::now(),
            },
        };
        result
    }

    /// The thread's sandbox, which lasts while anyone holds it. It costs nothing until it is used.
    /// From now on its questions go to `user`.
    pub fn of_thread(&self, site: Site, user: Arc<dyn User>) -> Arc<CommandSandbox> {
        self.pruning.call_once(|| {
            let store = self.machine.store.clone();
            tokio::spawn(blocking(move |disk| folder::prune(&store, disk)));
        });
        let mut entries = self.entries.locked();
        entries.retain(|entry| entry.shared.strong_count() > 0);
        let mut earlier = Vec::new();
        for entry in entries.iter().filter(|entry| entry.thread == site.thread) {
            if entry.directories == site.directories
                && let Some(sandbox) = entry.sandbox.upgrade()
            {
                sandbox.set_user(user);
                return sandbox;
            }
            earlier.push(entry.shared.clone());
        }
        let thread = site.thread.clone();
        let directories = site.directories.clone();
        let sandbox = Arc::new(CommandSandbox::new(
            self.machine.clone(),
            site,
            user,
            self.own_port.clone(),
            earlier,
            self.tasks.clone(),
        ));
        entries.push(Entry {
            thread,
            directories,
            sandbox: Arc::downgrade(&sandbox),
            shared: sandbox.shared(),
        });
        sandbox
    }

    /// The folders beyond its own directories that a thread's sandbox can read, and so its tools too.
    pub fn readable(&self, site: &Site, disk: Disk) -> Vec<PathBuf> {
        self.machine.readable(site, disk)
    }

    /// Deletes a thread's home, caches and temporary files.
    pub async fn remove(&self, thread: &str) {
        self.close_where(|entry| entry.thread == thread).await;
        let store = self.machine.store.clone();
        let name = folder::name_of(thread);
        blocking(move |disk| folder::remove(&store, &name, disk)).await;
    }

    /// Ends every sandbox and settles what it has left. It is for the end of this process.
    pub async fn close_all(&self) {
        self.close_where(|_| true).await;
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn close_where(&self, is_meant: impl Fn(&Entry) -> bool) {
        let mut meant = Vec::new();
        for entry in self.entries.locked().iter().filter(|entry| is_meant(entry)) {
            meant.extend(entry.shared.upgrade());
        }
        futures::future::join_all(meant.iter().map(Shared::close)).await;
    }
}
