//! One runtime, from the moment it is asked for until its processes are gone.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use omp_acp_agents::contract::{
    Activity, Agent, BackgroundJob, Catalog, Driver, Listener, Prompt, RuntimeContext, RuntimeError,
};
use omp_acp_agents::startup::Startup;
use omp_acp_base::disk::{Stamp, blocking};
use omp_acp_base::util::{Locked, code_span};
use omp_acp_policy::limits;
use tokio::sync::SetOnce;

use super::slots::Statefulness;
use super::{Ending, RuntimeId, stateless};

/// The thread that a runtime works for, as the pool sees it.
pub trait ServedThread: Listener {
    /// The runtime has ended while it had work in the background, or held state. It must not block.
    fn jobs_ended(&self, text: String);
}

/// A thread's file as a runtime has left it.
pub struct LeftFile {
    pub path: PathBuf,
    pub stamp: Stamp,
}

/// What is known of a runtime between its turns.
#[derive(Default)]
struct LastKnown {
    thread: Option<Arc<dyn ServedThread>>,
    left_file: Option<LeftFile>,
    /// Whether it had work of its own when last asked.
    has_background: bool,
    jobs: Vec<BackgroundJob>,
    /// The jobs at the latest look that found it idle with work of its own. A busy one lists its running command too.
    background_work: Option<Vec<BackgroundJob>>,
    statefulness: Statefulness,
    has_failed_login: bool,
}

pub struct Runtime {
    pub id: RuntimeId,
    pub startup: Arc<Startup>,
    pub context: Arc<RuntimeContext>,
    driver: SetOnce<Arc<dyn Driver>>,
    known: Mutex<LastKnown>,
}

impl Runtime {
    pub(super) fn start(id: RuntimeId, agent: Arc<dyn Agent>, startup: Arc<Startup>) -> Arc<Self> {
        let context = Arc::new(RuntimeContext::new(agent.host().clone(), startup.clone()));
        Self::starting(id, startup, context.clone(), async move { agent.start(context).await })
    }

    /// The same process as a new runtime in another place.
    pub(super) fn moved(self: Arc<Self>, id: RuntimeId, startup: Arc<Startup>) -> Arc<Self> {
        Self::starting(id, startup.clone(), self.context.clone(), async move {
            let driver = self.driver().await?;
            driver.enter(&startup).await?;
            Ok(driver)
        })
    }

    fn starting(
        id: RuntimeId,
        startup: Arc<Startup>,
        context: Arc<RuntimeContext>,
        start: impl Future<Output = Result<Arc<dyn Driver>, RuntimeError>> + Send + 'static,
    ) -> Arc<Self> {
        let runtime = Arc::new(Self {
            id,
            startup,
            context,
            driver: SetOnce::new(),
            known: Mutex::default(),
        });
        runtime.context.host.tasks.spawn(runtime.clone().await_start(start));
        runtime
    }

    async fn await_start(self: Arc<Self>, start: impl Future<Output = Result<Arc<dyn Driver>, RuntimeError>>) {
        let in_time = tokio::time::timeout(limits::RUNTIME_START, start);
        let cause = match self.context.stop.run_until_cancelled(in_time).await {
            Some(Ok(Ok(driver))) => {
                let _ = self.driver.set(driver);
                return;
            }
            Some(Ok(Err(error))) => error,
            Some(Err(_)) => RuntimeError::Start(format!("it was not ready in {:?}", limits::RUNTIME_START)),
            None => RuntimeError::Start("it was stopped".to_owned()),
        };
        self.context.exit(cause);
    }

    /// `None` while it is starting.
    pub fn started(&self) -> Option<&Arc<dyn Driver>> {
        self.driver.get()
    }

    /// Waits until it has started.
    pub async fn driver(&self) -> Result<Arc<dyn Driver>, RuntimeError> {
        tokio::select! {
            biased;
            cause = self.context.exited() => Err(cause),
            driver = self.driver.wait() => Ok(driver.clone()),
        }
    }

    /// From now on its signals and its questions go to this thread.
    pub fn serve(&self, thread: Arc<dyn ServedThread>) {
        self.context.listen(Some(thread.clone()));
        self.known.locked().thread = Some(thread);
    }

    pub fn stop_serving(&self) {
        self.context.listen(None);
        self.known.locked().thread = None;
    }

    pub async fn activity(&self) -> Result<Activity, RuntimeError> {
        let activity = self.driver().await?.activity().await?;
        let mut known = self.known.locked();
        known.has_background = activity.background;
        known.jobs.clone_from(&activity.jobs);
        if !activity.background {
            known.background_work = None;
        } else if !activity.busy {
            known.background_work = Some(activity.jobs.clone());
        }
        Ok(activity)
    }

    /// As it has last reported them.
    pub fn jobs(&self) -> Vec<BackgroundJob> {
        self.known.locked().jobs.clone()
    }

    pub(super) fn has_background(&self) -> bool {
        self.known.locked().has_background
    }

    /// It has been allowed a call that may leave something in it, such as a variable or a process.
    pub fn note_state(&self) {
        self.known.locked().statefulness = Statefulness::Stateful;
    }

    /// It is about to get this prompt. At read-only, a command that would change the runtime is refused.
    pub fn note_prompt(&self, prompt: &Prompt, catalog: &Catalog) {
        if !self.startup.spec.profile.only_reads() && !stateless::prompt_leaves_nothing(prompt, catalog) {
            self.note_state();
        }
    }

    /// A provider has refused its key, which it would send again.
    pub fn note_failed_login(&self) {
        self.known.locked().has_failed_login = true;
    }

    pub(super) fn take_failed_login(&self) -> bool {
        std::mem::take(&mut self.known.locked().has_failed_login)
    }

    pub(super) fn statefulness(&self) -> Statefulness {
        self.known.locked().statefulness
    }

    /// Whether an editor has its thread open.
    pub(super) fn is_followed(&self) -> bool {
        self.context.listener().is_some_and(|thread| thread.is_followed())
    }

    /// If the file is the same at the next turn, nobody else has written it, and it need not be read again.
    pub async fn note_left_file(&self, path: PathBuf) {
        let left = blocking(move |disk| {
            let stamp = disk.stamp(&path)?;
            Some(LeftFile { path, stamp })
        })
        .await;
        self.known.locked().left_file = left;
    }

    pub fn take_left_file(&self) -> Option<LeftFile> {
        self.known.locked().left_file.take()
    }

    /// Its thread is told if background work or state ends with it. In a turn, the turn's failure says that.
    pub(super) fn stop(&self, ending: &Ending, is_in_turn: bool) {
        self.context.stop.cancel();
        let known = std::mem::take(&mut *self.known.locked());
        let Some(thread) = known.thread else { return };
        let Some(reason) = ending.reason() else { return };
        if let Some(jobs) = known.background_work {
            thread.jobs_ended(ended_work(&jobs, reason));
        } else if known.statefulness == Statefulness::Stateful && ending.takes_state_by_force() && !is_in_turn {
            thread.jobs_ended(format!(
                "This thread goes on in a new runtime, because {reason}. The conversation is kept. Variables of `eval` \
                 and of the shell, running programs, and what slash commands had switched on are gone."
            ));
        }
    }
}

fn ended_work(jobs: &[BackgroundJob], reason: &str) -> String {
    let labels: Vec<String> = jobs.iter().map(|job| code_span(&job.label)).collect();
    if labels.is_empty() {
        format!("The work in the background has ended, because {reason}.")
    } else {
        format!(
            "The work in the background has ended, because {reason}: {}.",
            labels.join(", ")
        )
    }
}
