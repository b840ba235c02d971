//! The services that a runtime has started, as jobs. They are in OMP's daemon, which that runtime has to itself.

use std::collections::BTreeMap;

use rustix::process::{Pid, test_kill_process};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::cli::Cli;
use crate::contract::{BackgroundJob, RuntimeError};

/// Seconds that a service gets to end by itself.
const STOP_GRACE: &str = "1";

/// What the guard has seen of services.
#[derive(Default, Deserialize)]
pub struct Seen {
    /// The command of each, by its name.
    commands: BTreeMap<String, String>,
    /// How many calls may have started or restarted one.
    changes: u64,
}

pub struct Services {
    cli: Cli,
    listed: Mutex<Listed>,
}

#[derive(Default)]
struct Listed {
    /// [`Seen::changes`] at that time.
    changes: u64,
    units: Vec<Unit>,
}

#[derive(Deserialize)]
struct Listing {
    reports: Vec<Report>,
}

#[derive(Deserialize)]
struct Report {
    units: Vec<Unit>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Unit {
    id: String,
    kind: String,
    key: String,
    pids: Vec<i32>,
    started_at: Option<i64>,
}

impl Unit {
    fn is_running(&self) -> bool {
        let mut processes = self.pids.iter().filter_map(|pid| Pid::from_raw(*pid));
        processes.any(|pid| test_kill_process(pid).is_ok())
    }
}

impl Services {
    /// `cli` must reach the runtime's own daemon.
    pub fn new(cli: Cli) -> Self {
        Self {
            cli,
            listed: Mutex::default(),
        }
    }

    /// Asking OMP takes a process, so that is done only after a call that may have changed something.
    pub async fn jobs(&self, seen: &Seen) -> Vec<BackgroundJob> {
        let mut listed = self.listed.lock().await;
        if listed.changes != seen.changes
            && let Some(listing) = self.cli.json::<Listing>(&["ps", "--json", "--all"]).await
        {
            let units = listing.reports.into_iter().flat_map(|report| report.units);
            listed.units = units.filter(|unit| unit.kind == "proc").collect();
            listed.changes = seen.changes;
        }
        listed.units.retain(Unit::is_running);
        let job = |unit: &Unit| BackgroundJob {
            id: unit.key.clone(),
            label: seen.commands.get(&unit.key).unwrap_or(&unit.key).clone(),
            started: unit.started_at,
        };
        listed.units.iter().map(job).collect()
    }

    /// False if there is no such service.
    pub async fn stop(&self, name: &str) -> Result<bool, RuntimeError> {
        let id = {
            let listed = self.listed.lock().await;
            let unit = listed.units.iter().find(|unit| unit.key == name);
            unit.map(|unit| unit.id.clone())
        };
        let Some(id) = id else { return Ok(false) };
        match self.cli.run(&["ps", "stop", &id, "--timeout", STOP_GRACE]).await {
            Some(_) => Ok(true),
            None => Err(RuntimeError::Failed(format!("OMP could not stop the service {name}"))),
        }
    }
}
