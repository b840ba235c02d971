//! The daemon's answer to `omp-acp status`.

use std::sync::{Arc, Weak};

use omp_acp_policy::authority::Peer;
use omp_acp_policy::sandbox::Sandbox;
use serde::{Deserialize, Serialize};

use super::Server;
use super::presenter::title;
use crate::contract::{BackgroundJob, Feature};
use crate::disk::blocking;
use crate::platform;
use crate::pool::ClientId;
use crate::pool::slots::State;
use crate::thread::{Thread, TurnState, Waiting};
use crate::util::Locked;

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
    pub slow_answers: Option<bool>,
    /// What that release goes without, each as a sentence.
    pub lost_features: Vec<String>,
    pub lost_speed_ups: Vec<String>,
    pub authority: String,
    pub roots: Vec<String>,
    pub sandbox: Option<Sandbox>,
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
    pub waiting: Option<Waiting>,
    pub trusted: bool,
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
    sandbox: Option<Sandbox>,
    resident_bytes: u64,
}

pub async fn report(server: &Server) -> Status {
    let processes = blocking(platform::processes).await;
    let resident = |pid: u32| {
        processes
            .iter()
            .find(|process| process.pid == pid)
            .map_or(0, |process| process.resident_bytes)
    };
    let (sandbox, proof) = (server.host().sandbox, server.host().trials.latest());
    let threads = futures::future::join_all(
        server
            .threads
            .all()
            .into_iter()
            .map(|thread| thread_status(thread, server)),
    )
    .await;
    let runtimes = server
        .threads
        .pool
        .runtimes(|_| true)
        .into_iter()
        .map(|(slot, runtime)| {
            let keeper = *runtime.context.keeper.locked();
            let tree = keeper
                .map(|keeper| platform::descendants(&processes, keeper))
                .unwrap_or_default();
            let state = match slot.state {
                _ if !slot.has_started => "starting",
                State::Spare(_) => "spare",
                State::Idle(_) => "idle",
                State::Leased(_) | State::Background(_) => "busy",
            };
            RuntimeStatus {
                pid: tree.first().map(|runtime| runtime.pid),
                state: state.to_owned(),
                release: runtime.context.release.get().cloned(),
                connection: slot.user().map(|user| user.client),
                cwd: slot.spec.place.cwd.display().to_string(),
                sandbox: sandbox.filter(|_| slot.spec.profile.is_sandboxed),
                resident_bytes: tree
                    .iter()
                    .map(|process| process.resident_bytes)
                    .chain(keeper.map(resident))
                    .sum(),
            }
        });
    let connections: Vec<_> = server.connections.locked().iter().filter_map(Weak::upgrade).collect();
    let connections = connections.iter().map(|connection| ConnectionStatus {
        id: connection.id,
        peer: if connection.caller.peer() == Peer::Guest {
            "guest"
        } else {
            "owner"
        }
        .to_owned(),
        client: connection.client.get().and_then(|client| client.name.clone()),
    });
    let lost = proof.iter().flat_map(|proof| proof.lost.iter().copied());
    let (lost_speed_ups, lost_features): (Vec<Feature>, Vec<Feature>) = lost.partition(|feature| feature.is_speed_up());
    let started_from = server.executable.get().cloned();
    Status {
        is_current: blocking(|disk| started_from.is_some_and(|(path, stamp)| disk.stamp(&path) == stamp)).await,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        pid: std::process::id(),
        runtime: server.threads.pool.agent.name().to_owned(),
        has_runtime_command: server.host().launcher.command.is_some(),
        slow_answers: proof.as_ref().map(|proof| proof.is_slow),
        release: proof.map(|proof| proof.release),
        lost_features: lost_features.iter().map(Feature::to_string).collect(),
        lost_speed_ups: lost_speed_ups.iter().map(Feature::to_string).collect(),
        authority: server.ceiling.to_string(),
        roots: server
            .threads
            .roots
            .iter()
            .map(|root| root.display().to_string())
            .collect(),
        sandbox,
        resident_bytes: resident(std::process::id()),
        connections: connections.collect(),
        threads: threads.into_iter().flatten().collect(),
        runtimes: runtimes.collect(),
    }
}

async fn thread_status(thread: Arc<Thread>, server: &Server) -> Option<ThreadStatus> {
    let view = thread.view().await.ok()?;
    Some(ThreadStatus {
        id: thread.id.clone(),
        cwd: view.cwd.display().to_string(),
        mode: view.settings.mode.to_string(),
        model: view.settings.choice().model,
        state: view.state(),
        waiting: view.waiting.clone().map(|waiting| Waiting {
            what: title(&waiting.what, &server.host().vault),
            ..waiting
        }),
        trusted: server.threads.trust(&thread.id, &view.cwd).await.is_trusted(),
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
