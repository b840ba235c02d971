//! The daemon's answer to `omp-acp status`.

use std::sync::{Arc, Weak};

use omp_acp_policy::authority::Peer;
use serde_json::{Value, json};

use super::Server;
use super::connection::Connection;
use crate::platform;
use crate::util::{Locked, blocking};

pub async fn report(server: &Server) -> Value {
    let processes = blocking(platform::processes).await;
    let resident =
        |pid: u32| processes.iter().find(|process| process.pid == pid).map_or(0, |process| process.resident_bytes);
    let (sandbox, proof) = (server.host().sandbox, server.host().proofs.latest());

    let connection = |connection: Arc<Connection>| {
        let peer = if connection.caller.peer() == Peer::Guest { "guest" } else { "owner" };
        json!({"id": connection.id, "peer": peer, "client": connection.client.get().and_then(|client| client.name.as_deref())})
    };
    let runtimes = server.threads.pool.report().into_iter().map(|report| {
        let keeper = report.runtime.keeper_pid();
        let tree = keeper.map(|keeper| platform::descendants(&processes, keeper)).unwrap_or_default();
        json!({
            "pid": tree.first().map(|runtime| runtime.pid),
            "state": report.state,
            "release": report.runtime.release(),
            "connection": report.client,
            "cwd": report.runtime.spec.place.cwd.display().to_string(),
            "sandbox": sandbox.filter(|_| report.runtime.spec.confined),
            "residentBytes": tree.iter().map(|process| process.resident_bytes).chain(keeper.map(resident)).sum::<u64>(),
        })
    });
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "pid": std::process::id(),
        "runtime": server.threads.pool.agent.name(),
        "release": proof.as_ref().map(|proof| &proof.release),
        "slowAnswers": proof.as_ref().map(|proof| proof.is_slow),
        "authority": server.ceiling,
        "roots": server.threads.roots.iter().map(|root| root.to_string_lossy()).collect::<Value>(),
        "sandbox": sandbox,
        "residentBytes": resident(std::process::id()),
        "connections": server.connections.locked().iter().filter_map(Weak::upgrade).map(connection).collect::<Value>(),
        "threads": server.threads.report(),
        "runtimes": runtimes.collect::<Value>(),
    })
}
