//! The `git` tool of a read-only thread. It runs as a process of its own, so that no repository can hang or exhaust the daemon.

mod report;
mod repository;

use std::io;
use std::process::{ExitCode, Stdio};

use omp_acp_policy::confinement::{Confinement, Files};
use omp_acp_policy::limits;
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use crate::contract::Host;
use crate::disk::Disk;
use crate::startup::Startup;

#[derive(Serialize, Deserialize)]
pub struct Query {
    op: Operation,
    revision: Option<String>,
    path: Option<String>,
    staged: Option<bool>,
    stat: Option<bool>,
    limit: Option<usize>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Operation {
    Status,
    Log,
    Show,
    Diff,
    Blame,
}

/// An `Err` is for the model to read.
pub async fn ask(query: Query, startup: &Startup, host: &Host) -> Result<String, String> {
    let run = async {
        let mut command = tokio::process::Command::new(crate::platform::own_executable()?);
        command
            .arg("git-tool")
            .env_clear()
            .current_dir(&startup.empty)
            .kill_on_drop(true);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let job = serde_json::to_vec(&(query, &startup.confinement, host.sandbox.is_some()))?;
        child
            .stdin
            .take()
            .ok_or(io::ErrorKind::BrokenPipe)?
            .write_all(&job)
            .await?;
        child.wait_with_output().await
    };
    let output = tokio::time::timeout(limits::GIT_TIME, run)
        .await
        .or(Err("git took too long. Name a path or a shorter range."))?;
    let output = output.map_err(|error| error.to_string())?;
    match output.status.code() {
        Some(0) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Some(1) => Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
        _ => Err("git could not read this repository.".to_owned()),
    }
}

/// The other end of [`ask`].
#[expect(clippy::disallowed_methods, reason = "a process of its own, which serves no editor")]
pub fn run() -> Result<ExitCode, Box<dyn std::error::Error + Send + Sync>> {
    use std::io::Write;
    let (query, confinement, has_sandbox): (Query, Confinement, bool) = serde_json::from_reader(io::stdin())?;
    let _ = setrlimit(
        Resource::Data,
        Rlimit {
            current: Some(limits::GIT_MEMORY_BYTES),
            maximum: Some(limits::GIT_MEMORY_BYTES),
        },
    );
    // For when the daemon is no longer there to end it.
    std::thread::spawn(|| {
        std::thread::park_timeout(limits::GIT_TIME * 2);
        std::process::abort()
    });
    for level in [
        git2::ConfigLevel::System,
        git2::ConfigLevel::XDG,
        git2::ConfigLevel::Global,
    ] {
        #[expect(unsafe_code, reason = "no other thread uses the library")]
        unsafe {
            git2::opts::set_search_path(level, "")?
        };
    }
    let ignored =
        [".config/git/ignore", ".gitignore_global"].map(|name| Disk::here().text(&confinement.home.join(name)));
    if has_sandbox {
        crate::platform::only_read(confinement.directories())?;
    }
    let (repository, path) = repository::open(&confinement, query.path.as_deref(), Disk::here())?;
    ignored
        .iter()
        .flatten()
        .try_for_each(|rules| repository.add_ignore_rule(rules))?;
    let text = report::make(&repository, &query, &path).map_err(|error| error.message().to_owned())?;
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
