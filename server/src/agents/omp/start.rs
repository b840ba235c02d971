//! One OMP process, from its launch until it can open a thread.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use omp_acp_policy::profile::Loads;
use serde_json::json;

use super::driver::OmpDriver;
use super::grammar::TOOLS;
use super::{Omp, SUBJECT, launch, replies};
use crate::agents::pi_rpc::Link;
use crate::contract::{Driver, RuntimeContext, RuntimeError};
use crate::process::{self, GuardSocket, Program};

pub async fn start(omp: &Omp, context: Arc<RuntimeContext>) -> Result<OmpDriver, RuntimeError> {
    let socket = GuardSocket::new()?;
    let mut launch = launch::prepare(omp, &context, socket.inode()?).await?;
    let scratch = scratch_folder(&mut launch.program, &context);
    let agent = context.startup.files.agent.clone();
    let pipes = process::spawn(launch.program, socket, &context, move |words| explain(words, &agent))?;
    let link = Link::new(context.clone(), pipes, &TOOLS);
    if let Some(sandbox) = &launch.sandbox {
        let _ = link.readable.set(sandbox.readable.clone());
    }
    tokio::select! {
        () = link.ready.wait() => {}
        cause = context.exited() => return Err(cause),
    }
    // A release without it shortens very long frames, and works otherwise.
    let _ = link
        .rpc
        .run(json!({"type": "negotiate_protocol", "protocolVersion": 2}))
        .await;
    let profile = context.spec().profile;
    if !profile.is_gated || profile.plans {
        let _ = link
            .rpc
            .run(json!({"type": "set_subagent_subscription", "level": "progress"}))
            .await;
    }
    link.await_trial(&SUBJECT).await?;

    let (standing, state, models) =
        tokio::try_join!(replies::standing(&link), replies::state(&link), replies::models(&link))?;
    let initial = state.choice(&standing);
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
    let driver = OmpDriver::new(omp, link, launch.sandbox, scratch.join("parked.jsonl"), own_folder);
    if context.spec().profile.loads == Loads::Project {
        driver.note_history_folder(first_folder).await?;
    } else {
        driver.enter(&context.startup).await?;
    }
    driver.search_soon();
    Ok(driver)
}

/// A folder that the runtime may write, and that is removed after it. Outside a sandbox it may never be made.
fn scratch_folder(program: &mut Program, context: &RuntimeContext) -> PathBuf {
    if let Some(grants) = &program.grants {
        return grants.scratch.clone();
    }
    let name = uuid::Uuid::now_v7().to_string();
    let folder = context.host.store.path().join("tmp").join(name);
    program.scratch = Some(folder.clone());
    folder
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
