//! The time during which changes to files are a turn's own.

use std::sync::Arc;

use omp_acp_base::disk::blocking;
use omp_acp_checkpoint::{Named, Owner, Reach, WatchedCall};

use super::Host;
use crate::startup::Spec;

/// Dropping it ends the time too, so that a call which has died with its runtime still counts.
pub struct Watching {
    host: Arc<Host>,
    call: Option<WatchedCall>,
}

impl Watching {
    /// Of these files only.
    pub async fn files(host: &Arc<Host>, owner: Owner, files: Vec<Named>) -> Self {
        Self::begin(host, owner, Reach::Files(files)).await
    }

    /// Of all that is in a runtime's directories.
    pub async fn project(host: &Arc<Host>, owner: Owner, spec: &Spec) -> Self {
        let reach = Reach::Folders {
            roots: spec.place.directories().cloned().collect(),
            home: spec.environment.home(),
        };
        Self::begin(host, owner, reach).await
    }

    async fn begin(host: &Arc<Host>, owner: Owner, reach: Reach) -> Self {
        let watcher = host.watcher.clone();
        let call = blocking(move |disk| watcher.begin(owner, reach, disk)).await;
        Self {
            host: host.clone(),
            call: Some(call),
        }
    }

    /// Returns once the changes are stored.
    pub async fn end(mut self) {
        if let Some(call) = self.call.take() {
            let watcher = self.host.watcher.clone();
            blocking(move |disk| watcher.end(call, disk)).await;
        }
    }
}

impl Drop for Watching {
    fn drop(&mut self) {
        if let Some(call) = self.call.take() {
            let watcher = self.host.watcher.clone();
            self.host.tasks.spawn(blocking(move |disk| watcher.end(call, disk)));
        }
    }
}
