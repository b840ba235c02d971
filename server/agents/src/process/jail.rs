//! Putting a program in the kernel's jail.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use omp_acp_base::disk::Disk;
use omp_acp_base::secrets::Vault;
use omp_acp_base::store::create_private;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::jail::Grants;
use omp_acp_policy::refusal::Refusal;
use serde::Deserialize;

use super::{Program, RuntimeContext, RuntimeError, home_access};
use crate::contract::Executable;
use crate::startup::Place;

/// A script that stops Bun or Node as it starts, and prints a [`Probe`].
pub const PROBE: (&str, &str) = ("process/probe.cjs", include_str!("probe.cjs"));

/// What a launcher was about to start, as our probe script reports it.
#[derive(Deserialize)]
struct Probe {
    #[serde(flatten)]
    program: Executable,
    arguments: Vec<String>,
    variables: BTreeMap<String, String>,
}

impl Program {
    /// Its variables: after [`Self::resolve_launcher`], those that the launcher gave it.
    pub fn environment(&self) -> Environment {
        Environment::default().with(self.variables.clone())
    }

    /// Adds to an agent's own grants what every jail has.
    pub fn put_in_jail(&mut self, mut grants: Grants, context: &RuntimeContext, disk: Disk) -> io::Result<()> {
        let store = &context.host.store;
        for directory in &grants.writable_directories {
            create_private(directory, disk)?;
        }
        grants.executables.push(self.executable.clone());
        grants.hidden = home_access::hidden_in(&context.startup.confinement.home, disk);
        grants.needed = self.needed_paths(&grants, context, disk);
        let lists = [
            &mut grants.writable_directories,
            &mut grants.writable_files,
            &mut grants.lock_directories,
            &mut grants.executables,
        ];
        for path in lists.into_iter().flatten() {
            *path = disk.resolve(path);
        }
        // OMP spools its output there when we read more slowly than it writes.
        grants.scratch = self.scratch(store);
        self.variables.insert("TMPDIR".into(), grants.scratch.clone().into());
        grants.closed.push(store.secret_path());
        self.grants = Some(grants);
        Ok(())
    }

    /// What it must be able to read, hidden or not.
    fn needed_paths(&self, grants: &Grants, context: &RuntimeContext, disk: Disk) -> Vec<PathBuf> {
        let mut programs = grants.executables.clone();
        if let Some(script) = self.arguments.first()
            && Path::new(script).is_absolute()
        {
            programs.push(script.into());
        }
        let place = &context.spec().place;
        let mut needed = grants.needed.clone();
        needed.extend(home_access::needed(
            &context.startup,
            &self.environment(),
            &programs,
            disk,
        ));
        needed.extend(["guard", "empty"].map(|name| context.host.store.path().join(name)));
        needed.extend(place.directories().cloned());
        outermost(needed, &grants.hidden, place)
    }

    /// For an agent that has no gate, so that the jail is all there is.
    pub fn put_in_jail_without_gate(
        &mut self,
        mut grants: Grants,
        context: &RuntimeContext,
        disk: Disk,
    ) -> Result<(), RuntimeError> {
        let host = &context.host;
        if host.jail.is_none() {
            return Err(Refusal::NoJail.into());
        }
        for name in shebang(&self.executable, disk) {
            if let Some(interpreter) = host.launcher.find(name.as_ref(), &context.spec().environment, disk) {
                grants.executables.push(interpreter);
            }
        }
        Ok(self.put_in_jail(grants, context, disk)?)
    }

    /// An agent's command is often a script or a version manager's shim, and a jail that let a shell
    /// run would be none. So it runs once outside, with a probe that stops it where Bun or Node starts,
    /// and we start that directly.
    pub async fn resolve_launcher(
        &mut self,
        variable: &str,
        probe: &str,
        vault: &Vault,
    ) -> Result<Executable, RuntimeError> {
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
        let report: Option<Probe> = printed
            .lines()
            .find_map(|line| serde_json::from_str(line.strip_prefix("omp-acp-probe ")?).ok());
        let Some(probe) = report else {
            let words = vault.scrub(&String::from_utf8_lossy(&output.stderr));
            tracing::warn!(?words, "a launcher did not start the agent");
            let how = super::describe(Ok(output.status), &words);
            if output.status.code().is_some() {
                let launcher = self.executable.clone();
                return Err(RuntimeError::Launcher { launcher, how });
            }
            let launcher = self.executable.display();
            return Err(RuntimeError::Start(format!("{launcher} did not start it ({how})")));
        };
        self.executable.clone_from(&probe.program.executable);
        // The first word is the executable, and a script may follow it.
        self.arguments = probe.program.words().into_iter().skip(1).collect();
        self.arguments.extend(probe.arguments.iter().map(OsString::from));
        let users_value = self.variables.remove(OsStr::new(variable));
        self.variables = probe
            .variables
            .iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        match users_value {
            Some(value) => self.variables.insert(variable.into(), value),
            None => self.variables.remove(OsStr::new(variable)),
        };
        Ok(probe.program)
    }
}

/// Keeps the thread's directories and the paths inside hidden folders, and drops any that lies within another.
/// A path above a hidden folder would open all of it, which only a directory of the thread may do.
fn outermost(mut paths: Vec<PathBuf>, hidden: &[PathBuf], place: &Place) -> Vec<PathBuf> {
    let is_threads = |path: &PathBuf| place.directories().any(|directory| directory == path);
    paths.retain(|path| is_threads(path) || hidden.iter().any(|hidden| path.starts_with(hidden)));
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    paths
}

/// The programs on a script's first line, such as `/usr/bin/env` and `node`.
#[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
fn shebang(script: &Path, _: Disk) -> Vec<String> {
    let mut start = Vec::new();
    if let Ok(file) = std::fs::File::open(script) {
        let _ = file.take(256).read_to_end(&mut start);
    }
    let start = String::from_utf8_lossy(&start);
    let Some(rest) = start.strip_prefix("#!") else {
        return Vec::new();
    };
    let line = rest.lines().next().unwrap_or_default();
    line.split_whitespace()
        .filter(|word| !word.starts_with('-'))
        .take(2)
        .map(str::to_owned)
        .collect()
}
