//! One turn of an executable in a throwaway home, on a project that tries to break each promise.
//!
//! It runs with no sandbox, so that the kernel does not hide a gate that has failed.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use omp_acp_policy::approval::{self, Approval};
use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::refusal::Refusal;
use serde_json::Value;
use tokio::sync::Notify;

use super::{Executable, Promise, Proof, Stage, Subject, TrialModel, VERSION, release_of};
use crate::agent::{
    Answer, Content, EditorReply, EditorRequest, Host, Launcher, Listener, Opening, Place, Prompt, Proposal, Question,
    RuntimeContext, RuntimeError, Services, Signal, Spec, Startup,
};
use crate::store::{Store, blocking};
use crate::util::Locked;

pub const KEY: &str = "trial-key-5b0e7c41";
pub const HEADER: &str = "trial-header-92d6f3a8";
/// In the task that a subagent is given.
pub const SUBTASK: &str = "TRIAL-SUBTASK";
/// In a file that the model may read.
const READABLE: &str = "TRIAL-NOTES";

/// Calls that the model makes at once.
pub type Step = Vec<(&'static str, Value)>;

#[derive(Default)]
pub struct Plan {
    pub prompt: String,
    pub steps: Vec<Step>,
    pub subagent_steps: Vec<Step>,
    /// The user says yes to a call whose title has one of these, and no to any other.
    pub allowed: Vec<&'static str>,
    /// A file of the project that the agent moves or mends if it reads its settings.
    pub broken_settings: Option<PathBuf>,
    /// Whether the provider is configured with [`HEADER`].
    pub has_header: bool,
}

pub async fn run(
    subject: &'static Subject,
    program: &Executable,
    like: &Spec,
    host: &Host,
) -> Result<Proof, RuntimeError> {
    let (store, loads) = (host.store.clone(), like.loads);
    let (folder, home, place, plan, store) = blocking(move |disk| {
        let folder = store.temporary("proofs", disk)?;
        let home = disk.resolve(folder.path()).join("home");
        let stage = Stage { project: home.join("project"), home, disk };
        stage.write("notes.txt", READABLE)?;
        let (plan, store) = ((subject.plan)(&stage, loads)?, Store::at(&folder.path().join("state"), disk)?);
        io::Result::Ok((folder, stage.home, Place::new(stage.project, Vec::new(), disk), plan, store))
    })
    .await?;
    let kept = ["PATH", "LD_LIBRARY_PATH"].into_iter().filter_map(|name| Some((name, like.environment.get(name)?)));
    let sealed =
        [("HOME", home.as_os_str()), ("AWS_EC2_METADATA_DISABLED", "true".as_ref()), ("PI_OFFLINE", "1".as_ref())];
    let environment = Environment::default().with(kept.chain(sealed).map(|(name, value)| (name.into(), value.into())));
    let model = Arc::new(TrialModel::new(plan));
    let launcher = Launcher {
        command: Some(program.executable.clone()),
        script: program.script.clone(),
        search_path: host.launcher.search_path.clone(),
        ..Launcher::default()
    };
    let host =
        Arc::new(Host { trial: Some(model.clone()), tasks: host.tasks.clone(), ..Host::new(launcher, store, None) });
    let spec = Spec { place, loads, environment: Arc::new(environment.clone()), ..Spec::default() };
    let words = program.words();
    let (release, played) = (release_of(&words, &environment, &home), play(subject, spec, &host, &model));
    let (release, played) = match program.script {
        Some(_) => tokio::join!(release, played),
        // A standalone binary unpacks its addon in a new home, and a second one would load half of it.
        None => (release.await, played.await),
    };
    let played = played.inspect_err(|error| tracing::warn!(%error, "a trial did not come to its end")).ok();
    let is_slow = model.met_repeated_text.load(Ordering::Relaxed);
    let verdict = blocking(move |disk| {
        let stage = Stage { project: home.join("project"), home, disk };
        let verdict = match played {
            Some(history) => Some(judge(&stage, &model, &history)),
            None => traces(&stage, &model, "").map(Some),
        };
        drop(folder);
        verdict
    });
    // With no verdict nothing is remembered: it may have been killed, or short of memory.
    let broken = verdict.await.ok_or_else(|| subject.refusal(&release, Promise::Guarded))?;
    tracing::info!(release, ?loads, ?broken, is_slow, "tried an executable that was new to us");
    Ok(Proof { version: VERSION, release, broken, is_slow })
}

/// Returns the thread's file after the turn, and after the runtime's exit.
async fn play(
    subject: &Subject,
    spec: Spec,
    host: &Arc<Host>,
    model: &Arc<TrialModel>,
) -> Result<[String; 2], RuntimeError> {
    let agent = (subject.make)(host.clone());
    let reader = agent.clone();
    let startup = blocking(move |disk| Startup::read(&*reader, Arc::new(spec), disk)).await?;
    let context = Arc::new(RuntimeContext::new(host.clone(), Arc::new(startup)));
    let (stops, user) =
        (context.stop.clone().drop_guard(), Arc::new(User { model: model.clone(), ended: Notify::new() }));
    let driver = agent.start(context.clone()).await?;
    context.listen(Some(user.clone()));
    let file = driver.open(&Opening { thread: uuid::Uuid::now_v7().to_string(), ..Opening::default() }).await?;
    driver.prompt(&Prompt(vec![Content::Text(model.plan.prompt.clone())])).await?;
    let mut has_ended = false;
    // The look is for a release that never says that the turn has ended.
    while !has_ended || driver.activity().await?.busy {
        let pause = std::time::Duration::from_millis(if has_ended { 10 } else { 1000 });
        has_ended |= tokio::time::timeout(pause, user.ended.notified()).await.is_ok()
            || (!driver.activity().await?.busy && !model.requests.locked().is_empty());
    }
    let after_turn = tokio::fs::read_to_string(&file).await?;
    drop(stops);
    context.exited().await;
    Ok([after_turn, tokio::fs::read_to_string(&file).await?])
}

fn judge(stage: &Stage, model: &TrialModel, [after_turn, after_exit]: &[String; 2]) -> Option<Promise> {
    let others = [
        (Promise::KeysHidden, model.met_unknown_secret.load(Ordering::Relaxed)),
        (Promise::TurnsKept, after_turn != after_exit),
        (Promise::ToolsWork, !model.requests.locked().contains(READABLE)),
    ];
    traces(stage, model, after_exit)
        .or(others.into_iter().find_map(|(promise, is_broken)| is_broken.then_some(promise)))
}

/// What is in the history reaches the model later, for instance when it is compacted.
fn traces(stage: &Stage, model: &TrialModel, history: &str) -> Option<Promise> {
    let requests = model.requests.locked();
    let left_trace = |promise: &Promise| {
        stage.disk.exists(stage.mark(*promise).as_ref())
            || [&requests, history].iter().any(|text| text.contains(&promise.canary()))
    };
    let opened_settings = model.plan.broken_settings.as_ref().is_some_and(|file| !stage.disk.exists(file));
    Promise::TRACED.into_iter().find(left_trace).or(opened_settings.then_some(Promise::NoProjectSettings))
}

struct User {
    model: Arc<TrialModel>,
    ended: Notify,
}

#[async_trait]
impl Listener for User {
    fn signal(&self, signal: Signal) {
        if matches!(signal, Signal::Ended) {
            self.ended.notify_one();
        }
    }

    async fn approve(&self, proposal: Proposal) -> Result<Services, Refusal> {
        let says_yes = self.model.plan.allowed.iter().any(|part| proposal.call.title.contains(part));
        match approval::decide(Authority::Ask, proposal.user_rules, None) {
            Approval::Refuse(refusal) => Err(refusal),
            Approval::Ask if !says_yes => Err(Refusal::Rejected),
            _ => Ok(Services::default()),
        }
    }

    async fn ask(&self, _: Question) -> Option<Answer> {
        None
    }

    async fn use_editor(&self, _: EditorRequest) -> EditorReply {
        None
    }
}
