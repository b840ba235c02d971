//! No executable gets a user's prompt until it has been seen to keep the promises of that mode.

mod checks;
mod home;
mod model;
mod run;
mod scenario;
mod server;
mod turns;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_base::disk::{Disk, about, blocking};
use omp_acp_base::store;
use omp_acp_policy::profile::Profile;
use sha2::{Digest, Sha256};

pub use self::home::TrialHome;
use self::model::ScriptedModel;
pub use self::scenario::{HEADER, RULE_TEXT, SUBAGENTS_CANARY, SUBTASK, Scenario, ScriptedCall};
use crate::contract::{Agent, Executable, Host, Promise, RuntimeError, TrialResult};
use crate::startup::Spec;

const VERSION: u32 = 1;

/// How one agent is tried.
pub struct Trial {
    pub name: &'static str,
    pub tested: &'static str,
    /// The command that installs a tested release.
    pub install: &'static str,
    /// Refuses a release that is too old to be tried.
    pub admit_release: fn(&str) -> Result<(), RuntimeError>,
    pub make: fn(Arc<Host>) -> Arc<dyn Agent>,
    pub scenario: fn(&TrialHome, Profile) -> io::Result<Scenario>,
}

impl Trial {
    /// `None` inside a trial, which is the one place where an executable runs without having been tried.
    pub async fn require(
        &'static self,
        program: &Executable,
        spec: &Spec,
        host: &Arc<Host>,
    ) -> Result<Option<TrialResult>, RuntimeError> {
        if host.is_for_trial {
            return Ok(None);
        }
        let path = self.result_path(program, spec.profile, host).await?;
        let result = match read_result(path.clone()).await {
            Some(stored) => stored,
            None => self.try_once(program, spec, host, path).await?,
        };
        host.trials.note(result.clone());
        match result.broken {
            Some(promise) => Err(self.refusal(&result.release, promise)),
            None => Ok(Some(result)),
        }
    }

    /// Another runtime may have had the same trial run while this one waited.
    async fn try_once(
        &'static self,
        program: &Executable,
        spec: &Spec,
        host: &Host,
        path: PathBuf,
    ) -> Result<TrialResult, RuntimeError> {
        let _only_trial = host.trials.one_at_a_time.lock().await;
        if let Some(stored) = read_result(path.clone()).await {
            return Ok(stored);
        }
        let result = run::run(self, program, spec, host).await?;
        store_result(path, &result).await?;
        Ok(result)
    }

    pub fn refusal(&self, release: &str, promise: Promise) -> RuntimeError {
        let Self {
            name, tested, install, ..
        } = self;
        RuntimeError::Unproved(format!(
            "{name} {release} is not used, because {promise}; omp-acp is tested with {tested}, and `{install}` installs one, which is used unless OMP_ACP_RUNTIME_COMMAND names another"
        ))
    }

    async fn result_path(&'static self, program: &Executable, profile: Profile, host: &Host) -> io::Result<PathBuf> {
        let store = host.store.clone();
        let program = program.clone();
        let setting = format!("{} {profile:?} {}", self.name, host.launcher.forgoes_patches);
        blocking(move |disk| {
            let folder = store.folder("proofs", disk)?;
            Ok(folder.join(Self::file_name(&program, &setting, disk)?))
        })
        .await
    }

    /// What a trial found holds for these very files, this build of ours, and this `setting`: the mode and the patches.
    fn file_name(program: &Executable, setting: &str, disk: Disk) -> io::Result<String> {
        let ours = omp_acp_base::platform::own_executable()?;
        let mut digest = Sha256::new().chain_update(setting);
        for path in program.script.iter().chain([&program.executable, &ours]) {
            let Some(stamp) = disk.stamp(path) else {
                return Err(about(path)(io::ErrorKind::NotFound.into()));
            };
            digest.update(format!("{stamp:?}"));
        }
        Ok(format!("{}.json", hex::encode(&digest.finalize()[..16])))
    }
}

/// `None` if there are none, or none that this build can use.
async fn read_result(path: PathBuf) -> Option<TrialResult> {
    let json = blocking(move |disk| disk.read(&path)).await.ok()?;
    let result: TrialResult = serde_json::from_slice(&json).ok()?;
    if result.version != VERSION {
        return None;
    }
    Some(result)
}

async fn store_result(path: PathBuf, result: &TrialResult) -> io::Result<()> {
    // A failure in the jail may be a passing one, such as a lack of descriptors, and we cannot tell.
    if result.broken == Some(Promise::RunsInJail) {
        return Ok(());
    }
    let json = serde_json::to_vec(result)?;
    if let Err(error) = blocking(move |disk| store::remember(&path, &json, disk)).await {
        tracing::warn!(%error, "cannot store a trial's result, so it will be tried again");
    }
    Ok(())
}
