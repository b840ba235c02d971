//! The `git` tool of a read-only thread. It runs as a process of its own, so that no repository can hang or exhaust the daemon.

mod reader;
mod report;
mod repository;
mod revision;
mod settings;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{ExitCode, Output, Stdio};

use omp_acp_base::disk::Disk;
use omp_acp_base::git_program::{Git, SETTINGS_VARIABLES};
use omp_acp_base::repository::top_of;
use omp_acp_policy::confinement::Confinement;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::limits;
use rustix::process::{Resource, Rlimit, Signal, getpid, kill_process_group, setpgid, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use self::reader::GitReader;
use self::repository::AdmittedRepository;
use crate::contract::Host;
use crate::startup::Startup;

/// Its text is for the model to read.
type Failure = Box<dyn std::error::Error + Send + Sync>;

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
struct GitRequest {
    query: Query,
    confinement: Confinement,
    has_jail: bool,
    /// They say where git and the user's settings are.
    variables: Vec<(OsString, OsString)>,
    empty_folder: PathBuf,
}

/// What every step of an answer goes by.
struct GitContext {
    confinement: Confinement,
    environment: Environment,
    has_jail: bool,
    git: Git,
    disk: Disk,
}

/// An `Err` is for the model to read.
pub async fn ask(query: Query, startup: &Startup, host: &Host) -> Result<String, String> {
    let mut variables = Vec::new();
    for name in SETTINGS_VARIABLES.iter().chain(&["PATH"]) {
        if let Some(value) = startup.spec.environment.get(name) {
            variables.push((name.into(), value.to_owned()));
        }
    }
    let request = GitRequest {
        variables,
        empty_folder: startup.empty.clone(),
        query,
        confinement: startup.confinement.clone(),
        has_jail: host.jail.is_some(),
    };
    let output = match tokio::time::timeout(limits::GIT_TIME, run_process(&request)).await {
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

async fn run_process(request: &GitRequest) -> io::Result<Output> {
    let mut child = tokio::process::Command::new(omp_acp_base::platform::own_executable()?)
        .arg("git-tool")
        .env_clear()
        .current_dir(&request.empty_folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut input = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    input.write_all(&serde_json::to_vec(request)?).await?;
    input.write_all(b"\n").await?;
    // `input` stays open until the answer is there, or is no longer wanted.
    child.wait_with_output().await
}

/// The other end of [`ask`].
#[expect(clippy::disallowed_methods, reason = "a process of its own, which serves no editor")]
pub fn run() -> Result<ExitCode, Failure> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let request: GitRequest = serde_json::from_str(&line)?;
    let disk = Disk::here();
    limit_memory();
    end_with_input()?;

    let confinement = request.confinement;
    let path = repository::locate(&confinement, request.query.path.as_deref(), disk)?;
    let top = top_of(&path, &confinement.home, disk)
        .ok_or("This is no git repository.")?
        .to_owned();
    let environment = Environment::default().with(request.variables);
    let untrusted: Vec<PathBuf> = confinement.directories().chain([&top]).cloned().collect();
    let git = Git::find(&environment, &untrusted, &request.empty_folder, disk)
        .ok_or("git is not installed: the PATH has none outside the project.")?;
    let context = GitContext {
        confinement,
        environment,
        has_jail: request.has_jail,
        git: git.unwrapped(disk)?,
        disk,
    };
    let reader = GitReader::new(&context, AdmittedRepository::open(&top, &context)?)?;
    let text = report::make(reader, &request.query, &path)?;
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn limit_memory() {
    let memory = Rlimit {
        current: Some(limits::GIT_MEMORY_BYTES),
        maximum: Some(limits::GIT_MEMORY_BYTES),
    };
    let _ = setrlimit(Resource::Data, memory);
}

/// Ends this process, and every git that it started, once the daemon has stopped waiting or is gone.
fn end_with_input() -> io::Result<()> {
    setpgid(None, None)?;
    std::thread::Builder::new().spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _ = kill_process_group(getpid(), Signal::KILL);
    })?;
    Ok(())
}
