//! One OMP process, from its launch until it can open a thread.

use std::path::Path;
use std::sync::Arc;

use omp_acp_policy::profile::Profile;
use serde_json::json;

use super::cli::Cli;
use super::driver::OmpDriver;
use super::grammar::TOOLS;
use super::services::Services;
use super::{Omp, SUBJECT, launch, release, replies};
use crate::contract::{Driver, RuntimeContext, RuntimeError};
use crate::pi_rpc::Link;
use crate::process::{
    GuardSocket, {self},
};

pub async fn start(omp: &Omp, context: Arc<RuntimeContext>) -> Result<OmpDriver, RuntimeError> {
    release::admit(&context).await?;
    let socket = GuardSocket::new()?;
    let launch = launch::prepare(omp, &context, socket.inode()?).await?;
    let own_environment = launch.program.environment();
    let agent = context.startup.files.agent.clone();
    let pipes = process::spawn(launch.program, socket, &context, move |words| explain(words, &agent))?;
    let link = Link::new(context.clone(), pipes, &TOOLS);
    if let Some(jail) = &launch.jail {
        let _ = link.readable.set(jail.readable.clone());
    }
    tokio::select! {
        () = link.ready.wait() => {}
        cause = context.exited() => return Err(cause),
    }
    let program = link.await_trial(&SUBJECT).await?;
    let requests = [
        json!({"type": "negotiate_protocol", "protocolVersion": 2}),
        // Otherwise each delta comes with the whole message so far.
        json!({"type": "set_event_filter", "events": null, "messageUpdates": "delta"}),
        json!({"type": "set_subagent_subscription", "level": "progress"}),
    ];
    // A release that lacks one of these works all the same.
    futures::future::join_all(requests.map(|request| link.rpc.run(request))).await;
    if context.startup.credentials.are_sealed {
        link.guard.run(json!({"type": "reportSealed"})).await?;
    }

    let (standing, state, models) =
        tokio::try_join!(replies::standing(&link), replies::state(&link), replies::models(&link))?;
    let initial = state.choice();
    if initial.model.is_none() {
        return Err(RuntimeError::NoModel);
    }
    link.change_catalog(|catalog| {
        catalog.models = models;
        catalog.initial = initial;
    });
    let first_folder = state.session_file.with_file_name("");
    let own_folder = if standing.has_own_history_folder {
        Some(first_folder.clone())
    } else {
        None
    };
    let services = Services::new(Cli {
        words: program.words(),
        environment: own_environment,
        cwd: context.startup.empty.clone(),
    });
    let parking = launch.scratch.join("parked.jsonl");
    let driver = OmpDriver::new(omp, link, launch.jail, services, parking, own_folder);
    if context.spec().profile == Profile::Trusted {
        driver.note_history_folder(first_folder).await?;
    } else {
        driver.enter(&context.startup).await?;
    }
    driver.search_soon();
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
