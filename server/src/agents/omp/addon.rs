//! The standalone binary unpacks its native addon when it starts and does not find it whole.
//!
//! A sandboxed runtime may not write that folder, and one that starts while another unpacks can crash on
//! half a file. So it is unpacked ahead of them, by one process at a time.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use omp_acp_policy::environment::Environment;

use super::layout::Layout;
use crate::contract::{Host, RuntimeContext};
use crate::disk::{Disk, blocking};
use crate::{store, trial};

const NOTE: &[u8] = br#"{"version":1}"#;

/// Runs the binary once, unless it is known to have unpacked its addon. If that fails, the start that follows says why.
pub async fn unpack(executable: &Path, context: &RuntimeContext) {
    // A trial has already run the binary in the trial's own home.
    if context.host.trial.is_some() {
        return;
    }
    let environment = &context.spec().environment;
    let addon = Arc::new(Addon {
        host: context.host.clone(),
        environment: environment.clone(),
        executable: executable.to_owned(),
    });
    let locking = blocking({
        let addon = addon.clone();
        move |disk| {
            if addon.is_unpacked(disk) {
                return None;
            }
            let lock = addon.host.store.lock("addon", disk);
            // Another process may have unpacked it while we waited for the lock.
            if addon.is_unpacked(disk) {
                return None;
            }
            Some(lock)
        }
    });
    let Some(_lock) = locking.await else { return };
    let release = trial::ask_release(&[executable.into()], environment, &context.startup.empty).await;
    if release.is_none() {
        return;
    }
    let noted = blocking(move |disk| store::remember(&addon.note(disk), NOTE, disk)).await;
    if let Err(error) = noted {
        tracing::warn!(%error, "cannot note that OMP's addon is unpacked, so each start will check it");
    }
}

struct Addon {
    host: Arc<Host>,
    environment: Arc<Environment>,
    executable: PathBuf,
}

impl Addon {
    fn is_unpacked(&self, disk: Disk) -> bool {
        disk.exists(&self.note(disk))
    }

    /// The file that exists once this very binary has run with the addon's files as they are now.
    #[expect(
        clippy::unnecessary_debug_formatting,
        reason = "the text is hashed into the name of a stored file"
    )]
    fn note(&self, disk: Disk) -> PathBuf {
        let natives = Layout::new(&self.environment, &self.host.launcher, disk).natives;
        let mut files: Vec<PathBuf> = disk
            .children(&natives)
            .flat_map(|release| disk.children(&release))
            .collect();
        files.sort();
        let stamps: Vec<_> = files.iter().map(|file| disk.stamp(file)).collect();
        let state = format!("{:?} {natives:?} {stamps:?}", disk.stamp(&self.executable));
        let name = format!("{}.json", store::short_name(&state));
        self.host.store.path().join("unpacked").join(name)
    }
}
