//! No executable gets a user's prompt until it has been seen to keep the promises of that mode.

mod model;
mod plan;
mod play;
mod run;
mod server;
mod stage;
mod verdict;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use omp_acp_base::disk::{Disk, about, blocking};
use omp_acp_base::store;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::limits;
use omp_acp_policy::profile::Profile;
use sha2::{Digest, Sha256};

use self::model::ScriptedModel;
pub use self::plan::{Call, Plan, RULE_TEXT, SUBAGENTS_CANARY, SUBTASK};
pub use self::stage::Stage;
use crate::contract::{Agent, Executable, Findings, Host, Promise, RuntimeError};
use crate::startup::Spec;

const VERSION: u32 = 1;

/// How one agent is tried.
pub struct Subject {
    pub name: &'static str,
    pub tested: &'static str,
    pub oldest: Option<Oldest>,
    /// The command that installs a tested release.
    pub install: &'static str,

    pub make: fn(Arc<Host>) -> Arc<dyn Agent>,
    pub plan: fn(&Stage, Profile) -> io::Result<Plan>,
}

/// The first release of an agent that is served.
pub struct Oldest {
    pub release: semver::Version,
    /// The agent's own command that brings a later one.
    pub update: &'static str,
}

impl Subject {
    /// A release that does not say which it is passes here, and has its trial.
    pub fn admit_release(&self, release: &str) -> Result<(), RuntimeError> {
        let (Some(oldest), Ok(found)) = (&self.oldest, semver::Version::parse(release)) else {
            return Ok(());
        };
        let Oldest { release: first, update } = oldest;
        if (found.major, found.minor) >= (first.major, first.minor) {
            return Ok(());
        }
        Err(RuntimeError::Unproved(format!(
            "{} {release} is too old: omp-acp needs {}.{} or later. Run `{update}`, or `{}` (again, if that installed this one)",
            self.name, first.major, first.minor, self.install
        )))
    }

    /// `None` inside a trial, which is the one place where an executable runs without having been tried.
    pub async fn require(
        &'static self,
        program: &Executable,
        spec: &Spec,
        host: &Arc<Host>,
    ) -> Result<Option<Findings>, RuntimeError> {
        if host.trial.is_some() {
            return Ok(None);
        }
        let path = self.findings_path(program, spec.profile, host).await?;
        let findings = match read_findings(path.clone()).await {
            Some(stored) => stored,
            None => self.try_once(program, spec, host, path).await?,
        };
        host.trials.note(findings.clone());
        match findings.broken {
            Some(promise) => Err(self.refusal(&findings.release, promise)),
            None => Ok(Some(findings)),
        }
    }

    /// Another runtime may have had the same trial run while this one waited.
    async fn try_once(
        &'static self,
        program: &Executable,
        spec: &Spec,
        host: &Host,
        path: PathBuf,
    ) -> Result<Findings, RuntimeError> {
        let _only_trial = host.trials.one_at_a_time.lock().await;
        if let Some(stored) = read_findings(path.clone()).await {
            return Ok(stored);
        }
        let findings = run::run(self, program, spec, host).await?;
        store_findings(path, &findings).await?;
        Ok(findings)
    }

    pub fn refusal(&self, release: &str, promise: Promise) -> RuntimeError {
        let Self {
            name, tested, install, ..
        } = self;
        RuntimeError::Unproved(format!(
            "{name} {release} is not used, because {promise}; omp-acp is tested with {tested}, and `{install}` installs one, which is used unless OMP_ACP_RUNTIME_COMMAND names another"
        ))
    }

    async fn findings_path(&'static self, program: &Executable, profile: Profile, host: &Host) -> io::Result<PathBuf> {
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
async fn read_findings(path: PathBuf) -> Option<Findings> {
    let json = blocking(move |disk| disk.read(&path)).await.ok()?;
    let findings: Findings = serde_json::from_slice(&json).ok()?;
    if findings.version != VERSION {
        return None;
    }
    Some(findings)
}

async fn store_findings(path: PathBuf, findings: &Findings) -> io::Result<()> {
    // A failure in the jail may be a passing one, such as a lack of descriptors, and we cannot tell.
    if findings.broken == Some(Promise::RunsInJail) {
        return Ok(());
    }
    let json = serde_json::to_vec(findings)?;
    if let Err(error) = blocking(move |disk| store::remember(&path, &json, disk)).await {
        tracing::warn!(%error, "cannot store a trial's result, so it will be tried again");
    }
    Ok(())
}

/// The release, or words that can take its place after the agent's name in a message.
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
    if !output.status.success() {
        return None;
    }
    let printed = [output.stdout, output.stderr].concat();
    let printed = String::from_utf8_lossy(&printed);
    let is_version = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) && word.matches('.').count() >= 2;
    let mut words = printed.split(|c: char| !c.is_ascii_alphanumeric() && !".-+".contains(c));
    words.find(is_version).map(str::to_owned)
}
