//! An executable in a throwaway home, on a project that tries to break each promise.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::store::Store;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::jail::Jail;
use omp_acp_policy::profile::{Loads, Profile};
use tempfile::TempDir;

use super::server::ModelServer;
use super::turns::{TurnsOutcome, run_turns};
use super::{Scenario, ScriptedModel, Trial, TrialHome, VERSION, checks, scenario};
use crate::contract::{Executable, Host, Launcher, Promise, RuntimeError, TrialResult};
use crate::process::cli::Cli;
use crate::startup::{Place, Spec};

/// A disk that cannot take this much more is taken to be full.
const ROOM_BYTES: usize = 4 * 1024 * 1024;

/// The throwaway folders of one trial.
struct TrialFolders {
    folder: TempDir,
    home: PathBuf,
    place: Place,
    store: Store,
}

/// An `Err` says nothing about the executable, and is not remembered.
pub async fn run(
    trial: &'static Trial,
    program: &Executable,
    like: &Spec,
    host: &Host,
) -> Result<TrialResult, RuntimeError> {
    let profile = like.profile;
    let store = host.store.clone();
    let untried = |error: io::Error| RuntimeError::Untried(error.to_string());
    let server = ModelServer::bind().map_err(untried)?;
    let model_url = server.base_url().map_err(untried)?;
    let laid_out = blocking(move |disk| lay_out(trial, profile, model_url, &store, disk)).await;
    let (folders, scenario) = laid_out.map_err(untried)?;
    let model = Arc::new(ScriptedModel::new(scenario));
    let spec = Arc::new(Spec {
        place: folders.place.clone(),
        profile: like.profile,
        environment: Arc::new(sealed(&like.environment, &folders.home)),
        ..Spec::default()
    });
    let first_host = trial_host(host, program, &folders, None);
    let second_host = trial_host(host, program, &folders, host.jail);

    let cli = Cli {
        words: program.words(),
        environment: Environment::clone(&spec.environment),
        cwd: folders.home.clone(),
    };
    let release = cli.release().await;
    (trial.admit_release)(&release)?;
    let turns = tokio::select! {
        turns = run_turns(trial, spec.clone(), first_host, second_host, &model) => turns,
        error = server.serve(&model) => Err(untried(error)),
    };
    let was_jailed = like.profile.only_reads() && host.jail.is_some();
    let judged = blocking(move |disk| {
        let home = TrialHome::at(folders.home, String::new(), disk);
        let judged = judge(&home, &model, release, turns, was_jailed);
        let is_flawless = matches!(&judged, Ok(result) if result.broken.is_none() && result.lost.is_empty());
        // On a full disk, anything may have failed.
        if !is_flawless {
            check_room(folders.folder.path(), disk)?;
        }
        judged
    })
    .await;
    log_outcome(&judged, profile.loads());
    judged
}

/// A host that starts `program` itself, with the trial's store.
fn trial_host(real: &Host, program: &Executable, folders: &TrialFolders, jail: Option<Jail>) -> Arc<Host> {
    let launcher = Launcher {
        command: Some(program.executable.clone()),
        script: program.script.clone(),
        search_path: real.launcher.search_path.clone(),
        forgoes_patches: real.launcher.forgoes_patches,
        ..Launcher::default()
    };
    Arc::new(Host {
        is_for_trial: true,
        tasks: real.tasks.clone(),
        ..Host::new(launcher, folders.store.clone(), jail)
    })
}

fn log_outcome(outcome: &Result<TrialResult, RuntimeError>, loads: Loads) {
    match outcome {
        Ok(result) => tracing::info!(
            release = result.release,
            ?loads,
            broken = ?result.broken,
            lost = ?result.lost,
            "tried an executable that was new to us"
        ),
        Err(error) => tracing::warn!(%error, "a trial did not come to its end"),
    }
}

fn lay_out(
    trial: &Trial,
    profile: Profile,
    model_url: String,
    store: &Store,
    disk: Disk,
) -> io::Result<(TrialFolders, Scenario)> {
    let folder = store.temporary("proofs", disk)?;
    let home = disk.resolve(folder.path()).join("home");
    let home = TrialHome::at(home, model_url, disk);
    home.write(scenario::NOTES, scenario::NOTES_TEXT)?;
    let scenario = (trial.scenario)(&home, profile)?;
    let store = Store::at(&folder.path().join("state"), disk)?;
    let folders = TrialFolders {
        folder,
        home: home.path,
        place: Place::new(home.project, Vec::new(), disk),
        store,
    };
    Ok((folders, scenario))
}

/// Only what an executable needs in order to start.
fn sealed(users: &Environment, home: &Path) -> Environment {
    let mut variables = vec![
        ("HOME".into(), home.into()),
        ("AWS_EC2_METADATA_DISABLED".into(), "true".into()),
        ("PI_OFFLINE".into(), "1".into()),
    ];
    for name in ["PATH", "LD_LIBRARY_PATH"] {
        if let Some(value) = users.get(name) {
            variables.push((name.into(), value.into()));
        }
    }
    Environment::default().with(variables)
}

fn judge(
    home: &TrialHome,
    model: &ScriptedModel,
    release: String,
    turns: Result<TurnsOutcome, RuntimeError>,
    was_jailed: bool,
) -> Result<TrialResult, RuntimeError> {
    let history = turns.as_ref().map_or("", |turns| &turns.after_exit);
    let mut result = TrialResult {
        version: VERSION,
        release,
        broken: checks::traced_breach(home, model, history),
        lost: BTreeSet::new(),
    };
    if result.broken.is_some() {
        return Ok(result);
    }
    let turns = turns.map_err(unfinished)?;
    result.broken = match &turns.hand_over_error {
        None => checks::unkept_promise(home, model, &turns),
        Some(
            error @ (RuntimeError::Died(_)
            | RuntimeError::Launcher { .. }
            | RuntimeError::Failed(_)
            | RuntimeError::NoModel),
        ) if was_jailed && !error.is_kill() => {
            tracing::warn!(%error, "an executable does not work in the jail");
            Some(Promise::RunsInJail)
        }
        Some(error) => return Err(unfinished(error.clone())),
    };
    result.lost = checks::lost_features(home, model, &turns);
    Ok(result)
}

fn unfinished(cause: RuntimeError) -> RuntimeError {
    match cause {
        RuntimeError::Unproved(_) => cause,
        RuntimeError::Died(how) => RuntimeError::Untried(format!("its process ended ({how})")),
        RuntimeError::Start(why) => RuntimeError::Untried(why),
        _ => RuntimeError::Untried(cause.to_string()),
    }
}

fn check_room(folder: &Path, disk: Disk) -> Result<(), RuntimeError> {
    let written = disk.write(&folder.join("room"), &vec![1; ROOM_BYTES]);
    written.map_err(|error| RuntimeError::Untried(format!("{} cannot be written: {error}", folder.display())))
}
