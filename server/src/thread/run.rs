//! Running a turn on a runtime, from the lock on its thread to its last event.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::{commands, limits};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::actor::Change;
use super::commands::OwnCommand;
use super::listener::ThreadListener;
use super::notifier::Notice;
use super::state::{End, Start};
use super::turn::{Phase, Steering, Work};
use super::{Attachment, Fault, Message, Thread, View};
use crate::contract::{Activity, Content, Event, Feature, Opening, Prompt, RuntimeError};
use crate::disk::{Stamp, blocking};
use crate::pool::slots::State;
use crate::pool::{Lease, Runtime};
use crate::startup::Services;
use crate::store::{Choice, Directories, TurnLock};
use crate::util::Locked;

/// How often a running turn checks that its runtime is still at work.
const WATCH: Duration = Duration::from_secs(1);
/// How often a runtime that is about to be idle is looked at.
const SETTLE: Duration = Duration::from_millis(5);
/// How often a turn looks whether another process has let go of the thread.
const LOCK_POLL: Duration = Duration::from_millis(50);

const CARRY_OUT: &str = "Carry out the approved plan.";
/// For an agent that has no plan mode of its own.
const PLAN_ONLY: &str = "Change nothing yet. Study the project, and answer with a plan for the user to approve.";

struct Run {
    thread: Arc<Thread>,
    attachment: Arc<Attachment>,
    cancel: CancellationToken,
    phase: watch::Receiver<Phase>,
    steering: tokio::sync::Mutex<mpsc::UnboundedReceiver<Steering>>,
}

pub async fn run(
    thread: Arc<Thread>,
    Start {
        attachment,
        work,
        cancel,
        phase,
        steering,
    }: Start,
) {
    let run = Run {
        thread: thread.clone(),
        attachment,
        cancel,
        phase,
        steering: steering.into(),
    };
    let worked = std::panic::AssertUnwindSafe(run.work(work))
        .catch_unwind()
        .await
        .unwrap_or(Err(Fault::Panicked));
    let background = thread
        .threads
        .pool
        .runtimes(|slot| slot.serves(&thread.id) && matches!(slot.state, State::Background(_)));
    let is_unseen = !run.cancel.is_cancelled() && !thread.attendants.borrow().iter().any(|editor| editor.is_present());
    if is_unseen {
        let notice = match (&worked, thread.view().await) {
            (Ok(_), Ok(view)) if view.has_answered && view.lacked_an_answer => Notice::Refused,
            (Ok(_), Ok(view)) if view.has_answered => Notice::Ended,
            _ => Notice::Failed,
        };
        thread.notify(notice).await;
    }
    thread.send(Message::End(End {
        worked,
        has_background: !background.is_empty(),
    }));
}

impl Run {
    async fn work(&self, work: Work) -> Result<Option<Activity>, Fault> {
        let Some(_lock) = self.cancel.run_until_cancelled(self.lock()).await.transpose()? else {
            return Ok(None);
        };
        let activity = self.run_once(work).await?;
        if !self.thread.ask(Message::LeavePlan).await? || self.cancel.is_cancelled() {
            return Ok(activity);
        }
        let prompt = Content::Text(CARRY_OUT.to_owned());
        self.thread.send(Message::Show(Event::User(prompt.clone())));
        self.run_once(Work::Prompt(Prompt(vec![prompt]))).await
    }

    /// On one runtime, or on none if it is a command of our own.
    async fn run_once(&self, work: Work) -> Result<Option<Activity>, Fault> {
        let (thread, client) = (&self.thread, &self.attachment.client);
        let (view, stamp) = thread
            .ask(|reply| Message::Begin(client.environment.clone(), reply))
            .await??;
        if !client.caller.may_have(view.settings.mode) {
            return Err(Fault::about(view.settings.mode.id())(Refusal::OwnerOnly));
        }
        if let Work::Prompt(prompt) = &work
            && let Some((command, argument)) = OwnCommand::parse(prompt, &view.settings)
        {
            thread.send(Message::Trusted(
                thread.threads.trust(&thread.id, &view.cwd).await.is_trusted(),
            ));
            let said = command.run(argument, thread, &self.attachment, &view).await?;
            let said = Event::Text(said + "\n");
            thread.send(match command {
                OwnCommand::Permissions => Message::ShowToOwners(said),
                OwnCommand::Undo | OwnCommand::Redo | OwnCommand::Stop => Message::Show(said),
            });
            return Ok(None);
        }
        let is_planning = view.settings.mode == Authority::Plan;
        let Some(prepared) = self.cancel.run_until_cancelled(self.prepare(&work, view, stamp)).await else {
            return Ok(None);
        };
        let Some((lease, opening, chosen)) = prepared? else {
            return Ok(None);
        };
        let answers_with_plan = is_planning && !opening.plans;
        let runtime = &lease.runtime;
        // Opening is not left half done, or the next turn would open the thread beside it.
        let overdue = async {
            self.cancel.cancelled().await;
            tokio::time::sleep(limits::CANCEL_GRACE).await;
        };
        let file = tokio::select! {
            opened = async { runtime.driver().await?.open(&opening).await } => opened?,
            () = overdue => return Ok(self.abandon(runtime).await),
        };
        self.thread.send(Message::Opened {
            file: file.clone(),
            applied: opening.choice,
            chosen,
        });
        let ran = async {
            match work {
                Work::Prompt(prompt)
                    if answers_with_plan && prompt.texts().all(|text| commands::name(text).is_none()) =>
                {
                    self.name_after(&prompt).await?;
                    return self.plan_in_answer(prompt, runtime).await;
                }
                Work::Prompt(prompt) => {
                    self.name_after(&prompt).await?;
                    let driver = runtime.driver().await?;
                    driver.prompt(&prompt.with_command_first(&driver.catalog())).await?;
                }
                Work::Report(_, go_ahead) => drop(go_ahead),
            }
            self.settle(runtime).await
        };
        let activity = match self.cancel.run_until_cancelled(ran).await {
            Some(activity) => Some(activity?),
            None => self.interrupt(runtime).await,
        };
        *runtime.left_file.locked() = blocking(move |disk| disk.stamp(&file).map(|stamp| (file, stamp))).await;
        if let Some(activity) = &activity {
            self.follow_directories(runtime, activity).await?;
        }
        Ok(activity)
    }

    async fn plan_in_answer(&self, mut prompt: Prompt, runtime: &Runtime) -> Result<Activity, Fault> {
        prompt.0.push(Content::Text(PLAN_ONLY.to_owned()));
        runtime.driver().await?.prompt(&prompt).await?;
        let activity = self.settle(runtime).await?;
        if self.thread.view().await?.has_answered {
            self.thread
                .review_plan("The plan is the answer above.".to_owned())
                .await;
        }
        Ok(activity)
    }

    /// Keeps what a command has done to the thread's directories.
    async fn follow_directories(&self, runtime: &Runtime, activity: &Activity) -> Result<(), Fault> {
        let (place, is_confined) = (&runtime.startup.spec.place, runtime.startup.spec.profile.is_gated);
        let Some(cwd) = activity.cwd.clone() else { return Ok(()) };
        let known = self.thread.view().await?.settings.directories;
        if cwd != place.cwd {
            // The pool would give it the next thread of the directory that it has left.
            self.abandon(runtime).await;
        } else if activity.directories.is_empty() && known.is_none() {
            return Ok(());
        }
        let listed = activity.directories.clone();
        let (cwd, last): (_, Vec<_>) = blocking(move |disk| {
            (
                disk.resolve(&cwd),
                listed.iter().map(|path| disk.resolve(path)).collect(),
            )
        })
        .await;
        let added = last
            .iter()
            .filter(|directory| !self.attachment.more_directories.contains(directory))
            .cloned()
            .collect();
        // What a confined runtime says does not widen where it may read.
        let now = Directories {
            added: if is_confined {
                known.clone().map(|known| known.added).unwrap_or_default()
            } else {
                added
            },
            last,
        };
        if cwd == place.cwd && known.as_ref() == Some(&now) {
            return Ok(());
        }
        self.thread
            .ask(|reply| Message::Change(Change::Directories(cwd, now), reply))
            .await?
    }

    /// `None` for a report whose runtime has gone. The choice is the user's since the last turn.
    async fn prepare(
        &self,
        work: &Work,
        view: View,
        stamp: Option<Stamp>,
    ) -> Result<Option<(Lease, Opening, Choice)>, Fault> {
        let (thread, attachment, client) = (&self.thread, &self.attachment, &self.attachment.client);
        let (mode, pool) = (view.settings.mode, &thread.threads.pool);
        let (lease, is_trusted) = match work {
            Work::Prompt(_) => thread.lease(attachment, &view, mode).await?,
            Work::Report(runtime, _) => {
                let is_trusted = thread.threads.trust(&thread.id, &view.cwd).await.is_trusted();
                // The mode may have been lowered, or trust taken back, while the job was at work.
                pool.stop_where(|slot| {
                    slot.id == *runtime && slot.spec.profile.loads > super::trust::profile_in(mode, is_trusted).loads
                });
                let Some(lease) = pool.claim(*runtime, &thread.id) else {
                    return Ok(None);
                };
                (lease, is_trusted)
            }
        };
        let runtime = &lease.runtime;
        let catalog = runtime.driver().await?.catalog_for(view.settings.own_model()).await;
        let is_confined = runtime.startup.spec.profile.is_gated;
        let listener = ThreadListener {
            thread: thread.clone(),
            attachment: attachment.clone(),
            runtime: Arc::downgrade(runtime),
            id: runtime.id,
        };
        runtime.context.listen(Some(Arc::new(listener)));
        thread.send(Message::Trusted(is_trusted));
        let mut missed = runtime.context.lost();
        missed.retain(|feature| feature.is_missed_with(runtime.startup.spec.profile.loads));
        thread.send(Message::Missed(missed));
        let view = thread
            .ask(|reply| Message::Assign {
                runtime: runtime.id,
                catalog,
                is_confined,
                reply,
            })
            .await?;
        let left_file = runtime.left_file.locked().take();
        let opening = Opening {
            thread: thread.id.clone(),
            is_current: left_file.is_some() && left_file == view.file.clone().zip(stamp)
                || matches!(work, Work::Report(_, None)),
            plans: mode == Authority::Plan && view.settings.abilities.plans && !runtime.context.has_lost(Feature::Plan),
            keeps_directories: view.settings.directories.is_none(),
            choice: view.settings.to_apply(),
            // One that was given while there was no file to put it in.
            title: view.title.filter(|_| view.file.is_none()),
            file: view.file,
            services: match is_confined {
                true => Services {
                    read_text_file: client.services.read_text_file,
                    ..Services::default()
                },
                false => client.services,
            },
            mcp_servers: if is_confined {
                Vec::new()
            } else {
                attachment.mcp_servers.clone()
            },
        };
        Ok(Some((lease, opening, view.settings.chosen)))
    }

    /// The agent has no lock of its own, and of two turns at once it would keep only one.
    async fn lock(&self) -> Result<TurnLock, Fault> {
        let mut notice = Some(Event::warning(
            "Another omp-acp process is running a turn on this thread. This one follows it.",
        ));
        loop {
            let (store, id) = (self.thread.threads.pool.host.store.clone(), self.thread.id.clone());
            if let Some(lock) = blocking(move |disk| store.try_lock_turn(&id, disk))
                .await
                .map_err(Fault::Store)?
            {
                return Ok(lock);
            }
            notice
                .take()
                .into_iter()
                .for_each(|notice| self.thread.send(Message::Show(notice)));
            tokio::time::sleep(LOCK_POLL).await;
        }
    }

    /// Until it has a title, a thread goes by its first prompt, here as in the list.
    async fn name_after(&self, prompt: &Prompt) -> Result<(), Fault> {
        let text = prompt.texts().next().filter(|text| commands::name(text).is_none());
        if let Some(text) = text
            && self.thread.view().await?.title.is_none()
        {
            self.thread.send(Message::Show(Event::Title(
                text[..text.floor_char_boundary(limits::TITLE_BYTES)].to_owned(),
            )));
        }
        Ok(())
    }

    /// Waits until the turn is over and its last events are out.
    async fn settle(&self, runtime: &Runtime) -> Result<Activity, Fault> {
        let (mut phase, mut pause) = (self.phase.clone(), SETTLE);
        loop {
            let had_ended = tokio::select! {
                () = phase.wait_for(|phase| matches!(phase, Phase::Ended | Phase::Paused)).map(drop) => true,
                () = tokio::time::sleep(WATCH) => false,
                Some(Steering { author, prompt, taken }) = async { self.steering.lock().await.recv().await } => {
                    if runtime.driver().await?.steer(&prompt).await.unwrap_or(false) {
                        self.thread.send(Message::Steered(prompt, author));
                        let _ = taken.send(());
                    }
                    continue;
                }
                cause = runtime.context.exited() => return Err(cause.into()),
            };
            let before = *phase.borrow();
            if before == Phase::Sent && !had_ended {
                continue;
            }
            let activity = runtime.activity().await?;
            if let Some(last) = self
                .thread
                .ask(|reply| Message::IsOver(before, activity, reply))
                .await?
            {
                return Ok(last);
            }
            if had_ended {
                // A retry may be minutes away.
                let _ = tokio::time::timeout(pause, phase.changed()).await;
                pause = WATCH.min(pause + pause / 4);
            } else {
                pause = SETTLE;
            }
        }
    }

    /// Asks again until the runtime is idle, since a prompt that is still being prepared misses an abort.
    async fn interrupt(&self, runtime: &Runtime) -> Option<Activity> {
        let stopped = async {
            loop {
                runtime.driver().await?.abort().await?;
                match runtime.activity().await? {
                    activity if !activity.busy => return Ok::<_, RuntimeError>(activity),
                    _ => tokio::time::sleep(SETTLE).await,
                }
            }
        };
        match tokio::time::timeout(limits::CANCEL_GRACE, stopped).await {
            Ok(Ok(activity)) => Some(activity),
            _ => self.abandon(runtime).await,
        }
    }

    /// Kills a runtime that does not answer. There is no last look at it.
    async fn abandon(&self, runtime: &Runtime) -> Option<Activity> {
        runtime.context.listen(None);
        self.thread.threads.pool.stop_where(|slot| slot.id == runtime.id);
        runtime.context.exited().await;
        None
    }
}
