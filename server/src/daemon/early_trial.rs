//! Tries the agent's executable when it appears, so that nobody waits for its trial after an upgrade.

use std::sync::Arc;
use std::time::Duration;

use omp_acp_base::disk::{Stamp, blocking};
use omp_acp_base::store;
use omp_acp_policy::authority::{Authority, Peer};
use omp_acp_policy::environment::Environment;
use omp_acp_policy::profile::{AgentKind, Profile, ProjectTrust};

use crate::acp::Server;
use crate::pool::Pool;
use crate::pool::slots::SlotState;

/// An editor that has caused the daemon's start goes first.
const FIRST_LOOK: Duration = Duration::from_millis(500);
const LOOK: Duration = Duration::from_secs(5);

/// It runs for as long as the daemon does.
pub async fn watch_executable(server: &Server) {
    let pool = &server.threads.pool;
    let mode = server.caller(Peer::Owner).starting_mode(None);
    let environment = Arc::new(server.environment.clone());
    tokio::time::sleep(FIRST_LOOK).await;
    let mut seen = stamp(pool, &environment).await;
    if pool.runtimes(|_| true).is_empty() && seen.is_some() {
        run_trials(pool, mode, &environment).await;
    }
    let mut tried = seen;
    loop {
        tokio::time::sleep(LOOK).await;
        let now = stamp(pool, &environment).await;
        // An installer may still be at work on a file that has just changed.
        let has_settled = now.is_some() && now == seen;
        let is_quiet = pool
            .runtimes(|slot| matches!(slot.state, SlotState::Leased(_)))
            .is_empty();
        if has_settled && now != tried && is_quiet {
            run_trials(pool, mode, &environment).await;
            tried = now;
        }
        seen = now;
    }
}

async fn stamp(pool: &Pool, environment: &Arc<Environment>) -> Option<Stamp> {
    let agent = pool.agent.clone();
    let environment = environment.clone();
    blocking(move |disk| disk.stamp(&agent.executable(&environment, disk).ok()?)).await
}

/// Whoever needs the executable meets the same fault, and is told.
async fn run_trials(pool: &Pool, mode: Authority, environment: &Arc<Environment>) {
    let mut profiles = vec![Profile::of_mode(mode)];
    let store = pool.host.store.clone();
    let folders = blocking(move |disk| store::trust::folders(&store, disk)).await;
    if Profile::depends_on_trust(mode) && folders.is_ok_and(|folders| !folders.trusted.is_empty()) {
        profiles.push(Profile::of(mode, ProjectTrust::Trusted, AgentKind::CanLeaveOutProject));
    }
    for profile in profiles {
        if let Err(error) = pool.agent.prove(profile, environment).await {
            tracing::warn!(%error, "the agent has not passed its trial");
        }
    }
}
