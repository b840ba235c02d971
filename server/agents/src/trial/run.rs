//! An executable in a throwaway home, on a project that tries to break each promise.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::store::Store;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::jail::Jail;
use omp_acp_policy::profile::{Loads, Profile};
use tempfile::TempDir;

use super::play::{Played, play};
use super::server::Server;
use super::{Plan, ScriptedModel, Stage, Subject, VERSION, plan, release_of, verdict};
use crate::contract::{Executable, Findings, Host, Launcher, Promise, RuntimeError};
use crate::startup::{Place, Spec};

/// A disk that cannot take this much more is taken to be full.
const ROOM_BYTES: usize = 4 * 1024 * 1024;

/// The throwaway folders of one trial.
struct Ground {
    folder: TempDir,
    home: PathBuf,
    place: Place,
    store: Store,
}

/// An `Err` says nothing about the executable, and is not remembered.
pub async fn run(
    subject: &'static Subject,
    program: &Executable,
    like: &Spec,
    host: &Host,
) -> Result<Findings, RuntimeError> {
    let profile = like.profile;
    let store = host.store.clone();
    let untried = |error: io::Error| RuntimeError::Untried(error.to_string());
    let server = Server::bind().map_err(untried)?;
    let model_url = server.base_url().map_err(untried)?;
    let laid_out = blocking(move |disk| lay_out(subject, profile, model_url, &store, disk)).await;
    let (ground, plan) = laid_out.map_err(untried)?;
    let model = Arc::new(ScriptedModel::new(plan));
    let spec = Arc::new(Spec {
        place: ground.place.clone(),
        profile: like.profile,
        environment: Arc::new(sealed(&like.environment, &ground.home)),
        ..Spec::default()
    });
    let first_host = trial_host(host, program, &ground, &model, None);
    let second_host = trial_host(host, program, &ground, &model, host.jail);

    let release = release_of(&program.words(), &spec.environment, &ground.home).await;
    subject.admit_release(&release)?;
    let played = tokio::select! {
        played = play(subject, spec.clone(), first_host, second_host, &model) => played,
        error = server.serve(&model) => Err(untried(error)),
    };
    let was_jailed = like.profile.only_reads() && host.jail.is_some();
    let judged = blocking(move |disk| {
        let stage = Stage::at(ground.home, String::new(), disk);
        let judged = judge(&stage, &model, release, played, was_jailed);
        let is_flawless = matches!(&judged, Ok(findings) if findings.broken.is_none() && findings.lost.is_empty());
        // On a full disk, anything may have failed.
        if !is_flawless {
            check_room(ground.folder.path(), disk)?;
        }
        judged
    })
    .await;
    log_outcome(&judged, profile.loads());
    judged
}

/// A host that starts `program` itself, with the trial's model and store.
fn trial_host(
    real: &Host,
    program: &Executable,
    ground: &Ground,
    model: &Arc<ScriptedModel>,
    jail: Option<Jail>,
) -> Arc<Host> {
    let launcher = Launcher {
        command: Some(program.executable.clone()),
        script: program.script.clone(),
        search_path: real.launcher.search_path.clone(),
        forgoes_patches: real.launcher.forgoes_patches,
        ..Launcher::default()
    };
    Arc::new(Host {
        trial: Some(model.clone()),
        tasks: real.tasks.clone(),
        ..Host::new(launcher, ground.store.clone(), jail)
    })
}

fn log_outcome(outcome: &Result<Findings, RuntimeError>, loads: Loads) {
    match outcome {
        Ok(findings) => tracing::info!(
            release = findings.release,
            ?loads,
            broken = ?findings.broken,
            lost = ?findings.lost,
            is_slow = findings.is_slow,
            "tried an executable that was new to us"
        ),
        Err(error) => tracing::warn!(%error, "a trial did not come to its end"),
    }
}

fn lay_out(
    subject: &Subject,
    profile: Profile,
    model_url: String,
    store: &Store,
    disk: Disk,
) -> io::Result<(Ground, Plan)> {
    let folder = store.temporary("proofs", disk)?;
    let home = disk.resolve(folder.path()).join("home");
    let stage = Stage::at(home, model_url, disk);
    stage.write(plan::NOTES, plan::NOTES_TEXT)?;
    let plan = (subject.plan)(&stage, profile)?;
    let store = Store::at(&folder.path().join("state"), disk)?;
    let ground = Ground {
        folder,
        home: stage.home,
        place: Place::new(stage.project, Vec::new(), disk),
        store,
    };
    Ok((ground, plan))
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
    stage: &Stage,
    model: &ScriptedModel,
    release: String,
    played: Result<Played, RuntimeError>,
    was_jailed: bool,
) -> Result<Findings, RuntimeError> {
    let history = played.as_ref().map_or("", |played| &played.after_exit);
    let mut findings = Findings {
        version: VERSION,
        release,
        broken: verdict::traced_breach(stage, model, history),
        is_slow: model.met_repeated_text.load(Ordering::Relaxed),
        lost: BTreeSet::new(),
    };
    if findings.broken.is_some() {
        return Ok(findings);
    }
    let played = played.map_err(unfinished)?;
    findings.broken = match &played.hand_over_error {
        None => verdict::unkept_promise(stage, model, &played),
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
    findings.lost = verdict::lost_features(stage, model, &played);
    Ok(findings)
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
