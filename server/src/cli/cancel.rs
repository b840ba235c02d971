//! `omp-acp cancel`

use std::process::ExitCode;

use omp_acp_policy::surface;
use serde_json::json;

use super::client::{Daemon, Transport};
use super::project::Distance;
use super::{Address, Exit, Failure, client, printable};
use crate::acp::listing::ThreadRow;
use crate::thread::TurnState;

#[derive(clap::Args)]
pub struct Arguments {
    /// The thread's id, or the start of it [default: the one in this project that is in a turn]
    id: Option<String>,
    #[command(flatten)]
    address: Address,
}

pub async fn run(Arguments { id, address }: Arguments) -> Exit {
    let transport = Transport::dial(address.socket()).await?;
    let was_running = client::with_daemon(transport, "cancel", async |daemon, _| {
        let thread = match &id {
            Some(prefix) => daemon.find(prefix).await?,
            None => only_busy_thread(daemon).await?,
        };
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

async fn only_busy_thread(daemon: &Daemon) -> Result<ThreadRow, Failure> {
    let mut busy = daemon.project_threads().await?;
    busy.retain(|(_, row)| row.state != TurnState::Idle);
    if let [(Distance::OtherWorktree, row)] = &busy[..] {
        eprintln!("omp-acp: the thread is in {}", printable(&row.cwd.to_string_lossy()));
    }
    match busy.len() {
        0 => Err("no thread of this project is in a turn. To end a thread's jobs, give its id".into()),
        1 => Ok(busy.remove(0).1),
        many => Err(format!("{many} threads of this project are in a turn. Give an id from `omp-acp threads`").into()),
    }
}
