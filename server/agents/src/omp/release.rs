//! An OMP before 19.9 cannot load the guard. It would hang or die before its trial, so its release is asked for first.

use omp_acp_base::disk::{Disk, blocking};

use super::TRIAL;
use super::note::Note;
use crate::contract::{RuntimeContext, RuntimeError};
use crate::process::cli::Cli;

/// The major and the minor number of the first release that is served.
const OLDEST: (u64, u64) = (19, 9);

/// A release that does not say which it is passes here, and has its trial.
pub fn admit(release: &str) -> Result<(), RuntimeError> {
    let is_too_old = semver::Version::parse(release).is_ok_and(|found| (found.major, found.minor) < OLDEST);
    if !is_too_old {
        return Ok(());
    }
    let (major, minor) = OLDEST;
    Err(RuntimeError::Unproved(format!(
        "OMP {release} is too old: omp-acp needs {major}.{minor} or later. Run `omp update`, or `{}` (again, if that installed this one)",
        TRIAL.install
    )))
}

/// Each executable is asked once.
pub async fn check(context: &RuntimeContext) -> Result<(), RuntimeError> {
    let host = &context.host;
    // With the operator's own arguments, the command may be an interpreter, whose release says nothing.
    if host.is_for_trial || host.launcher.arguments.is_some() {
        return Ok(());
    }
    let executable = context.startup.executable.clone();
    let store = host.store.clone();
    let find_note = move |disk: Disk| {
        let checked = format!("release of {:?}", disk.stamp(&executable));
        Note::find(&store, "proofs", &checked, disk)
    };
    let note = blocking(find_note).await;
    if !note.exists {
        admit(&Cli::of(&context.startup).release().await)?;
        note.write().await;
    }
    Ok(())
}
