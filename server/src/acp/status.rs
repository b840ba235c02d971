//! The daemon's answer to `omp-acp status`.

use std::sync::{Arc, Weak};

use omp_acp_agents::contract::BackgroundJob;
use omp_acp_base::disk::blocking;
use omp_acp_base::platform::{self, Process};
use omp_acp_base::util::Locked;
use omp_acp_policy::authority::Peer;
use omp_acp_policy::jail::Jail;
use serde::{Deserialize, Serialize};

use super::Server;
use super::connection::Connection;
use super::presenter::title;
use crate::pool::ClientId;
use crate::pool::slots::SlotState;
use crate::thread::{QuestionSummary, Thread, TurnState};

/// A daemon of another release may leave any field out.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub version: String,
    pub pid: u32,
    /// Whether its file is still the one that it was started from.
    pub is_current: bool,
    pub runtime: String,
    /// Whether `OMP_ACP_RUNTIME_COMMAND` chooses the executable.
    pub has_runtime_command: bool,
    pub release: Option<String>,
    /// What that release goes without, each as a sentence.
    pub lost_features: Vec<String>,
    pub authority: String,
    pub roots: Vec<String>,
    /// Why no thread can be in the mode `sandbox`, as the end of a sentence.
    pub no_sandbox: Option<String>,
    #[serde(rename = "sandbox")]
    pub jail: Option<Jail>,
    pub resident_bytes: u64,
    pub connections: Vec<ConnectionStatus>,
    pub threads: Vec<ThreadStatus>,
    pub runtimes: Vec<RuntimeStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct ConnectionStatus {
    id: ClientId,
    peer: String,
    client: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ThreadStatus {
    pub id: String,
    pub cwd: String,
    pub mode: String,
    pub model: Option<String>,
    pub state: TurnState,
    pub waiting: Option<QuestionSummary>,
    pub trusted: bool,
    /// Its loop or its goal.
    pub pursuit: Option<String>,
    pub jobs: Vec<BackgroundJob>,
    pub connections: Vec<ClientId>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RuntimeStatus {
    pid: Option<u32>,
    state: String,
    release: Option<String>,
    connection: Option<ClientId>,
    cwd: String,
    #[serde(rename = "sandbox")]
    jail: Option<Jail>,
    resident_bytes: u64,
}

pub async fn report(server: &Server) -> Status {
    let processes = blocking(platform::processes).await;
    let threads = server
        .threads
        .all()
        .into_iter()
        .map(|thread| thread_status(thread, server));
    let threads = futures::future::join_all(threads).await;
    let connections: Vec<_> = server.connections.locked().iter().filter_map(Weak::upgrade).collect();
    let started_from = server.executable.clone();
    let is_current = blocking(|disk| started_from.is_some_and(|(path, stamp)| disk.stamp(&path) == stamp)).await;
    let mut status = Status {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        pid: std::process::id(),
        is_current,
        runtime: server.threads.pool.agent.name().to_owned(),
        has_runtime_command: server.host().launcher.command.is_some(),
        authority: server.ceiling.to_string(),
        roots: server
            .threads
            .roots
            .iter()
            .map(|root| root.display().to_string())
            .collect(),
        no_sandbox: server.threads.no_sandbox.as_deref().map(str::to_owned),
        jail: server.host().jail,
        resident_bytes: resident_bytes(&processes, std::process::id()),
        connections: connections
            .iter()
            .map(|connection| connection_status(connection))
            .collect(),
        threads: threads.into_iter().flatten().collect(),
        runtimes: runtime_statuses(server, &processes),
        ..Status::default()
    };
    if let Some(findings) = server.host().trials.latest() {
        status.lost_features = findings.lost.iter().map(ToString::to_string).collect();
        status.release = Some(findings.release);
    }
    status
}

fn resident_bytes(processes: &[Process], pid: u32) -> u64 {
    let process = processes.iter().find(|process| process.pid == pid);
    process.map_or(0, |process| process.resident_bytes)
}

fn connection_status(connection: &Connection) -> ConnectionStatus {
    let is_guest = connection.caller.peer() == Peer::Guest;
    let peer = if is_guest { "guest" } else { "owner" };
    ConnectionStatus {
        id: connection.id,
        peer: peer.to_owned(),
        client: connection.client.get().and_then(|client| client.name.clone()),
    }
}

fn runtime_statuses(server: &Server, processes: &[Process]) -> Vec<RuntimeStatus> {
    let mut statuses = Vec::new();
    for (slot, runtime) in server.threads.pool.runtimes(|_| true) {
        let keeper = *runtime.context.keeper.locked();
        let under_keeper = match keeper {
            Some(keeper) => platform::descendants(processes, keeper),
            None => Vec::new(),
        };
        let keeper_bytes = keeper.map_or(0, |keeper| resident_bytes(processes, keeper));
        let runtime_bytes: u64 = under_keeper.iter().map(|process| process.resident_bytes).sum();
        let state = if slot.has_started {
            match slot.state {
                SlotState::Spare(_) => "spare",
                SlotState::Idle(_) => "idle",
                SlotState::Leased(_) | SlotState::Background(_) => "busy",
            }
        } else {
            "starting"
        };
        statuses.push(RuntimeStatus {
            pid: under_keeper.first().map(|runtime| runtime.pid),
            state: state.to_owned(),
            release: runtime.context.release.get().cloned(),
            connection: slot.tenant().map(|tenant| tenant.client),
            cwd: slot.spec.place.cwd.display().to_string(),
            jail: if slot.spec.profile.only_reads() {
                server.host().jail
            } else {
                None
            },
            resident_bytes: keeper_bytes + runtime_bytes,
        });
    }
    statuses
}

async fn thread_status(thread: Arc<Thread>, server: &Server) -> Option<ThreadStatus> {
    let view = thread.view().await.ok()?;
    Some(ThreadStatus {
        id: thread.id.clone(),
        cwd: view.cwd.display().to_string(),
        mode: view.settings.mode.in_force().to_string(),
        model: view.settings.choice().model,
        state: view.state(),
        waiting: view.waiting.clone().map(|waiting| QuestionSummary {
            what: title(&waiting.what, &server.host().vault),
            ..waiting
        }),
        trusted: server.threads.trust(&thread.id, &view.cwd).await.is_trusted(),
        pursuit: thread.pursuit().map(|pursuit| server.host().vault.scrub(&pursuit)),
        jobs: thread
            .jobs()
            .into_iter()
            .map(|job| BackgroundJob {
                label: server.host().vault.scrub(&job.label),
                ..job
            })
            .collect(),
        connections: view.clients,
    })
}
