//! The task that owns a thread's state. It waits for nothing but the thread's own files.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_policy::authority::Authority;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::rules::Rules;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::log::Log;
use super::state::{Answered, End, Proposed, State, View};
use super::turn::{Act, Job, Phase, Steering};
use super::{Attachment, Fault, Thread, Threads};
use crate::contract::{Activity, Answer, Catalog, Event, Feature, Prompt, Signal, Snapshot};
use crate::disk::{Stamp, blocking};
use crate::pool::RuntimeId;
use crate::store::{Choice, Directories, Record};

type Reply<T> = oneshot::Sender<T>;

pub enum Message {
    // From editors.
    /// The reply is the history that came before whatever the editor will be shown.
    Attach {
        attachment: Arc<Attachment>,
        replays: bool,
        reply: Reply<Result<Option<Snapshot>, Fault>>,
    },
    CatchUp(Arc<Attachment>, Reply<Option<Log>>),
    Introduce {
        attachment: Arc<Attachment>,
        greets: bool,
    },
    DetachAll,
    View(Reply<View>),
    Enqueue(Job),
    Steer(Steering),
    Cancel,
    /// A token has fired.
    Wake,
    WhenIdle(Reply<()>),
    Change(Change, Reply<Result<(), Fault>>),
    Catalog(Arc<Catalog>),
    /// What the agent's file says of the model and the thinking level.
    Stored(Choice),
    Show(Event),
    ShowToOwners(Event),
    // From the task that runs a turn.
    /// The reply has the stamp of the thread's file.
    Begin(Arc<Environment>, Reply<Result<(View, Option<Stamp>), Fault>>),
    Assign {
        runtime: RuntimeId,
        catalog: Arc<Catalog>,
        is_confined: bool,
        reply: Reply<View>,
    },
    /// The runtime has opened this file and applied `applied`, which came of `chosen`.
    Opened {
        file: PathBuf,
        applied: Choice,
        chosen: Choice,
    },
    IsOver(Phase, Activity, Reply<Option<Activity>>),
    Trusted(bool),
    /// The turn's runtime goes without these.
    Missed(BTreeSet<Feature>),
    Steered(Prompt, Arc<Attachment>),
    PlanApproved,
    LeavePlan(Reply<bool>),
    End(End),
    // From runtimes.
    Signal(RuntimeId, Signal),
    Question(String, Reply<CancellationToken>),
    /// Nobody was there for this question, which is not about a call.
    Unanswered(String),
    Propose(Arc<Act>, Reply<Proposed>),
    Answer {
        act: Arc<Act>,
        question: CancellationToken,
        answer: Result<Answer, Refusal>,
        reply: Reply<Answered>,
    },
}

/// It takes effect once it is stored.
pub enum Change {
    Mode(Authority),
    Choose(Choice),
    /// To the thread's own rules, as they are in its record by then.
    Rules(Box<dyn FnOnce(&mut Rules) + Send>),
    Trust(omp_acp_policy::trust::ThreadAnswer),
    /// The project has been renamed.
    Reopen(PathBuf),
    /// A command has changed the working directory, or the added ones.
    Directories(PathBuf, Directories),
}

struct Actor {
    id: String,
    threads: Arc<Threads>,
    state: State,
    waiting_for_idle: Vec<Reply<()>>,
}

pub fn spawn(id: String, threads: Arc<Threads>, state: State) -> Arc<Thread> {
    let (inbox, mut messages) = mpsc::unbounded_channel();
    let thread = Arc::new(Thread {
        id: id.clone(),
        threads: threads.clone(),
        inbox,
        attendants: state.attendants(),
    });
    let (handle, mut actor) = (
        Arc::downgrade(&thread),
        Actor {
            id,
            threads,
            state,
            waiting_for_idle: Vec::new(),
        },
    );
    tokio::spawn(async move {
        // A prompt that waits keeps the thread alive, whoever else has let go of it.
        let mut _while_busy = None;
        while let Some(message) = messages.recv().await {
            actor.handle(message).await;
            if let Some((start, thread)) = actor.state.advance().zip(handle.upgrade()) {
                _while_busy = Some(thread.clone());
                actor.threads.pool.host.tasks.spawn(super::run::run(thread, start));
            } else if actor.state.turn().is_none() {
                _while_busy = None;
                actor
                    .waiting_for_idle
                    .drain(..)
                    .for_each(|waiting| _ = waiting.send(()));
            }
        }
    });
    thread
}

impl Actor {
    async fn handle(&mut self, message: Message) {
        match message {
            Message::Attach {
                attachment,
                replays,
                reply,
            } => {
                let history = match self.state.turn().and_then(|turn| turn.history_before.clone()) {
                    Some(before) => Ok(before.filter(|_| replays)),
                    None => self.read_files(attachment.client.environment.clone()).await,
                };
                self.state.attach(attachment, replays);
                _ = reply.send(history);
            }
            Message::CatchUp(attachment, reply) => _ = reply.send(self.state.catch_up(&attachment)),
            Message::Introduce { attachment, greets } => self.state.introduce(&attachment, greets),
            Message::DetachAll => self.state.detach_all(),
            Message::View(reply) => _ = reply.send(self.state.view()),
            Message::Enqueue(job) => self.state.enqueue(job),
            Message::Steer(steering) => self.state.steer(steering),
            Message::Steered(prompt, author) => self.state.show_prompt(&prompt, &author),
            Message::Trusted(is_trusted) => self.state.note_trust(is_trusted),
            Message::Missed(features) => self.state.name_missed(&features),
            Message::PlanApproved => self.state.approve_plan(),
            Message::LeavePlan(reply) => _ = reply.send(self.state.leave_plan()),
            Message::Cancel => self.state.cancel(),
            Message::Wake => {}
            Message::WhenIdle(reply) => self.waiting_for_idle.push(reply),
            Message::Change(change, reply) => _ = reply.send(self.change(change).await),
            Message::Catalog(catalog) => self.state.change_settings(|settings| settings.catalog = catalog),
            Message::Stored(_) if self.state.turn().is_some() => {}
            Message::Stored(choice) => self.state.change_settings(|settings| settings.stored = choice),
            Message::Show(event) => self.state.show(event),
            Message::ShowToOwners(event) => self.state.show_to_owners(&event),
            Message::Begin(environment, reply) => {
                let begun = self.read_files(environment).await.map(|history| {
                    let stamp = history.as_ref().map(|history| history.stamp);
                    self.state.begin(history);
                    (self.state.view(), stamp)
                });
                _ = reply.send(begun);
            }
            Message::Assign {
                runtime,
                catalog,
                is_confined,
                reply,
            } => {
                self.state.assign(runtime, catalog, is_confined);
                _ = reply.send(self.state.view());
            }
            Message::Opened { file, applied, chosen } => self.opened(file, applied, chosen).await,
            Message::IsOver(before, activity, reply) => {
                _ = reply.send(self.state.is_over(before, &activity).then_some(activity))
            }
            Message::End(end) => self.state.end(end),
            Message::Signal(from, signal) => self.state.signal(from, signal),
            Message::Question(what, reply) => _ = reply.send(self.state.open_question(what)),
            Message::Unanswered(what) => self.state.refuse(Refusal::Unattended, what),
            Message::Propose(act, reply) => {
                if !act.user_rules.only_reads {
                    self.read_record().await;
                }
                _ = reply.send(self.state.propose(&act));
            }
            Message::Answer {
                act,
                question,
                answer,
                reply,
            } => {
                self.read_record().await;
                _ = reply.send(self.state.answer(&act, &question, answer));
            }
        }
    }

    /// Returns whether the record says that the thread has had a turn.
    async fn read_record(&mut self) -> bool {
        let (store, id) = (self.threads.pool.host.store.clone(), self.id.clone());
        let record = blocking(move |disk| store.record(&id, disk)).await;
        let is_used = record.as_ref().is_some_and(|record| record.is_used);
        record.into_iter().for_each(|record| self.state.follow_record(record));
        is_used
    }

    /// Catches up with what other processes have done, and returns the history as it is now.
    async fn read_files(&mut self, environment: Arc<Environment>) -> Result<Option<Snapshot>, Fault> {
        let (is_used, known) = (self.read_record().await, self.state.view().file);
        if known.is_none() && !is_used {
            return Ok(None);
        }
        let (agent, id) = (self.threads.pool.agent.clone(), self.id.clone());
        let (file, snapshot) = blocking(move |disk| {
            let file = match known.filter(|file| disk.exists(file)) {
                Some(file) => file,
                None => {
                    agent
                        .history(&environment, disk)
                        .find(&id)?
                        .ok_or(io::Error::other("its file is gone"))?
                        .file
                }
            };
            Snapshot::take(&file, disk).map(|snapshot| (file, snapshot))
        })
        .await?;
        self.state.found_file(file);
        Ok(Some(snapshot))
    }

    async fn store(&self, change: impl FnOnce(&mut Record) + Send + 'static) -> Result<Record, Fault> {
        let (store, id, view) = (self.threads.pool.host.store.clone(), self.id.clone(), self.state.view());
        let unstored = Record::new(view.settings.mode, &view.cwd, view.file.is_some());
        blocking(move |disk| store.change_record(&id, unstored, change, disk))
            .await
            .map_err(Fault::Store)
    }

    async fn change(&mut self, change: Change) -> Result<(), Fault> {
        let record = match change {
            Change::Mode(mode) => {
                let record = self.store(move |record| record.mode = mode).await?;
                self.state.choose_mode(mode);
                record
            }
            Change::Reopen(cwd) => {
                let named = cwd.to_string_lossy().into_owned();
                self.store(|record| record.cwd = named)
                    .await
                    .inspect(|_| self.state.move_to(cwd))?
            }
            Change::Directories(cwd, directories) => {
                let stored = self.store(|record| record.directories = Some(directories)).await;
                self.state.move_to(cwd);
                stored?
            }
            Change::Rules(change) => self.store(|record| change(&mut record.rules)).await?,
            Change::Trust(answer) => self.store(|record| record.trust = Some(answer)).await?,
            Change::Choose(choice) => self.store(|record| record.chosen = choice.or(&record.chosen)).await?,
        };
        self.state.follow_record(record);
        Ok(())
    }

    /// The choice is in the agent's file now, so the record can let go of it.
    async fn opened(&mut self, file: PathBuf, applied: Choice, chosen: Choice) {
        let needs_record = self.state.view().file.is_none() || chosen != Choice::default();
        self.state.found_file(file);
        self.state
            .change_settings(|settings| settings.stored = applied.or(&settings.stored));
        if !needs_record {
            return;
        }
        match self
            .store(move |record| {
                record.chosen = Some(record.chosen.clone())
                    .filter(|now| *now != chosen)
                    .unwrap_or_default()
            })
            .await
        {
            Ok(record) => self.state.follow_record(record),
            Err(error) => tracing::warn!(%error, "the thread keeps its earlier record"),
        }
    }
}
