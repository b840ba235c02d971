//! `omp-acp --setup` and `omp-acp --terminal-login`

use std::os::unix::process::CommandExt;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use omp_acp_agents::contract::{Agent, Catalog};
use omp_acp_agents::startup::{Place, Spec};
use omp_acp_base::disk::Disk;
use omp_acp_base::store::Store;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::profile::Profile;

use super::arguments::AgentArguments;
use super::{Exit, Failure, printable};
use crate::pool::{ClientId, Pool};

pub async fn run(arguments: AgentArguments) -> Exit {
    // Our own files go to a folder that is thrown away.
    let scratch = tempfile::tempdir()?;
    let agent = arguments.agent(Store::at(scratch.path(), Disk::here())?)?;
    let environment = Environment::default().with(std::env::vars_os());
    println!(
        "ok  runtime  {}",
        printable(&agent.executable(&environment, Disk::here())?.to_string_lossy())
    );
    let catalog = try_runtime(agent, environment).await?;
    println!(
        "ok  model    {} ({} to choose from)",
        printable(catalog.initial.model.as_deref().unwrap_or_default()),
        catalog.models.len()
    );
    println!("\nReady. Have your editor start `omp-acp`, or run the daemon and have it start `omp-acp-shim`.");
    Ok(ExitCode::SUCCESS)
}

/// Starts one runtime in an empty directory, read-only where it can be, and stops it again.
async fn try_runtime(agent: Arc<dyn Agent>, environment: Environment) -> Result<Arc<Catalog>, Failure> {
    let host = agent.host().clone();
    let pool = Pool::new(agent, Duration::MAX);
    let cwd = host.store.folder("empty", Disk::here())?;
    let place = Place::new(cwd, Vec::new(), Disk::here());
    let mode = if host.launcher.arguments.is_none() {
        Authority::ReadOnly
    } else {
        Authority::Ask
    };
    let spec = Spec {
        place,
        profile: Profile::of_mode(mode),
        environment: Arc::new(environment),
        ..Spec::default()
    };
    let catalog = pool.catalog(ClientId(0), spec, None).await;
    pool.close();
    host.tasks.close();
    host.tasks.wait().await;
    catalog.map_err(|error| host.vault.scrub(&error.to_string()).into())
}

pub fn login(arguments: &AgentArguments) -> Exit {
    let store = Store::open(Disk::here())?;
    // Not in the editor's directory, where the agent would run the project's code.
    let empty = store.folder("empty", Disk::here())?;
    let agent = arguments.agent(store)?;
    let environment = Environment::default().with(std::env::vars_os());
    let mut command = std::process::Command::new(agent.executable(&environment, Disk::here())?);
    eprintln!(
        "Opening {}. Type /login to add a provider, then leave it.",
        arguments.runtime.name
    );
    command
        .env_clear()
        .envs(agent.environment(&environment).iter())
        .current_dir(empty);
    // `exec` returns only if it has failed.
    Err(command.exec().into())
}
