//! Putting a program in the kernel's sandbox.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use omp_acp_policy::confinement::Files;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::sandbox::Grants;
use serde::Deserialize;
use serde_json::Value;

use super::process::Program;
use super::{Disk, Host, RuntimeError, Spec};
use crate::store::create_private;

#[derive(Deserialize)]
struct Probe {
    executable: PathBuf,
    arguments: Vec<String>,
    variables: BTreeMap<String, String>,
}

impl Program {
    /// Adds to an agent's own grants what every sandbox has.
    pub fn confine(&mut self, mut grants: Grants, host: &Host) -> io::Result<()> {
        grants.writable_directories.iter().try_for_each(|directory| create_private(directory))?;
        grants.executables.push(self.executable.clone());
        let lists = [
            &mut grants.writable_directories,
            &mut grants.writable_files,
            &mut grants.lock_directories,
            &mut grants.executables,
        ];
        lists.into_iter().flatten().for_each(|path| *path = Disk.resolve(path));
        // OMP spools its output there when we read more slowly than it writes.
        let scratch = host.store.folder("tmp")?.join(uuid::Uuid::now_v7().to_string());
        self.variables.insert("TMPDIR".into(), scratch.clone().into());
        self.grants = Some(Grants { scratch, unreadable: host.store.secret_path(), ..grants });
        Ok(())
    }

    /// For an agent that has no gate, so that the sandbox is all there is.
    pub fn confine_ungated(&mut self, mut grants: Grants, spec: &Spec, host: &Host) -> Result<(), RuntimeError> {
        host.sandbox.ok_or(Refusal::NoSandbox)?;
        let interpreters = shebang(&self.executable);
        grants
            .executables
            .extend(interpreters.iter().filter_map(|name| host.launcher.find(name.as_ref(), &spec.environment)));
        Ok(self.confine(grants, host)?)
    }

    /// An agent's command is often a script or a version manager's shim, and a sandbox that let a shell
    /// run would be none. So it runs once outside, with a probe that stops it where Bun or Node starts,
    /// and we start that directly. Returns all that the probe reported.
    pub async fn see_through(&mut self, variable: &str, probe: &str) -> Result<Value, RuntimeError> {
        let mut launcher = tokio::process::Command::new(&self.executable);
        launcher.args(&self.arguments).env_clear().envs(&self.variables).current_dir(&self.cwd);
        let output = launcher.env(variable, probe).stdin(Stdio::null()).kill_on_drop(true).output().await?;
        let printed = String::from_utf8_lossy(&output.stdout);
        let report = printed
            .lines()
            .find_map(|line| serde_json::from_str::<Value>(line.strip_prefix("omp-acp-probe ")?).ok())
            .unwrap_or_default();
        let Ok(probe) = Probe::deserialize(&report) else {
            let (launcher, words) = (self.executable.display(), String::from_utf8_lossy(&output.stderr));
            return Err(RuntimeError::Start(format!(
                "{launcher} did not start the agent ({}) {}",
                output.status,
                words.trim()
            )));
        };
        self.executable = probe.executable;
        self.arguments = probe.arguments.into_iter().map(OsString::from).collect();
        self.variables = probe.variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Ok(report)
    }
}

/// The programs on a script's first line, such as `/usr/bin/env` and `node`.
fn shebang(script: &Path) -> Vec<String> {
    let mut start = Vec::new();
    let _ = std::fs::File::open(script).and_then(|file| file.take(256).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    let line = start.strip_prefix("#!").and_then(|rest| rest.lines().next()).unwrap_or_default();
    line.split_whitespace().filter(|word| !word.starts_with('-')).take(2).map(str::to_owned).collect()
}
