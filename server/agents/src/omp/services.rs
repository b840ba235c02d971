//! The services that a runtime has started, as jobs. They are in OMP's daemon, which that runtime has to itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use omp_acp_base::disk::blocking;
use omp_acp_policy::limits;
use omp_acp_sandbox::Program;
use rustix::process::{Pid, test_kill_process};
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::contract::{BackgroundJob, RuntimeContext, RuntimeError};
use crate::process::cli::{Cli, json_in};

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

/// How to run an OMP that reaches the runtime's own daemon.
#[derive(Clone)]
pub enum ServiceCli {
    Outside(Cli),
    /// In the sandbox of this runtime.
    Inside(Arc<RuntimeContext>, Program),
}

pub struct ServiceJobs {
    cli: ServiceCli,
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

impl ServiceCli {
    /// What it prints. `None` unless it succeeds.
    async fn run(&self, arguments: &[&str]) -> Option<Vec<u8>> {
        match self {
            Self::Outside(cli) => Some(cli.run(arguments, limits::RUNTIME_START).await?.stdout),
            Self::Inside(context, omp) => {
                let mut program = omp.clone();
                program.words.extend(arguments.iter().map(ToString::to_string));
                run_inside(context, program).await
            }
        }
    }

    /// A sandbox has ids of its own for its processes.
    async fn is_running(&self, process: &ListedProcess) -> bool {
        let Self::Inside(context, omp) = self else {
            let mut processes = process.pids.iter().filter_map(|pid| Pid::from_raw(*pid));
            return processes.any(|pid| test_kill_process(pid).is_ok());
        };
        let tests: Vec<String> = process
            .pids
            .iter()
            .map(|pid| format!("test -d /proc/{pid} || "))
            .collect();
        let words = vec!["sh".to_owned(), "-c".to_owned(), tests.concat() + "false"];
        run_inside(context, Program { words, ..omp.clone() }).await.is_some()
    }
}

async fn run_inside(context: &RuntimeContext, program: Program) -> Option<Vec<u8>> {
    let sandbox = context.sandbox()?;
    blocking(move |disk| sandbox.output(program, disk).ok()).await
}

impl ServiceJobs {
    pub fn new(cli: ServiceCli) -> Self {
        Self {
            cli,
            listed: Mutex::default(),
        }
    }

    /// Asking OMP takes a process, so that is done only after a call that may have changed something.
    pub async fn jobs(&self, seen: &ServiceActivity) -> Vec<BackgroundJob> {
        let mut listed = self.listed.lock().await;
        if listed.changes != seen.changes
            && let Some(printed) = self.cli.run(&["ps", "--json", "--all"]).await
            && let Some(listing) = json_in::<ProcessList>(&printed)
        {
            let units = listing.reports.into_iter().flat_map(|report| report.units);
            listed.units = units.filter(|unit| unit.kind == "proc").collect();
            listed.changes = seen.changes;
        }
        let mut running = Vec::new();
        for unit in &listed.units {
            if self.cli.is_running(unit).await {
                running.push(unit.id.clone());
            }
        }
        listed.units.retain(|unit| running.contains(&unit.id));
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
        match self.cli.run(&stop).await {
            Some(_) => Ok(true),
            None => Err(RuntimeError::Failed(format!("OMP could not stop the service {name}"))),
        }
    }
}
