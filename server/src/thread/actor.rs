//! The task that owns a thread's state. It waits for nothing but the thread's own files.

use super::aside;
use super::queue::{QueuedTurn, Work};
use omp_acp_agents::contract::Signal;
use omp_acp_base::store::Spent;
use std::io;
use std::sync::{Arc, Weak};

use omp_acp_agents::contract::Snapshot;
use omp_acp_base::disk::{Stamp, blocking};
use omp_acp_base::store::{Choice, Record};
use omp_acp_policy::authority::Authority;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::refusal::Refusal;
use tokio::sync::{mpsc, oneshot};

use super::message::{Change, Message};
use super::state::State;
use super::turn::{self, Done, OpenedFile, TurnStep};
use super::{Attachment, Fault, Thread, Threads};

struct Actor {
    id: String,
    threads: Arc<Threads>,
    handle: Weak<Thread>,
    /// A running turn keeps the thread alive, whoever else has let go of it.
    while_busy: Option<Arc<Thread>>,
    state: State,
    waiting_for_idle: Vec<oneshot::Sender<()>>,
}

pub fn spawn(id: String, threads: Arc<Threads>, state: State) -> Arc<Thread> {
    let (inbox, mut messages) = mpsc::unbounded_channel();
    let thread = Arc::new(Thread {
        id: id.clone(),
        threads: threads.clone(),
        inbox,
        live_editors: state.live_editors(),
        round: std::sync::Mutex::default(),
        request_start: std::sync::Mutex::default(),
    });
    let mut actor = Actor {
        id,
        threads,
        handle: Arc::downgrade(&thread),
        while_busy: None,
        state,
        waiting_for_idle: Vec::new(),
    };
    tokio::spawn(async move {
        while let Some(message) = messages.recv().await {
            actor.handle(message).await;
            actor.advance();
            actor.store_unseen().await;
            actor.tell_if_idle();
        }
    });
    thread
}

/// Whoever has asked may have stopped waiting.
fn answer<T>(reply: oneshot::Sender<T>, value: T) {
    let _ = reply.send(value);
}

impl Actor {
    async fn handle(&mut self, message: Message) {
        match message {
            Message::Attach {
                attachment,
                replays,
                reply,
            } => answer(reply, self.attach(attachment, replays).await),
            Message::CatchUp(attachment, reply) => answer(reply, self.state.catch_up(&attachment)),
            Message::Introduce { attachment, greets } => self.state.introduce(&attachment, greets),
            Message::DetachAll => self.state.detach_all(),
            Message::View(reply) => answer(reply, self.state.view()),
            Message::Enqueue(queued) => self.enqueue(queued),
            Message::Steer(steering) => self.state.steer(steering),
            Message::DropReports(since) => self.state.drop_reports(since),
            Message::Cancel => self.state.cancel(),
            Message::Wake => {}
            Message::WhenIdle(reply) => self.waiting_for_idle.push(reply),
            Message::Change(change, reply) => answer(reply, self.change(change).await),
            Message::Catalog(catalog) => self.state.change_settings(|settings| settings.catalog = catalog),
            Message::Stored(choice) => self.state.follow_history(choice),
            Message::WentBack(choice) => self.state.change_settings(|settings| settings.stored = choice),
            Message::Show(event) => self.state.show(event),
            Message::ShowToOwners(event) => self.state.show_to_owners(&event),
            Message::Begin(environment, reply) => answer(reply, self.begin(environment).await),
            Message::StepDone(done, reply) => answer(reply, self.step_done(done).await),
            Message::Signal(_, Signal::Spent(more)) => self.add_spent(more).await,
            Message::Signal(from, signal) => self.state.signal(from, signal),
            Message::JobsEnded(text) => self.state.jobs_ended(text, self.threads.pool.has_background(&self.id)),
            Message::Uncopied(turn, text) => self.state.warn_of_missing_copy(turn, text),
            Message::Question(what, reply) => answer(reply, self.state.open_question(what)),
            Message::Unanswered(what) => self.state.refuse(Refusal::Unattended, what),
            Message::Propose(pending, reply) => {
                // Another process may have lowered the mode.
                if !pending.user_rules.only_reads {
                    self.read_record().await;
                }
                answer(reply, self.state.propose(&pending));
            }
            Message::Answer {
                pending,
                question,
                answer: given,
                reply,
            } => {
                self.read_record().await;
                answer(reply, self.state.answer(&pending, &question, &given));
            }
        }
    }

    fn enqueue(&mut self, queued: QueuedTurn) {
        if let Work::Prompt(prompt) = &queued.work
            && self.state.takes_as_aside(prompt, queued.attachment.client.caller)
            && let Some(thread) = self.handle.upgrade()
        {
            let running = aside::run(thread, queued.attachment, prompt.clone(), queued.cancel);
            self.threads.pool.host.tasks.spawn(async move {
                let outcome = running.await;
                if let Some(reply) = queued.reply {
                    answer(reply, outcome);
                }
            });
            return;
        }
        self.state.enqueue(queued, self.threads.restart_phase());
    }

    async fn add_spent(&mut self, more: Spent) {
        let add = move |record: &mut Record| {
            record.spent.by_subagents = (record.spent.by_subagents + more.by_subagents).max(0.0);
            record.spent.from_sandbox += more.from_sandbox;
        };
        match self.store(add).await {
            Ok(record) => self.state.follow_record(record),
            Err(error) => tracing::warn!(%error, "a thread's cost lacks one request"),
        }
    }

    /// Starts the next turn if there is one.
    fn advance(&mut self) {
        if let Some(start) = self.state.advance(self.threads.restart_phase())
            && let Some(thread) = self.handle.upgrade()
        {
            self.while_busy = Some(thread.clone());
            self.threads.pool.host.tasks.spawn(turn::run(thread, start));
        }
    }

    /// Whoever waits for that may delete the record, so nothing is left to store by now.
    fn tell_if_idle(&mut self) {
        if self.state.turn().is_none() {
            self.while_busy = None;
            for waiting in self.waiting_for_idle.drain(..) {
                answer(waiting, ());
            }
        }
    }

    async fn attach(&mut self, attachment: Arc<Attachment>, replays: bool) -> Result<Option<Snapshot>, Fault> {
        let history = match self.state.turn().and_then(|turn| turn.before.as_ref()) {
            Some(before) if replays => Ok(before.history.clone()),
            Some(_) => Ok(None),
            None => self.read_files(attachment.client.environment.clone()).await,
        };
        self.state.attach(attachment, replays);
        history
    }

    async fn begin(&mut self, environment: Arc<Environment>) -> Result<Option<Stamp>, Fault> {
        let history = self.read_files(environment).await?;
        let stamp = history.as_ref().map(|history| history.stamp);
        self.state.begin(history);
        Ok(stamp)
    }

    async fn step_done(&mut self, done: Done) -> Option<TurnStep> {
        if let Done::Opened(opened) = &done {
            self.note_opened(opened).await;
        }
        let next = self.state.step_done(done);
        if let Some(notice) = self.state.take_notice() {
            self.threads.notify(&self.id, &self.state.view(), notice);
        }
        next
    }

    /// Returns whether the record says that the thread has had a turn.
    async fn read_record(&mut self) -> bool {
        let Some(record) = self.threads.record(&self.id).await else {
            return false;
        };
        let is_used = record.is_used;
        self.state.follow_record(record);
        is_used
    }

    /// Catches up with what other processes have done, and returns the history as it is now.
    async fn read_files(&mut self, environment: Arc<Environment>) -> Result<Option<Snapshot>, Fault> {
        let is_used = self.read_record().await;
        let known_file = self.state.view().file;
        if known_file.is_none() && !is_used {
            return Ok(None);
        }
        let agent = self.threads.pool.agent.clone();
        let id = self.id.clone();
        let (file, snapshot) = blocking(move |disk| {
            let file = match known_file {
                Some(file) if disk.exists(&file) => file,
                _ => {
                    let found = agent.history(&environment, disk).find(&id)?;
                    found.ok_or_else(|| io::Error::other("its file is gone"))?.file
                }
            };
            let snapshot = Snapshot::take(&file, disk)?;
            io::Result::Ok((file, snapshot))
        })
        .await?;
        self.state.found_file(file);
        Ok(Some(snapshot))
    }

    async fn store(&self, change: impl FnOnce(&mut Record) + Send + 'static) -> Result<Record, Fault> {
        let id = self.id.clone();
        let view = self.state.view();
        let unstored = Record::new(view.settings.mode.wanted(), &view.cwd, view.file.is_some());
        let stored = self
            .threads
            .with_store(move |store, disk| store.change_record(&id, unstored, change, disk))
            .await;
        stored.map_err(Fault::Store)
    }

    async fn change(&mut self, change: Change) -> Result<(), Fault> {
        let record = match change {
            Change::Mode(mode) => self.change_mode(mode).await?,
            Change::ApprovePlan(mode) => {
                let record = self.change_mode(mode).await?;
                self.state.approve_plan();
                record
            }
            Change::Reopen(cwd) => {
                let named = cwd.to_string_lossy().into_owned();
                let record = self.store(|record| record.cwd = named).await?;
                self.state.move_to(cwd);
                record
            }
            Change::Directories(cwd, directories) => {
                // The agent has moved, whether or not that can be stored.
                let stored = self.store(|record| record.directories = Some(directories)).await;
                self.state.move_to(cwd);
                stored?
            }
            Change::Rules(change) => self.store(|record| change(&mut record.rules)).await?,
            Change::Trust(answer) => self.store(|record| record.trust = Some(answer)).await?,
            Change::Choose(choice) => {
                let level = self.state.view().settings.thinking_to_carry();
                let choose = |record: &mut Record| {
                    record.chosen = choice.or(&record.chosen);
                    record.earlier_thinking = level;
                };
                self.store(choose).await?
            }
            Change::MaxCost(dollars) => self.store(move |record| record.max_cost = Some(dollars)).await?,
        };
        self.state.follow_record(record);
        Ok(())
    }

    async fn change_mode(&mut self, mode: Authority) -> Result<Record, Fault> {
        let record = self.store(move |record| record.mode = mode).await?;
        self.state.choose_mode(mode);
        Ok(record)
    }

    /// The user's choice is in the agent's file now, so the record can let go of it.
    async fn note_opened(&mut self, opened: &OpenedFile) {
        let is_first_turn = self.state.view().file.is_none();
        self.state.found_file(opened.file.clone());
        self.state
            .change_settings(|settings| settings.stored = opened.applied.clone().or(&settings.stored));
        if !is_first_turn && opened.chosen == Choice::default() {
            return;
        }
        let chosen = opened.chosen.clone();
        let forget_choice = move |record: &mut Record| {
            // The user may have chosen again meanwhile.
            if record.chosen == chosen {
                record.chosen = Choice::default();
            }
        };
        match self.store(forget_choice).await {
            Ok(record) => self.state.follow_record(record),
            Err(error) => tracing::warn!(%error, "the thread keeps its earlier record"),
        }
    }

    /// The thread may be closed before an editor comes to read it.
    async fn store_unseen(&mut self) {
        let Some(mut unseen) = self.state.take_unseen_to_store() else {
            return;
        };
        // The next daemon may not know these secrets yet when it shows the text.
        for text in unseen.unanswered.iter_mut().chain(&mut unseen.untold) {
            *text = self.threads.pool.host.vault.scrub(text);
        }
        match self.store(|record| record.unseen = unseen).await {
            Ok(record) => self.state.follow_record(record),
            Err(error) => tracing::warn!(%error, "what no editor has seen is kept only while the thread is open"),
        }
    }
}
