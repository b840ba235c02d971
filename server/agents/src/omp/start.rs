//! One OMP process, from its launch until it can open a thread.

use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use super::driver::OmpDriver;
use super::grammar::TOOLS;
use super::launch_options::{LaunchOptions, Start};
use super::services::ServiceJobs;
use super::{Omp, TRIAL, launch, release, replies};
use crate::contract::{Driver, RuntimeContext, RuntimeError};
use crate::pi_rpc::RpcRuntime;
use crate::process::cli::Cli;
use crate::process::{self, GuardSocket};

pub async fn start(omp: &Omp, context: Arc<RuntimeContext>) -> Result<OmpDriver, RuntimeError> {
    release::check(&context).await?;
    let socket = GuardSocket::new()?;
    let options = LaunchOptions::of(context.spec().profile);
    let (mut program, jail) = launch::prepare(omp, &options, &context, socket.inode()?).await?;
    let own_environment = program.environment();
    let blank_history = program.scratch(&omp.host.store).join("parked.jsonl");
    let agent = context.startup.files.agent.clone();
    let pipes = process::spawn(program, socket, &context, move |words| explain(words, &agent))?;
    let runtime = RpcRuntime::new(context.clone(), pipes, &TOOLS);
    if let Some(jail) = &jail {
        let _ = runtime.readable.set(jail.readable.clone());
    }
    tokio::select! {
        () = runtime.ready.wait() => {}
        cause = context.exited() => return Err(cause),
    }
    let executable = runtime.await_trial(&TRIAL).await?;
    let requests = [
        json!({"type": "negotiate_protocol", "protocolVersion": 2}),
        // Otherwise each delta comes with the whole message so far.
        json!({"type": "set_event_filter", "events": null, "messageUpdates": "delta"}),
        json!({"type": "set_subagent_subscription", "level": "progress"}),
    ];
    // A release that lacks one of these works all the same.
    futures::future::join_all(requests.map(|request| runtime.rpc.run(request))).await;
    if context.startup.credentials.are_sealed {
        runtime.guard.run(json!({"type": "reportSealed"})).await?;
    }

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
    });
    let first_folder = state.session_file.with_file_name("");
    let own_folder = if status.has_own_history_folder {
        Some(first_folder.clone())
    } else {
        None
    };
    let services = ServiceJobs::new(Cli {
        words: executable.words(),
        environment: own_environment,
        cwd: context.startup.empty.clone(),
    });
    let driver = OmpDriver::new(omp, runtime, jail, services, blank_history, own_folder);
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
