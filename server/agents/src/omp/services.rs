//! The services that a runtime has started, as jobs. They are in OMP's daemon, which that runtime has to itself.

use std::collections::BTreeMap;

use omp_acp_policy::limits;
use rustix::process::{Pid, test_kill_process};
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::contract::{BackgroundJob, RuntimeError};
use crate::process::cli::Cli;

/// Seconds that a service gets to end by itself.
const STOP_GRACE: &str = "1";

/// What the guard has seen of services.
#[derive(Default, Deserialize)]
pub struct ServiceActivity {
    /// The command of each, by its name.
    commands: BTreeMap<String, String>,
    /// How many calls may have started or restarted one.
    changes: u64,
}

pub struct ServiceJobs {
    cli: Cli,
    listed: Mutex<KnownServices>,
}

#[derive(Default)]
struct KnownServices {
    /// [`ServiceActivity::changes`] at that time.
    changes: u64,
    units: Vec<ListedProcess>,
}

#[derive(Deserialize)]
struct ProcessList {
    reports: Vec<ListedDaemon>,
}

#[derive(Deserialize)]
struct ListedDaemon {
    units: Vec<ListedProcess>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedProcess {
    id: String,
    kind: String,
    key: String,
    pids: Vec<i32>,
    started_at: Option<i64>,
}

impl ListedProcess {
    fn is_running(&self) -> bool {
        let mut processes = self.pids.iter().filter_map(|pid| Pid::from_raw(*pid));
        processes.any(|pid| test_kill_process(pid).is_ok())
    }
}

impl ServiceJobs {
    /// `cli` must reach the runtime's own daemon.
    pub fn new(cli: Cli) -> Self {
        Self {
            cli,
            listed: Mutex::default(),
        }
    }

    /// Asking OMP takes a process, so that is done only after a call that may have changed something.
    pub async fn jobs(&self, seen: &ServiceActivity) -> Vec<BackgroundJob> {
        let mut listed = self.listed.lock().await;
        if listed.changes != seen.changes
            && let Some(listing) = self.cli.json::<ProcessList>(&["ps", "--json", "--all"]).await
        {
            let units = listing.reports.into_iter().flat_map(|report| report.units);
            listed.units = units.filter(|unit| unit.kind == "proc").collect();
            listed.changes = seen.changes;
        }
        listed.units.retain(ListedProcess::is_running);
        let job = |unit: &ListedProcess| BackgroundJob {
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
        let stop = ["ps", "stop", &id, "--timeout", STOP_GRACE];
        match self.cli.run(&stop, limits::RUNTIME_START).await {
            Some(_) => Ok(true),
            None => Err(RuntimeError::Failed(format!("OMP could not stop the service {name}"))),
        }
    }
}
