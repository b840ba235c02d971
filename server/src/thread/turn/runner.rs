//! Carries out the steps of a turn, and holds what they have taken. It decides nothing about their order.

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use omp_acp_agents::contract::{Activity, Content, Event, Opening, Prompt, RuntimeError, Watching};
use omp_acp_base::disk::Stamp;
use omp_acp_base::store::TurnLock;
use omp_acp_base::util::{Locked, cut_title};
use omp_acp_checkpoint::{Ledger, TurnId};
use omp_acp_policy::authority::Authority;
use omp_acp_policy::profile::Profile;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::trust::Trust;
use omp_acp_policy::{commands, cost, limits};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::machine::SETTLE;
use super::{Assignment, Begun, Done, OnCancel, OpenedFile, Start, Steering, TurnStep, directories, sandbox};
use crate::pool::{Ending, Lease, Runtime};
use crate::thread::commands::plan::task as plan_task;
use crate::thread::commands::{CommandContext, OwnCommand};
use crate::thread::listener::ThreadListener;
use crate::thread::queue::Work;
use crate::thread::{Attachment, Fault, Message, Thread, ThreadView, changes, copy, plan, trust};

/// How often a turn looks whether another process has let go of the thread.
const LOCK_POLL: Duration = Duration::from_millis(50);

struct Runner {
    thread: Arc<Thread>,
    attachment: Arc<Attachment>,
    cancel: CancellationToken,
    offer: CancellationToken,
    wake: Arc<Notify>,
    /// `None` once it has been sent.
    work: Option<Work>,
    lock: Option<TurnLock>,
    inputs: Option<TurnInputs>,
    lease: Option<Lease>,
    opened: Option<ThreadInRuntime>,
    /// The prompt's turn in the thread's ledger.
    ledger_turn: Option<TurnId>,
    /// What the model is told with this prompt, of files that have gone back.
    untold: Option<String>,
    /// For an agent that does not announce its calls.
    whole_run: Option<Watching>,
}

/// What [`TurnStep::Begin`] has read.
struct TurnInputs {
    view: ThreadView,
    /// Of the thread's history.
    stamp: Option<Stamp>,
    trust: Trust,
}

struct ThreadInRuntime {
    file: PathBuf,
    /// The agent drafts a plan in its own way, and hands it in by a call.
    agent_plans: bool,
}

/// What an earlier step has left. The machine asks for no step before that one, so a lack of it is a bug.
fn from_earlier_step<T>(value: Option<T>) -> Result<T, Fault> {
    value.ok_or(Fault::Panicked)
}

fn has_command(prompt: &Prompt) -> bool {
    prompt.texts().any(|text| commands::name(text).is_some())
}

pub async fn run(thread: Arc<Thread>, start: Start) {
    let mut runner = Runner {
        thread: thread.clone(),
        attachment: start.attachment,
        cancel: start.cancel,
        offer: start.offer,
        wake: start.wake,
        work: Some(start.work),
        lock: None,
        inputs: None,
        lease: None,
        opened: None,
        ledger_turn: None,
        untold: None,
        whole_run: None,
    };
    let mut step = TurnStep::Lock;
    loop {
        let done = runner.perform_until_cancelled(step).await;
        match thread.ask(|reply| Message::StepDone(done, reply)).await {
            Ok(Some(next)) => step = next,
            Ok(None) | Err(_) => return,
        }
    }
}

impl Runner {
    async fn perform_until_cancelled(&mut self, step: TurnStep) -> Done {
        let cancel = self.cancel.clone();
        let on_cancel = step.on_cancel();
        let given_up = async {
            cancel.cancelled().await;
            match on_cancel {
                OnCancel::Interrupt => Done::Cancelled,
                OnCancel::Grace => {
                    tokio::time::sleep(limits::CANCEL_GRACE).await;
                    Done::Overdue
                }
                OnCancel::Finish => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            done = given_up => done,
            performed = AssertUnwindSafe(self.perform(step)).catch_unwind() => match performed {
                Ok(Ok(done)) => done,
                Ok(Err(fault)) => Done::Failed(fault),
                Err(_) => Done::Failed(Fault::Panicked),
            },
        }
    }

    async fn perform(&mut self, step: TurnStep) -> Result<Done, Fault> {
        match step {
            TurnStep::Lock => self.lock().await,
            TurnStep::Begin => self.begin().await,
            TurnStep::BeginPlan => {
                self.work = Some(Work::Prompt(plan::announce_carrying_out(&self.thread)));
                self.begin().await
            }
            TurnStep::RunOwnCommand => self.run_own_command().await,
            TurnStep::Lease => self.lease().await,
            TurnStep::Open => self.open().await,
            TurnStep::Send => self.send().await,
            TurnStep::Wait(longest) => self.wait(longest).await,
            TurnStep::Look => Ok(Done::Looked(self.runtime()?.activity().await?)),
            TurnStep::Steer(steering) => self.steer(steering).await,
            TurnStep::ReviewPlan => {
                plan::review_answer(&self.thread).await;
                Ok(Done::Finished)
            }
            TurnStep::Stop => self.stop().await,
            TurnStep::Abandon => self.abandon().await,
            TurnStep::Close(last_look) => self.close(last_look).await,
            TurnStep::Offer => self.offer().await,
            TurnStep::Release => Ok(self.release().await),
        }
    }

    fn runtime(&self) -> Result<&Arc<Runtime>, Fault> {
        Ok(&from_earlier_step(self.lease.as_ref())?.runtime)
    }

    /// The agent has no lock of its own, and of two turns at once it would keep only one.
    async fn lock(&mut self) -> Result<Done, Fault> {
        let mut attempts = 0;
        loop {
            let id = self.thread.id.clone();
            let locked = self
                .thread
                .threads
                .with_store(move |store, disk| store.try_lock_turn(&id, disk))
                .await;
            self.lock = locked.map_err(Fault::Store)?;
            if self.lock.is_some() {
                return Ok(Done::Finished);
            }
            // A process that tidies up holds the lock for a moment too.
            attempts += 1;
            if attempts == 2 {
                self.thread
                    .warn("Another omp-acp process is running a turn on this thread. This one follows it.");
            }
            tokio::time::sleep(LOCK_POLL).await;
        }
    }

    async fn begin(&mut self) -> Result<Done, Fault> {
        self.take_plan_task().await?;
        let thread = &self.thread;
        let environment = self.attachment.client.environment.clone();
        let stamp = thread.ask(|reply| Message::Begin(environment, reply)).await??;
        let view = thread.view().await?;
        self.admit_caller(&view)?;
        let trust = thread.threads.trust(&thread.id, &view.cwd).await;
        let begun = Begun {
            is_own_command: self.own_command(&view).is_some(),
            is_trusted: trust.is_trusted(),
        };
        if !begun.is_own_command
            && self.ledger_turn.is_none()
            && let Some(Work::Prompt(prompt)) = &self.work
        {
            self.ledger_turn = Some(changes::begin(thread, &view.cwd, prompt.typed()).await);
        }
        self.inputs = Some(TurnInputs { view, stamp, trust });
        Ok(Done::Begun(begun))
    }

    /// The mode may have been raised since the prompt was queued.
    fn admit_caller(&self, view: &ThreadView) -> Result<(), Fault> {
        let mode = view.settings.mode.in_force();
        if !self.attachment.client.caller.may_have(mode) {
            return Err(Fault::about(mode.id())(Refusal::OwnerOnly));
        }
        Ok(())
    }

    /// `/plan TASK` sets the mode, and leaves the task as the prompt. That may begin with `/plan` again.
    async fn take_plan_task(&mut self) -> Result<(), Fault> {
        let view = self.thread.view().await?;
        while let Some(Work::Prompt(prompt)) = &self.work
            && let Some(task) = plan_task(prompt, &view.settings)
        {
            self.admit_caller(&view)?;
            self.thread.set_mode(&self.attachment, Authority::Plan.id()).await?;
            self.work = Some(Work::Prompt(task));
        }
        Ok(())
    }

    /// The command and its argument.
    fn own_command(&self, view: &ThreadView) -> Option<(OwnCommand, &str)> {
        let Some(Work::Prompt(prompt)) = &self.work else {
            return None;
        };
        let (command, argument) = OwnCommand::parse(prompt, &view.settings)?;
        // A guest's goes on to `admit_command`, which refuses it.
        if command == OwnCommand::AddDirectory && !self.attachment.client.caller.is_owner() {
            return None;
        }
        Some((command, argument))
    }

    async fn run_own_command(&self) -> Result<Done, Fault> {
        let view = &from_earlier_step(self.inputs.as_ref())?.view;
        let (command, argument) = from_earlier_step(self.own_command(view))?;
        let context = CommandContext {
            thread: &self.thread,
            attachment: &self.attachment,
            view,
            cancel: &self.cancel,
        };
        command.run(argument, &context).await?;
        Ok(Done::Finished)
    }

    async fn lease(&mut self) -> Result<Done, Fault> {
        let TurnInputs { view, trust, .. } = from_earlier_step(self.inputs.as_ref())?;
        let leased = match from_earlier_step(self.work.as_ref())?.runtime() {
            None => Some(trust::lease(&self.thread, &self.attachment, view, trust.clone()).await?),
            Some(runtime) => trust::claim_for_report(&self.thread, runtime, view, trust),
        };
        let Some(trust::Leased { lease, is_trusted }) = leased else {
            return Ok(Done::NothingToReport);
        };
        let runtime = &lease.runtime;
        let driver = runtime.driver().await?;
        let catalog = driver.catalog_for(view.settings.own_model()).await;
        let listener = ThreadListener::new(self.thread.clone(), self.attachment.clone(), runtime);
        runtime.serve(Arc::new(listener));

        let profile = runtime.startup.spec.profile;
        let mut missed = runtime.context.lost();
        missed.retain(|feature| feature.is_missed_with(profile));
        let lacks_trust = profile.outside() == Profile::Untrusted;
        let withheld = if lacks_trust {
            self.thread.threads.pool.agent.needs_trust()
        } else {
            None
        };
        let assignment = Assignment {
            runtime: runtime.id,
            profile,
            catalog,
            is_trusted,
            missed,
            withheld,
        };
        self.lease = Some(lease);
        Ok(Done::Leased(assignment))
    }

    async fn open(&mut self) -> Result<Done, Fault> {
        // The runtime's catalog has come since the turn began, and the user may have chosen anew.
        let view = self.thread.view().await?;
        let mut opening = self.opening(&view)?;
        if let Some(sandbox) = self.runtime()?.context.sandbox() {
            opening.note = sandbox::begin(&self.thread, sandbox, self.ledger_turn).await?;
        } else if view.settings.has_copy && !opening.is_current {
            opening.note = copy::note_for_model(&self.thread, &view.cwd).await?;
        }
        // A command may never reach the model.
        if matches!(&self.work, Some(Work::Prompt(prompt)) if !has_command(prompt)) {
            self.untold = changes::untold(&self.thread).await;
        }
        if view.settings.abilities.takes_notes
            && let Some(untold) = self.untold.clone()
        {
            let notes: Vec<String> = opening.note.take().into_iter().chain([untold]).collect();
            opening.note = Some(notes.join("\n\n"));
        }
        let driver = self.runtime()?.driver().await?;
        if matches!(self.work, Some(Work::Prompt(_))) {
            // They write to the thread's file as they end, so that comes before it is read.
            let superseded = Ending::Superseded(self.attachment.client.id, &self.thread.id);
            self.thread.threads.pool.end_and_wait(&superseded).await;
        }
        let file = match driver.open(&opening).await {
            Err(error) if self.runtime()?.context.is_retired() => {
                self.lease = None;
                return Ok(Done::RuntimeRetired(error.into()));
            }
            opened => opened?,
        };
        self.opened = Some(ThreadInRuntime {
            file: file.clone(),
            agent_plans: opening.plans,
        });
        Ok(Done::Opened(OpenedFile {
            file,
            applied: opening.choice,
            chosen: view.settings.chosen,
        }))
    }

    fn opening(&self, view: &ThreadView) -> Result<Opening, Fault> {
        let inputs = from_earlier_step(self.inputs.as_ref())?;
        let runtime = self.runtime()?;
        let profile = runtime.startup.spec.profile;
        let is_unchanged = runtime
            .take_left_file()
            .is_some_and(|left| view.file.as_ref() == Some(&left.path) && inputs.stamp == Some(left.stamp));
        let has_begun = matches!(self.work, Some(Work::BegunReport { .. }));
        let can_plan = view.settings.abilities.plans;
        // A title that was given while there was no file to put it in.
        let title = if view.file.is_none() { view.title.clone() } else { None };
        Ok(Opening {
            thread: self.thread.id.clone(),
            file: view.file.clone(),
            is_current: is_unchanged || has_begun,
            keeps_directories: view.settings.directories.is_none(),
            choice: view.settings.to_apply(),
            title,
            services: self.attachment.client.services.for_runtime(profile),
            plans: inputs.view.settings.mode.in_force() == Authority::Plan && can_plan,
            mcp_servers: self.attachment.mcp_servers_for(profile),
            note: None,
            max_cost: cost::cap(self.thread.threads.pool.host.launcher.max_cost, view.settings.max_cost),
            spent: view.settings.spent,
        })
    }

    async fn send(&mut self) -> Result<Done, Fault> {
        let mut prompt = match from_earlier_step(self.work.take())? {
            Work::Prompt(prompt) => prompt,
            Work::Report { go_ahead, .. } => {
                drop(go_ahead);
                return Ok(Done::Sent { answer_is_plan: false });
            }
            Work::BegunReport { .. } => return Ok(Done::Sent { answer_is_plan: false }),
        };
        self.name_after(&prompt).await?;
        let is_planning = from_earlier_step(self.inputs.as_ref())?.view.settings.mode.in_force() == Authority::Plan;
        let answer_is_plan =
            is_planning && !has_command(&prompt) && !from_earlier_step(self.opened.as_ref())?.agent_plans;
        if !self.thread.threads.pool.agent.abilities().takes_notes {
            prompt.0.extend(self.untold.clone().map(Content::Text));
        }
        let driver = self.runtime()?.driver().await?;
        let prompt = if answer_is_plan {
            plan::asking_for_plan(prompt)
        } else {
            prompt.with_command_first(&driver.catalog())
        };
        self.runtime()?.note_prompt(&prompt, &driver.catalog());
        self.watch_whole_run().await?;
        let sent = driver.prompt(&prompt).await;
        if let Err(RuntimeError::Credentials(_)) = sent {
            self.runtime()?.note_failed_login();
        }
        sent?;
        if self.untold.take().is_some() {
            self.thread.with_ledger(Ledger::clear_untold).await?;
        }
        Ok(Done::Sent { answer_is_plan })
    }

    async fn watch_whole_run(&mut self) -> Result<(), Fault> {
        let pool = &self.thread.threads.pool;
        let spec = self.runtime()?.startup.spec.clone();
        if !pool.agent.abilities().announces_calls
            && !spec.profile.only_reads()
            && let Some(turn) = self.ledger_turn
        {
            let owner = changes::owner(&self.thread, turn);
            self.whole_run = Some(Watching::project(&pool.host, owner, &spec).await);
        }
        Ok(())
    }

    /// Until it has a title, a thread goes by its first prompt, here as in the list.
    async fn name_after(&self, prompt: &Prompt) -> Result<(), Fault> {
        let text = prompt.typed();
        if !text.is_empty() && commands::name(text).is_none() && self.thread.view().await?.title.is_none() {
            self.thread.show(Event::Title(cut_title(text)));
        }
        Ok(())
    }

    async fn wait(&self, longest: Duration) -> Result<Done, Fault> {
        let runtime = self.runtime()?;
        tokio::select! {
            () = self.wake.notified() => Ok(Done::Waited { timed_out: false }),
            () = tokio::time::sleep(longest) => Ok(Done::Waited { timed_out: true }),
            cause = runtime.context.exited() => Err(cause.into()),
        }
    }

    /// A message that the runtime refuses is no fault of the turn.
    async fn steer(&self, steering: Steering) -> Result<Done, Fault> {
        let driver = self.runtime()?.driver().await?;
        match driver.steer(&steering.prompt, steering.queue).await {
            Ok(true) => Ok(Done::Steered(steering)),
            Ok(false) | Err(_) => Ok(Done::Finished),
        }
    }

    /// Aborts until the runtime is idle, since a prompt that is still being prepared misses an abort.
    async fn stop(&mut self) -> Result<Done, Fault> {
        // A report that still waited for its word begins now, and is aborted.
        self.work = None;
        let runtime = self.runtime()?;
        loop {
            runtime.driver().await?.abort().await?;
            let activity = runtime.activity().await?;
            if !activity.busy {
                return Ok(Done::Looked(activity));
            }
            tokio::time::sleep(SETTLE).await;
        }
    }

    async fn abandon(&self) -> Result<Done, Fault> {
        let runtime = self.runtime()?;
        // What it still says as it dies is not for the thread.
        runtime.context.listen(None);
        let pool = &self.thread.threads.pool;
        pool.end_and_wait(&Ending::Unresponsive(runtime.id)).await;
        Ok(Done::Finished)
    }

    async fn close(&mut self, last_look: Option<Activity>) -> Result<Done, Fault> {
        let lease = from_earlier_step(self.lease.take())?;
        let file = from_earlier_step(self.opened.take())?.file;
        let rest = async {
            if let Some(driver) = lease.runtime.started()
                && last_look.is_some()
            {
                driver.rest().await;
            }
        };
        tokio::join!(lease.runtime.note_left_file(file), rest);
        if let Some(activity) = last_look {
            directories::follow(&self.thread, &self.attachment, &lease.runtime, activity).await?;
        }
        Ok(Done::Finished)
    }

    async fn offer(&mut self) -> Result<Done, Fault> {
        let context = CommandContext {
            thread: &self.thread,
            attachment: &self.attachment,
            view: &self.thread.view().await?,
            cancel: &self.cancel,
        };
        let mut turn = self.ledger_turn.take();
        let last_round = self.thread.round.locked().take();
        if let Some(round) = last_round {
            // An earlier round may have left changes, so all that waits is offered.
            turn = None;
            self.thread.threads.waiting(&self.thread.id, Vec::new()).await.ok();
            changes::end(&self.thread, round).await;
        }
        let waiting = sandbox::end(turn, &self.offer, &context).await?;
        Ok(Done::Offered { waiting })
    }

    async fn release(&mut self) -> Done {
        if let Some(watching) = self.whole_run.take() {
            watching.end().await;
        }
        let last_round = self.thread.round.locked().take();
        if let Some(turn) = last_round.or(self.ledger_turn.take()) {
            changes::end(&self.thread, turn).await;
        }
        self.work = None;
        self.lease = None;
        self.lock = None;
        Done::Released {
            has_background: self.thread.threads.pool.has_background(&self.thread.id),
        }
    }
}
