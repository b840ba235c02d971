//! The `git` tool of a read-only thread. It runs as a process of its own, so that no repository can hang or exhaust the daemon.

pub mod program;
mod report;
mod repository;

use std::io::{self, Write};
use std::path::Path;
use std::process::{ExitCode, Output, Stdio};

use git2::ConfigLevel;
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

/// What the daemon writes to the tool's process.
#[derive(Serialize, Deserialize)]
struct Request {
    query: Query,
    confinement: Confinement,
    has_sandbox: bool,
}

/// An `Err` is for the model to read.
pub async fn ask(query: Query, startup: &Startup, host: &Host) -> Result<String, String> {
    let request = Request {
        query,
        confinement: startup.confinement.clone(),
        has_sandbox: host.sandbox.is_some(),
    };
    let output = match tokio::time::timeout(limits::GIT_TIME, run_process(&request, &startup.empty)).await {
        Ok(Ok(output)) => output,
        Ok(Err(error)) => return Err(error.to_string()),
        Err(_) => return Err("git took too long. Name a path or a shorter range.".to_owned()),
    };
    match output.status.code() {
        Some(0) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Some(1) => Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
        _ => Err("git could not read this repository.".to_owned()),
    }
}

async fn run_process(request: &Request, cwd: &Path) -> io::Result<Output> {
    let mut child = tokio::process::Command::new(crate::platform::own_executable()?)
        .arg("git-tool")
        .env_clear()
        .current_dir(cwd)
        .kill_on_drop(true)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut input = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    input.write_all(&serde_json::to_vec(request)?).await?;
    // The tool reads until its input ends.
    drop(input);
    child.wait_with_output().await
}

/// The other end of [`ask`].
#[expect(clippy::disallowed_methods, reason = "a process of its own, which serves no editor")]
pub fn run() -> Result<ExitCode, Box<dyn std::error::Error + Send + Sync>> {
    let Request {
        query,
        confinement,
        has_sandbox,
    } = serde_json::from_reader(io::stdin())?;
    let disk = Disk::here();
    limit_memory_and_time();
    ignore_git_settings()?;
    // These are read now, because the sandbox closes them.
    let ignore_files = [".config/git/ignore", ".gitignore_global"];
    let ignore_rules = ignore_files.map(|name| disk.text(&confinement.home.join(name)));
    if has_sandbox {
        crate::platform::only_read(confinement.directories())?;
    }
    let (repository, path) = repository::open(&confinement, query.path.as_deref(), disk)?;
    for rules in ignore_rules.iter().flatten() {
        repository.add_ignore_rule(rules)?;
    }
    let text = report::make(&repository, &query, &path).map_err(|error| error.message().to_owned())?;
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn limit_memory_and_time() {
    let memory = Rlimit {
        current: Some(limits::GIT_MEMORY_BYTES),
        maximum: Some(limits::GIT_MEMORY_BYTES),
    };
    let _ = setrlimit(Resource::Data, memory);
    // The daemon ends this process sooner, unless the daemon itself is gone.
    std::thread::spawn(|| {
        std::thread::park_timeout(limits::GIT_TIME * 2);
        std::process::abort()
    });
}

/// Keeps the library from reading the system's and the user's git settings.
fn ignore_git_settings() -> Result<(), git2::Error> {
    for level in [ConfigLevel::System, ConfigLevel::XDG, ConfigLevel::Global] {
        #[expect(unsafe_code, reason = "no other thread uses the library")]
        unsafe {
            git2::opts::set_search_path(level, "")?;
        }
    }
    Ok(())
}
