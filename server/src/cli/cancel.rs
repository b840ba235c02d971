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
    let cancelled = client::converse(Transport::dial(address.socket()).await?, "cancel", async |daemon, _| {
        daemon
            .ask(surface::CANCEL, json!({"sessionId": daemon.find(Some(&id)).await?.id}))
            .await
    });
    eprintln!(
        "{}",
        if cancelled.await? {
            "Cancelled."
        } else {
            "Nothing was running."
        }
    );
    Ok(ExitCode::SUCCESS)
}
