//! The sandboxes of all threads.

use std::sync::Arc;

use super::{Allowances, CommandSandbox, Site, Unavailable, User};
use crate::store::Store;

pub struct Sandboxes;

impl Sandboxes {
    pub fn new(store: Store, allowances: Allowances) -> Self {
        Self
    }

    /// The daemon's own port, which no sandbox may ever reach.
    pub fn close_port(&self, port: u16) {}

    /// Whether this machine can make a sandbox that holds. A yes is remembered.
    pub async fn availability(&self) -> Result<(), Unavailable> {
        Ok(())
    }

    /// The thread's sandbox, which lasts while anyone holds it. It costs nothing until it is used.
    /// From now on its questions go to `user`.
    pub fn of_thread(&self, site: Site, user: Arc<dyn User>) -> Arc<CommandSandbox> {
        todo!()
    }

    /// The folders beyond its own directories that a thread's sandbox can read, and so its tools too.
    pub fn readable(&self, site: &Site, disk: crate::disk::Disk) -> Vec<std::path::PathBuf> {
        Vec::new()
    }

    /// Deletes a thread's home, caches and temporary files.
    pub async fn remove(&self, thread: &str) {}
}
