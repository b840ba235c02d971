//! Putting a program in the kernel's sandbox.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::sandbox::Grants;
use serde::Deserialize;

use super::{Program, RuntimeContext, RuntimeError, home_access};
use crate::contract::Executable;
use crate::disk::Disk;
use crate::secrets::Vault;
use crate::startup::Place;
use crate::store::create_private;

#[derive(Deserialize)]
pub struct Probe {
    #[serde(flatten)]
    pub program: Executable,
    arguments: Vec<String>,
    variables: BTreeMap<String, String>,
    /// The folder in which OMP notes that it is running.
    #[serde(default)]
    pub presence: String,
}

impl Program {
    /// Its variables: after [`Self::resolve_launcher`], those that the launcher gave it.
    pub fn environment(&self) -> Environment {
        Environment::default().with(self.variables.clone())
    }

    /// Adds to an agent's own grants what every sandbox has.
    pub fn confine(&mut self, mut grants: Grants, context: &RuntimeContext, disk: Disk) -> io::Result<()> {
        let (host, spec) = (&context.host, context.spec());
        grants
            .writable_directories
            .iter()
            .try_for_each(|directory| create_private(directory, disk))?;
        grants.executables.push(self.executable.clone());
        let script = self
            .arguments
            .first()
            .map(PathBuf::from)
            .filter(|script| script.is_absolute());
        let programs: Vec<PathBuf> = grants.executables.iter().cloned().chain(script).collect();
        let hidden = home_access::hidden_in(&context.startup.confinement.home, disk);
        let ours = ["guard", "empty"].map(|name| host.store.path().join(name));
        grants.needed.extend(home_access::needed(
            &context.startup,
            &self.environment(),
            &programs,
            disk,
        ));
        grants.needed.extend(ours);
        grants.needed.extend(spec.place.directories().cloned());
        grants.needed = outermost(std::mem::take(&mut grants.needed), &hidden, &spec.place);
        let lists = [
            &mut grants.writable_directories,
            &mut grants.writable_files,
            &mut grants.lock_directories,
            &mut grants.executables,
        ];
        lists.into_iter().flatten().for_each(|path| *path = disk.resolve(path));
        // OMP spools its output there when we read more slowly than it writes.
        let scratch = host.store.folder("tmp", disk)?.join(uuid::Uuid::now_v7().to_string());
        self.variables.insert("TMPDIR".into(), scratch.clone().into());
        grants.closed.push(host.store.secret_path());
        self.grants = Some(Grants {
            scratch,
            hidden,
            ..grants
        });
        Ok(())
    }

    /// For an agent that has no gate, so that the sandbox is all there is.
    pub fn confine_ungated(
        &mut self,
        mut grants: Grants,
        context: &RuntimeContext,
        disk: Disk,
    ) -> Result<(), RuntimeError> {
        let (host, spec) = (&context.host, context.spec());
        host.sandbox.ok_or(Refusal::NoSandbox)?;
        let interpreters = shebang(&self.executable, disk);
        grants.executables.extend(
            interpreters
                .iter()
                .filter_map(|name| host.launcher.find(name.as_ref(), &spec.environment, disk)),
        );
        Ok(self.confine(grants, context, disk)?)
    }

    /// An agent's command is often a script or a version manager's shim, and a sandbox that let a shell
    /// run would be none. So it runs once outside, with a probe that stops it where Bun or Node starts,
    /// and we start that directly.
    pub async fn resolve_launcher(
        &mut self,
        variable: &str,
        probe: &str,
        vault: &Vault,
    ) -> Result<Probe, RuntimeError> {
        let mut launcher = tokio::process::Command::new(&self.executable);
        launcher
            .args(&self.arguments)
            .env_clear()
            .envs(&self.variables)
            .current_dir(&self.cwd);
        let output = launcher
            .env(variable, probe)
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output()
            .await?;
        let printed = String::from_utf8_lossy(&output.stdout);
        let report = printed
            .lines()
            .find_map(|line| serde_json::from_str(line.strip_prefix("omp-acp-probe ")?).ok());
        let Some::<Probe>(probe) = report else {
            let words = vault.scrub(&String::from_utf8_lossy(&output.stderr));
            tracing::warn!(?words, "a launcher did not start the agent");
            let (launcher, how) = (self.executable.display(), super::describe(Ok(output.status), &words));
            return Err(RuntimeError::Start(format!("{launcher} did not start it ({how})")));
        };
        self.executable = probe.program.executable.clone();
        self.arguments = probe
            .program
            .words()
            .into_iter()
            .skip(1)
            .chain(probe.arguments.iter().map(OsString::from))
            .collect();
        self.variables = probe
            .variables
            .iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        Ok(probe)
    }
}

/// Those that open something hidden, without any that another covers. Only the thread's own may open more than that.
fn outermost(mut paths: Vec<PathBuf>, hidden: &[PathBuf], place: &Place) -> Vec<PathBuf> {
    let is_threads = |path: &PathBuf| place.directories().any(|directory| directory == path);
    paths.retain(|path| is_threads(path) || hidden.iter().any(|hidden| path.starts_with(hidden)));
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    paths
}

/// The programs on a script's first line, such as `/usr/bin/env` and `node`.
#[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
pub fn shebang(script: &Path, _: Disk) -> Vec<String> {
    let mut start = Vec::new();
    let _ = std::fs::File::open(script).and_then(|file| file.take(256).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    let line = start
        .strip_prefix("#!")
        .and_then(|rest| rest.lines().next())
        .unwrap_or_default();
    line.split_whitespace()
        .filter(|word| !word.starts_with('-'))
        .take(2)
        .map(str::to_owned)
        .collect()
}
