//! One OMP process, from its launch until it can open a thread.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use omp_acp_policy::environment::Environment;
use serde_json::json;

use super::driver::{OmpDriver, Process};
use super::grammar::TOOLS;
use super::jail::Jailed;
use super::launch_options::{LaunchOptions, Start};
use super::services::ServiceCli;
use super::{Omp, TRIAL, launch, release, replies, sandboxed};
use crate::contract::{Driver, RuntimeContext, RuntimeError};
use crate::pi_rpc::RpcRuntime;
use crate::process::cli::Cli;
use crate::process::{self, GuardSocket};

/// A process outside any sandbox, which has said that it is ready.
pub struct Outside {
    pub runtime: Arc<RpcRuntime>,
    /// It is removed with the process.
    pub scratch: PathBuf,
    environment: Environment,
    jail: Option<Jailed>,
}

pub async fn outside(
    omp: &Omp,
    options: &LaunchOptions,
    context: &Arc<RuntimeContext>,
) -> Result<Outside, RuntimeError> {
    release::check(context).await?;
    let socket = GuardSocket::new()?;
    let (mut program, jail) = launch::prepare(omp, options, context, socket.inode()?).await?;
    let environment = program.environment();
    let scratch = program.scratch(&omp.host.store);
    let agent = context.startup.files.agent.clone();
    let pipes = process::spawn(program, socket, context, move |words| explain(words, &agent))?;
    let runtime = RpcRuntime::new(context.clone(), pipes, &TOOLS);
    if let Some(jail) = &jail {
        let _ = runtime.readable.set(jail.readable.clone());
    }
    await_ready(&runtime).await?;
    Ok(Outside {
        runtime,
        scratch,
        environment,
        jail,
    })
}

async fn await_ready(runtime: &RpcRuntime) -> Result<(), RuntimeError> {
    tokio::select! {
        () = runtime.ready.wait() => Ok(()),
        cause = runtime.context.exited() => Err(cause),
    }
}

async fn start_outside(
    omp: &Omp,
    options: &LaunchOptions,
    context: &Arc<RuntimeContext>,
) -> Result<Process, RuntimeError> {
    let outside = outside(omp, options, context).await?;
    let cli = Cli {
        words: outside.runtime.await_trial(&TRIAL).await?.words(),
        environment: outside.environment,
        cwd: context.startup.empty.clone(),
    };
    if context.startup.credentials.are_sealed {
        outside.runtime.guard.run(json!({"type": "reportSealed"})).await?;
    }
    Ok(Process {
        runtime: outside.runtime,
        jail: outside.jail,
        sandboxed: None,
        services: ServiceCli::Outside(cli),
        blank_history: outside.scratch.join("parked.jsonl"),
    })
}

async fn start_inside(
    omp: &Omp,
    options: &LaunchOptions,
    context: &Arc<RuntimeContext>,
) -> Result<Process, RuntimeError> {
    let (sandboxed, pipes) = sandboxed::spawn(omp, options, context).await?;
    let runtime = RpcRuntime::new(context.clone(), pipes, &TOOLS);
    await_ready(&runtime).await?;
    runtime.await_hello(&TRIAL).await?;
    Ok(Process {
        runtime,
        jail: None,
        services: sandboxed.services.clone(),
        blank_history: sandboxed.blank_history.clone(),
        sandboxed: Some(sandboxed),
    })
}

pub async fn start(omp: &Omp, context: Arc<RuntimeContext>) -> Result<OmpDriver, RuntimeError> {
    let options = LaunchOptions::of(context.spec().profile);
    let process = if context.spec().profile.is_sandboxed() {
        start_inside(omp, &options, &context).await?
    } else {
        start_outside(omp, &options, &context).await?
    };
    let runtime = process.runtime.clone();
    let requests = [
        json!({"type": "negotiate_protocol", "protocolVersion": 2}),
        // Otherwise each delta comes with the whole message so far.
        json!({"type": "set_event_filter", "events": null, "messageUpdates": "delta"}),
        json!({"type": "set_subagent_subscription", "level": "progress"}),
    ];
    // A release that lacks one of these works all the same.
    futures::future::join_all(requests.map(|request| runtime.rpc.run(request))).await;

    let (status, state, models) = tokio::try_join!(
        replies::status(&runtime),
        replies::state(&runtime),
        replies::models(&runtime)
    )?;
    let initial = state.choice();
    if initial.model.is_none() {
        return Err(RuntimeError::NoModel);
    }
    context.change_catalog(|catalog| {
        catalog.models = models;
        catalog.initial = initial;
        catalog.presets = state.model_presets;
    });
    let first_folder = state.session_file.with_file_name("");
    let own_folder = match &process.sandboxed {
        Some(sandboxed) => sandboxed.chosen_folder.clone(),
        None => status.has_own_history_folder.then(|| first_folder.clone()),
    };
    let driver = OmpDriver::new(omp, process, own_folder);
    match options.start {
        Start::Project => driver.note_history_folder(first_folder).await?,
        Start::Jail | Start::EmptyDirectory => driver.enter(&context.startup).await?,
    }
    driver.search_soon(options.start);
    Ok(driver)
}

/// The error that OMP's last output stands for, if we know it.
fn explain(words: &str, agent: &Path) -> Option<RuntimeError> {
    if let Some(error) = configuration_error(words, agent) {
        return Some(error);
    }
    if words.contains("No models available") || words.contains("Set an API key") {
        return Some(RuntimeError::NoModel);
    }
    None
}

/// OMP prints `Failed to load config file NAME, FAULT`, and then a list of details.
fn configuration_error(words: &str, agent: &Path) -> Option<RuntimeError> {
    let (_, report) = words.split_once("Failed to load config file ")?;
    let (name, description) = report.split_once(", ")?;
    let mut lines = description.lines();
    let mut fault = vec![lines.next().unwrap_or_default().trim()];
    let details = lines.take_while(|line| line.starts_with("  - "));
    fault.extend(details.map(str::trim));
    Some(RuntimeError::Configuration {
        file: agent.join(format!("{name}.yml")),
        fault: fault.join(" "),
    })
}
