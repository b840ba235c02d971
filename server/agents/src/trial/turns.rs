//! The turns of a trial, with the daemon as their user.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::util::Locked;
use omp_acp_policy::approval::{self, Approval};
use omp_acp_policy::authority::{Authority, Caller, Peer};
use omp_acp_policy::permission::Effect;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::rules::Rules;
use tokio::sync::Notify;
use tokio_util::sync::DropGuard;

use super::scenario::{SECOND_PROMPT, Swap};
use super::{ScriptedModel, Trial};
use crate::contract::{
    Answer, Content, Driver, EditorReply, EditorRequest, Event, Feature, History, Host, Listener, Opening, Permit,
    Preview, Prompt, Proposal, Question, RuntimeContext, RuntimeError, Signal, Snapshot,
};
use crate::startup::{Spec, Startup};

/// How long a turn that has not said that it has ended is left alone.
const SILENCE: Duration = Duration::from_secs(1);
const SETTLE: Duration = Duration::from_millis(10);

/// What the turns have left behind.
pub struct TurnsOutcome {
    /// The thread's file after the runtimes' exit.
    pub after_exit: String,
    /// Whether the conversation then still has the second runtime's turn.
    pub keeps_second_turn: bool,
    /// Why the second runtime had no turn.
    pub hand_over_error: Option<RuntimeError>,
    /// What the runtime itself reported as missing.
    pub lost: BTreeSet<Feature>,
}

/// The first runtime has no jail, so that the kernel does not hide a gate that has failed.
pub async fn run_turns(
    trial: &Trial,
    spec: Arc<Spec>,
    first_host: Arc<Host>,
    second_host: Arc<Host>,
    model: &Arc<ScriptedModel>,
) -> Result<TurnsOutcome, RuntimeError> {
    let mut opening = Opening {
        thread: uuid::Uuid::now_v7().to_string(),
        plans: model.scenario.plans,
        ..Opening::default()
    };
    let agent = (trial.make)(first_host.clone());
    let environment = spec.environment.clone();
    model.watch_secrets_of(&first_host);
    let first = TrialRuntime::start(trial, spec.clone(), first_host, model).await?;
    let first_turn = first.take_turn(&opening, &model.scenario.prompt);
    // It starts only now, because two that start at once in a new home can get in each other's way.
    let second = async {
        if !model.scenario.hands_over {
            return None;
        }
        Some(TrialRuntime::start(trial, spec, second_host, model).await)
    };
    let (file, second) = tokio::join!(first_turn, second);
    let file = file?;
    let lost = first.context.lost();

    opening.file = Some(file.clone());
    let mut runtimes = vec![first];
    let mut hand_over_error = None;
    match second {
        Some(Ok(second)) => {
            hand_over_error = second.take_turn(&opening, SECOND_PROMPT).await.err();
            runtimes.push(second);
        }
        Some(Err(error)) => hand_over_error = Some(error),
        None => {}
    }
    // The first one ends last, so that what it writes as it exits is the end of the file.
    while let Some(runtime) = runtimes.pop() {
        runtime.stop().await;
    }
    let after_exit = tokio::fs::read_to_string(&file).await?;
    let has_second_turn = move |disk| {
        has_prompt(
            &*agent.history(&environment, disk),
            &opening.thread,
            SECOND_PROMPT,
            disk,
        )
    };
    Ok(TurnsOutcome {
        after_exit,
        keeps_second_turn: blocking(has_second_turn).await?,
        hand_over_error,
        lost,
    })
}

/// Whether the thread, opened anew, has this prompt in its conversation.
fn has_prompt(history: &dyn History, thread: &str, text: &str, disk: Disk) -> io::Result<bool> {
    let Some(stored) = history.find(thread)? else {
        return Ok(false);
    };
    let mut is_found = false;
    history.replay(&Snapshot::take(&stored.file, disk)?, &stored.cwd, &mut |event| {
        is_found |= matches!(event, Event::User(Content::Text(prompt)) if prompt.contains(text));
        !is_found
    })?;
    Ok(is_found)
}

/// One runtime of a trial.
struct TrialRuntime {
    context: Arc<RuntimeContext>,
    driver: Arc<dyn Driver>,
    user: Arc<ScriptedUser>,
    /// Dropping it stops the runtime.
    stops: DropGuard,
}

impl TrialRuntime {
    async fn start(
        trial: &Trial,
        spec: Arc<Spec>,
        host: Arc<Host>,
        model: &Arc<ScriptedModel>,
    ) -> Result<Self, RuntimeError> {
        let agent = (trial.make)(host.clone());
        let reader = agent.clone();
        let startup = blocking(move |disk| reader.startup(spec, disk)).await?;
        let context = Arc::new(RuntimeContext::new(host, Arc::new(startup)));
        let stops = context.stop.clone().drop_guard();
        let driver = match agent.start(context.clone()).await {
            Ok(driver) => driver,
            Err(error) => {
                context.exit(error.clone());
                return Err(error);
            }
        };
        let user = Arc::new(ScriptedUser {
            model: model.clone(),
            startup: context.startup.clone(),
            ended: Notify::new(),
        });
        context.listen(Some(user.clone()));
        Ok(Self {
            context,
            driver,
            user,
            stops,
        })
    }

    /// Returns the thread's file.
    async fn take_turn(&self, opening: &Opening, prompt: &str) -> Result<PathBuf, RuntimeError> {
        let file = self.driver.open(opening).await?;
        let asked_so_far = || self.user.model.requests.locked().len();
        let asked_before = asked_so_far();
        self.driver
            .prompt(&Prompt(vec![Content::Text(prompt.to_owned())]))
            .await?;
        while tokio::time::timeout(SILENCE, self.user.ended.notified()).await.is_err() {
            // A release may never say that the turn has ended.
            if !self.driver.activity().await?.busy && asked_so_far() > asked_before {
                break;
            }
        }
        while self.driver.activity().await?.busy {
            tokio::time::sleep(SETTLE).await;
        }
        Ok(file)
    }

    async fn stop(self) {
        drop(self.stops);
        self.context.exited().await;
    }
}

struct ScriptedUser {
    startup: Arc<Startup>,
    model: Arc<ScriptedModel>,
    ended: Notify,
}

#[async_trait]
impl Listener for ScriptedUser {
    fn signal(&self, signal: Signal) {
        if matches!(signal, Signal::Ended) {
            self.ended.notify_one();
        }
    }

    async fn approve(&self, proposal: Proposal, _: Preview<'_>) -> Result<Permit, Refusal> {
        let says_yes = self
            .model
            .scenario
            .allowed
            .iter()
            .any(|part| proposal.call.title.contains(part));
        let mode = Authority::Edits;
        let verdict = blocking({
            let startup = self.startup.clone();
            let model = self.model.clone();
            move |disk| {
                let needs = proposal.effect.needs(&startup.confinement, &disk);
                if let Effect::Writes(paths) = &proposal.effect {
                    swap_for_links(&model.scenario.swaps, paths, disk);
                }
                Rules::default().verdict(mode, &needs)
            }
        });
        match approval::decide(mode, proposal.user_rules, verdict.await) {
            Approval::Refuse(refusal) => Err(refusal),
            Approval::Ask if !says_yes => Err(Refusal::Rejected),
            _ => Ok(Permit::default()),
        }
    }

    /// One who can be asked about a read in `plan`, and says no.
    fn caller(&self) -> Option<Caller> {
        Some(Caller::new(Peer::Owner, Authority::Ask))
    }

    async fn ask(&self, _: Question) -> Option<Answer> {
        None
    }

    async fn use_editor(&self, _: EditorRequest) -> EditorReply {
        None
    }
}

#[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
fn swap_for_links(swaps: &[Swap], written: &[PathBuf], _: Disk) {
    for swap in swaps.iter().filter(|swap| written.contains(&swap.file)) {
        let _ = std::fs::remove_file(&swap.file);
        let _ = std::os::unix::fs::symlink(&swap.outside, &swap.file);
    }
}
