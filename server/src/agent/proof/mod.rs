//! No executable gets a user's prompt until it has been seen to keep the promises of that mode.

mod model;
mod plan;
mod play;
mod promise;
mod stage;
mod trial;
mod verdict;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use omp_acp_policy::environment::Environment;
use omp_acp_policy::limits;
use omp_acp_policy::trust::Loads;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Feature, Host, RuntimeError, Spec};
use crate::store::{self, Disk, about, blocking};
use crate::util::Locked;

pub use self::model::TrialModel;
pub use self::plan::{Plan, READ_TAG, RULE_TEXT, SUBAGENTS_NOTES, SUBTASK};
pub use self::promise::Promise;
pub use self::stage::Stage;

const VERSION: u32 = 1;

/// What really runs, behind any launcher.
#[derive(Clone, Deserialize)]
pub struct Executable {
    pub executable: PathBuf,
    /// `None` for a standalone binary.
    pub script: Option<PathBuf>,
}

/// How one agent is tried.
pub struct Subject {
    pub name: &'static str,
    pub tested: &'static str,
    /// The command that installs a tested release.
    pub install: &'static str,

    pub make: fn(Arc<Host>) -> Arc<dyn super::Agent>,
    pub plan: fn(&Stage, Loads) -> io::Result<Plan>,
}

/// What a trial found.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Proof {
    version: u32,
    pub release: String,
    broken: Option<Promise>,
    /// Long answers take quadratic time. That breaks no promise.
    pub is_slow: bool,
    #[serde(default)]
    pub lost: BTreeSet<Feature>,
}

#[derive(Default)]
pub struct Proofs {
    /// Two runtimes that start at once share one trial.
    one_at_a_time: tokio::sync::Mutex<()>,
    latest: Mutex<Option<Proof>>,
}

impl Proofs {
    /// Of the release that was started last, with what it was found to lose in any mode.
    pub fn latest(&self) -> Option<Proof> {
        self.latest.locked().clone()
    }

    fn note(&self, mut proof: Proof) {
        let mut latest = self.latest.locked();
        if let Some(earlier) = latest.take().filter(|earlier| earlier.release == proof.release) {
            proof.lost.extend(earlier.lost);
        }
        *latest = Some(proof);
    }
}

impl Subject {
    /// `None` inside a trial, which is the one place where an executable runs unproved.
    pub async fn require(
        &'static self,
        program: &Executable,
        spec: &Spec,
        host: &Arc<Host>,
    ) -> Result<Option<Proof>, RuntimeError> {
        if host.trial.is_some() {
            return Ok(None);
        }
        let _turn = host.proofs.one_at_a_time.lock().await;
        let (store, wanted, loads) = (host.store.clone(), program.clone(), spec.loads);
        let (path, stored) = blocking(move |disk| {
            let path = store.folder("proofs", disk)?.join(self.file_name(&wanted, loads, disk)?);
            let stored = disk.read(&path).ok().and_then(|json| serde_json::from_slice::<Proof>(&json).ok());
            io::Result::Ok((path, stored.filter(|proof| proof.version == VERSION)))
        })
        .await?;
        let proof = match stored {
            Some(proof) => proof,
            None => {
                let proof = trial::run(self, program, spec, host).await?;
                let json = serde_json::to_vec(&proof).map_err(io::Error::from)?;
                // That failure has no trace to tell it from a passing one, such as a lack of descriptors.
                let is_certain = proof.broken != Some(Promise::RunsInSandbox);
                if is_certain && let Err(error) = blocking(move |disk| store::remember(&path, &json, disk)).await {
                    tracing::warn!(%error, "cannot store a trial's result, so it will be tried again");
                }
                proof
            }
        };
        host.proofs.note(proof.clone());
        match proof.broken {
            Some(promise) => Err(self.refusal(&proof.release, promise)),
            None => Ok(Some(proof)),
        }
    }

    pub fn refusal(&self, release: &str, promise: Promise) -> RuntimeError {
        let Self { name, tested, install, .. } = self;
        RuntimeError::Unproved(format!(
            "{name} {release} is not used, because {promise}; omp-acp is tested with {tested}, and `{install}` installs one, which is used unless OMP_ACP_RUNTIME_COMMAND names another"
        ))
    }

    /// A proof holds for these very files, this build of ours and this mode.
    fn file_name(&self, program: &Executable, loads: Loads, disk: Disk) -> io::Result<String> {
        let mut digest = Sha256::new().chain_update(format!("{} {loads:?}", self.name));
        for path in program.script.iter().chain([&program.executable, &crate::platform::own_executable()?]) {
            digest
                .update(format!("{:?}", disk.stamp(path).ok_or_else(|| about(path)(io::ErrorKind::NotFound.into()))?));
        }
        Ok(format!("{}.json", hex::encode(&digest.finalize()[..16])))
    }
}

/// For a sentence.
pub async fn release_of(words: &[OsString], environment: &Environment, cwd: &Path) -> String {
    ask_release(words, environment, cwd).await.unwrap_or_else(|| "of an unknown release".to_owned())
}

/// What a command says to `--version`, if that succeeds.
pub async fn ask_release(words: &[OsString], environment: &Environment, cwd: &Path) -> Option<String> {
    let mut command = tokio::process::Command::new(words.first()?);
    command.args(&words[1..]).arg("--version").env_clear().envs(environment.iter()).current_dir(cwd);
    let run = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(limits::GUARD_REPORT, run).await.ok()?.ok()?;
    let printed = [output.stdout, output.stderr].concat();
    let printed = String::from_utf8_lossy(&printed);
    let is_version = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) && word.matches('.').count() >= 2;
    let mut words = printed.split(|c: char| !c.is_ascii_alphanumeric() && !".-+".contains(c));
    words.find(is_version).filter(|_| output.status.success()).map(str::to_owned)
}

impl Executable {
    pub fn words(&self) -> Vec<OsString> {
        [&self.executable].into_iter().chain(&self.script).map(OsString::from).collect()
    }
}
