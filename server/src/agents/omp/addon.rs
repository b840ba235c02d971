//! The standalone binary unpacks its native addon when it starts and does not find it whole.
//!
//! A sandboxed runtime may not write that folder, and one that starts while another unpacks can crash on
//! half a file. So it is unpacked ahead of them, by one process at a time.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::layout::Layout;
use crate::contract::RuntimeContext;
use crate::disk::{Disk, blocking};
use crate::startup::Startup;
use crate::store::{self};
use crate::trial;

const NOTE: &[u8] = br#"{"version":1}"#;

/// Where this fails, the start that follows says why.
pub async fn unpack(executable: &Path, context: &RuntimeContext) {
    let (host, Startup { spec, empty, .. }) = (context.host.clone(), &*context.startup);
    // A trial has run it in its home already.
    if host.trial.is_some() {
        return;
    }
    let (store, environment, binary) = (host.store.clone(), spec.environment.clone(), executable.to_owned());
    let note = Arc::new(move |disk: Disk| {
        let natives = Layout::new(&environment, &host.launcher, disk).natives;
        host.store
            .path()
            .join("unpacked")
            .join(note_name(&binary, &natives, disk))
    });
    let expected = note.clone();
    let turn = blocking(move |disk| {
        let is_wanted = || !disk.exists(&expected(disk));
        is_wanted().then(|| store.lock("addon", disk)).filter(|_| is_wanted())
    });
    let Some(_turn) = turn.await else { return };
    if trial::ask_release(&[executable.into()], &spec.environment, empty)
        .await
        .is_some()
        && let Err(error) = blocking(move |disk| store::remember(&note(disk), NOTE, disk)).await
    {
        tracing::warn!(%error, "cannot note that OMP's addon is unpacked, so each start will check it");
    }
}

/// A note says that this very binary has run with these very files.
fn note_name(executable: &Path, natives: &Path, disk: Disk) -> String {
    let mut files: Vec<PathBuf> = disk
        .children(natives)
        .flat_map(|release| disk.children(&release))
        .collect();
    files.sort();
    let stamps: Vec<_> = files.iter().map(|file| disk.stamp(file)).collect();
    let state = format!("{:?} {natives:?} {stamps:?}", disk.stamp(executable));
    format!("{}.json", store::short_name(&state))
}
