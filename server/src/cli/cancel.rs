//! `omp-acp cancel`

use std::process::ExitCode;

use omp_acp_policy::surface;
use serde_json::json;

use super::client::Transport;
use super::{Address, Exit, client};

#[derive(clap::Args)]
pub struct Arguments {
    /// The thread's id, or the start of it
    id: String,
    #[command(flatten)]
    address: Address,
}

pub async fn run(Arguments { id, address }: Arguments) -> Exit {
    let transport = Transport::dial(address.socket()).await?;
    let was_running = client::converse(transport, "cancel", async |daemon, _| {
        let thread = daemon.find(Some(&id)).await?;
        daemon.ask(surface::CANCEL, json!({"sessionId": thread.id})).await
    })
    .await?;
    if was_running {
        eprintln!("Cancelled.");
    } else {
        eprintln!("Nothing was running.");
    }
    Ok(ExitCode::SUCCESS)
}
