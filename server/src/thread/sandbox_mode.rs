//! Whether a thread can have the mode `sandbox`.

use std::path::Path;

use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::directory;
use omp_acp_policy::refusal::Refusal;

use super::{Client, Fault, Message, Thread, Threads};
use crate::contract::{Agent, RuntimeError};
use crate::disk::blocking;
use crate::sandbox::Unavailable;
use crate::startup::Spec;

fn unavailable(cause: &str, fix: &str) -> Result<(), Unavailable> {
    Err(Unavailable {
        cause: cause.to_owned(),
        fix: fix.to_owned(),
    })
}

/// Whether any thread of this agent can, on this machine. Only a runtime's start shows whether its release can.
pub async fn sandbox_availability(agent: &dyn Agent) -> Result<(), Unavailable> {
    if !agent.abilities().can_be_contained {
        return unavailable(
            "only OMP can work in the sandbox",
            "Start omp-acp with `--runtime omp`.",
        );
    }
    if agent.host().launcher.arguments.is_some() {
        return unavailable(
            "OMP_ACP_RUNTIME_ARGS_JSON would drop the guard",
            "Start omp-acp without that variable.",
        );
    }
    agent.host().sandboxes.availability().await
}

/// Whether this editor's threads in `cwd` can.
pub async fn check(threads: &Threads, client: &Client, cwd: &Path) -> Result<(), Unavailable> {
    if !client.caller.may_have(Authority::Sandbox) {
        return unavailable(
            "that is more than the operator allows",
            "Give `--authority sandbox` to `omp-acp service install`, or to the daemon.",
        );
    }
    sandbox_availability(&*threads.pool.agent).await?;
    let home = client.environment.home();
    let home = blocking(move |disk| disk.resolve(&home)).await;
    if directory::admit(cwd, Authority::Sandbox, &home, &[]) == Err(Refusal::BroadDirectory) {
        return unavailable(
            "the thread's directory is `/`, the home directory, a parent of it or a hidden folder in it",
            "Open a project's own folder.",
        );
    }
    Ok(())
}

/// For a user who chooses the mode. Any other fault of the runtime is left for the turn that meets it.
pub async fn try_runtime(thread: &Thread, client: &Client, spec: Spec) -> Result<(), Fault> {
    match thread.threads.pool.catalog(client.id, spec, None).await {
        Err(error @ RuntimeError::NoSandbox(_)) => Err(error.into()),
        Ok(_) | Err(_) => Ok(()),
    }
}

impl Thread {
    /// For an editor that opens the thread: finds out whether the mode is on offer, and leaves it or returns to it.
    pub async fn look_for_sandbox(&self, client: &Client) -> Result<(), Fault> {
        let cwd = self.view().await?.cwd;
        self.send(Message::Sandbox(check(&self.threads, client, &cwd).await));
        Ok(())
    }
}
