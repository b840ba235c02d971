//! An OMP before 19.9 cannot load the guard. It would hang or die before its trial, so its release is asked for first.

use omp_acp_base::disk::blocking;
use omp_acp_base::store;

use super::SUBJECT;
use crate::contract::{RuntimeContext, RuntimeError};
use crate::trial;

const NOTE: &[u8] = br#"{"version":1}"#;

/// Each executable is asked once.
pub async fn admit(context: &RuntimeContext) -> Result<(), RuntimeError> {
    let host = &context.host;
    // With the operator's own arguments, the command may be an interpreter, whose release says nothing.
    if host.trial.is_some() || host.launcher.arguments.is_some() {
        return Ok(());
    }
    let startup = &context.startup;
    let executable = startup.executable.clone();
    let store = host.store.clone();
    let (note, is_known) = blocking(move |disk| {
        let name = store::short_name(format!("release of {:?}", disk.stamp(&executable)));
        let note = store.path().join("proofs").join(name).with_extension("json");
        let is_known = disk.exists(&note);
        (note, is_known)
    })
    .await;
    if is_known {
        return Ok(());
    }

    let command = [startup.executable.clone().into()];
    let release = trial::release_of(&command, &startup.spec.environment, &startup.empty).await;
    SUBJECT.admit_release(&release)?;
    if let Err(error) = blocking(move |disk| store::remember(&note, NOTE, disk)).await {
        tracing::warn!(%error, "cannot note OMP's release, so each start will ask for it");
    }
    Ok(())
}
