//! No executable gets a user's prompt until it has been seen to keep the promises of that mode.

mod model;
mod plan;
mod play;
mod run;
mod stage;
mod verdict;

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use omp_acp_policy::environment::Environment;
use omp_acp_policy::limits;
use omp_acp_policy::profile::Loads;
use sha2::{Digest, Sha256};

use crate::contract::{Agent, Executable, Findings, Host, Promise, RuntimeError};
use crate::disk::{Disk, about, blocking};
use crate::startup::Spec;
use crate::store::{self};

use self::model::ScriptedModel;
pub use self::plan::{Plan, READ_TAG, RULE_TEXT, SUBAGENTS_NOTES, SUBTASK};
pub use self::stage::Stage;

const VERSION: u32 = 1;

/// How one agent is tried.
pub struct Subject {
    pub name: &'static str,
    pub tested: &'static str,
    /// The command that installs a tested release.
    pub install: &'static str,

    pub make: fn(Arc<Host>) -> Arc<dyn Agent>,
    pub plan: fn(&Stage, Loads) -> io::Result<Plan>,
}

impl Subject {
    /// `None` inside a trial, which is the one place where an executable runs unproved.
    pub async fn require(
        &'static self,
        program: &Executable,
        spec: &Spec,
        host: &Arc<Host>,
    ) -> Result<Option<Findings>, RuntimeError> {
        if host.trial.is_some() {
            return Ok(None);
        }
        let _turn = host.trials.one_at_a_time.lock().await;
        let (store, wanted, loads) = (host.store.clone(), program.clone(), spec.profile.loads);
        let (path, stored) = blocking(move |disk| {
            let path = store
                .folder("proofs", disk)?
                .join(self.file_name(&wanted, loads, disk)?);
            let stored = disk
                .read(&path)
                .ok()
                .and_then(|json| serde_json::from_slice::<Findings>(&json).ok());
            io::Result::Ok((path, stored.filter(|findings| findings.version == VERSION)))
        })
        .await?;
        let findings = match stored {
            Some(findings) => findings,
            None => {
                let findings = run::run(self, program, spec, host).await?;
                let json = serde_json::to_vec(&findings).map_err(io::Error::from)?;
                // That failure has no trace to tell it from a passing one, such as a lack of descriptors.
                let is_certain = findings.broken != Some(Promise::RunsInSandbox);
                if is_certain && let Err(error) = blocking(move |disk| store::remember(&path, &json, disk)).await {
                    tracing::warn!(%error, "cannot store a trial's result, so it will be tried again");
                }
                findings
            }
        };
        host.trials.note(findings.clone());
        match findings.broken {
            Some(promise) => Err(self.refusal(&findings.release, promise)),
            None => Ok(Some(findings)),
        }
    }

    pub fn refusal(&self, release: &str, promise: Promise) -> RuntimeError {
        let Self {
            name, tested, install, ..
        } = self;
        RuntimeError::Unproved(format!(
            "{name} {release} is not used, because {promise}; omp-acp is tested with {tested}, and `{install}` installs one, which is used unless OMP_ACP_RUNTIME_COMMAND names another"
        ))
    }

    /// What a trial found holds for these very files, this build of ours and this mode.
    fn file_name(&self, program: &Executable, loads: Loads, disk: Disk) -> io::Result<String> {
        let mut digest = Sha256::new().chain_update(format!("{} {loads:?}", self.name));
        for path in program
            .script
            .iter()
            .chain([&program.executable, &crate::platform::own_executable()?])
        {
            digest.update(format!(
                "{:?}",
                disk.stamp(path)
                    .ok_or_else(|| about(path)(io::ErrorKind::NotFound.into()))?
            ));
        }
        Ok(format!("{}.json", hex::encode(&digest.finalize()[..16])))
    }
}

/// For a sentence.
pub async fn release_of(words: &[OsString], environment: &Environment, cwd: &Path) -> String {
    ask_release(words, environment, cwd)
        .await
        .unwrap_or_else(|| "of an unknown release".to_owned())
}

/// What a command says to `--version`, if that succeeds.
pub async fn ask_release(words: &[OsString], environment: &Environment, cwd: &Path) -> Option<String> {
    let mut command = tokio::process::Command::new(words.first()?);
    command
        .args(&words[1..])
        .arg("--version")
        .env_clear()
        .envs(environment.iter())
        .current_dir(cwd);
    let run = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(limits::GUARD_REPORT, run).await.ok()?.ok()?;
    let printed = [output.stdout, output.stderr].concat();
    let printed = String::from_utf8_lossy(&printed);
    let is_version = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) && word.matches('.').count() >= 2;
    let mut words = printed.split(|c: char| !c.is_ascii_alphanumeric() && !".-+".contains(c));
    words
        .find(is_version)
        .filter(|_| output.status.success())
        .map(str::to_owned)
}
