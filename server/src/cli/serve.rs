//! `omp-acp serve`

use std::io::Write;
use std::process::ExitCode;

use omp_acp_base::disk::Disk;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::switch::{self, EXIT_CONFIG};
use rustix::process::{Resource, getrlimit, setrlimit};
use sd_notify::NotifyState;

use super::{DaemonArguments, Exit, complain};
use crate::daemon::{self, BindError, DaemonSocket, Serving};
use crate::thread::Notifier;

/// Every connection and every runtime at their limits, with room to spare. macOS starts at 256.
const DESCRIPTORS: u64 = 2048;

pub async fn run(DaemonArguments { address, agent, notify }: DaemonArguments) -> Exit {
    // A restart would not mend these, and systemd knows that by the code.
    let misconfigured = |problem: &dyn std::fmt::Display| {
        daemon::close_waiting_connections();
        Ok(complain(problem, EXIT_CONFIG.into()))
    };
    let enabled = match switch::check(std::env::var_os(switch::VARIABLE).as_deref()) {
        Ok(enabled) => enabled,
        Err(off) => return misconfigured(&off),
    };
    let configuration = match agent.configuration(Authority::ReadOnly) {
        Ok(configuration) => configuration,
        Err(problem) => return misconfigured(&problem),
    };
    let secret = match configuration.agent.host().store.secret(Disk::here()) {
        Ok(secret) => secret,
        Err(problem) => return misconfigured(&problem),
    };
    let listener = match DaemonSocket::open(enabled, address.host, address.port) {
        Err(inherited @ BindError::Inherited(_)) => return misconfigured(&inherited),
        opened => opened?,
    };
    raise_descriptor_limit()?;
    let _ = configuration
        .agent
        .host()
        .sandboxes
        .machine
        .daemons_port
        .set(listener.address.port());

    let serving = Serving::Daemon(Notifier {
        command: notify,
        address: listener.address,
    });
    daemon::run_server(configuration, serving, async |server| {
        if server.host().jail.is_none() {
            tracing::warn!("this kernel has no jail, so read-only rests on the gate alone");
        }
        tracing::info!(authority = %server.ceiling, "listening on {}", listener.address);
        let _ = writeln!(std::io::stdout(), "listening on {}", listener.address);
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        listener.serve(server, secret).await;
    })
    .await?;
    Ok(ExitCode::SUCCESS)
}

fn raise_descriptor_limit() -> rustix::io::Result<()> {
    // `None` is no limit.
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = DESCRIPTORS.min(limit.maximum.unwrap_or(u64::MAX));
    if let Some(current) = limit.current {
        limit.current = Some(current.max(wanted));
    }
    setrlimit(Resource::Nofile, limit)
}
