//! `/tan`: a copy of the agent that works in the background.

use std::time::Duration;

use omp_acp_policy::commands;

use crate::contract::RuntimeError;
use crate::pi_rpc::{RpcRuntime, messages::PromptCommand};

/// OMP first has a model name the task, and gives it 30 s.
const DISPATCH: Duration = Duration::from_mins(1);

pub fn is_asked_for(text: &str) -> bool {
    commands::name(text) == Some("tan")
}

/// OMP accepts the command at once, and says later how it went. Until then it has no job to show, and would seem idle.
pub async fn start(runtime: &RpcRuntime, command: PromptCommand) -> Result<(), RuntimeError> {
    let has_spoken = runtime.command_spoke.notified();
    runtime.rpc.run(command).await?;
    tokio::select! {
        _ = tokio::time::timeout(DISPATCH, has_spoken) => runtime.catch_up().await,
        cause = runtime.context.exited() => Err(cause),
    }
}
