//! What a thread is and what it is doing. Every transition is in this folder, and none does I/O.
//!
//! This file has its editors and settings, [`turns`] its queue and its running turn, and [`calls`] what it allows.

mod calls;
mod turns;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_agents::contract::{Event, Feature, Prompt};
use omp_acp_base::store::{Choice, Record, Unseen};
use omp_acp_checkpoint::TurnId;
use omp_acp_policy::authority::{Authority, Peer};
use tokio::sync::watch;

pub use self::calls::{Answered, CallDecision, PendingCall};
use super::log::Log;
use super::notifier::Notice;
use super::open_questions::OpenQuestions;
use super::queue::Queue;
use super::refused::RefusedActions;
use super::settings::Settings;
use super::subscribers::Subscribers;
use super::turn::Turn;
use super::view::TurnProgress;
use super::{Attachment, ThreadView};

enum CurrentWork {
    Idle,
    /// No turn runs, but a job or a subagent may ask.
    Background(OpenQuestions),
    Turn(Box<Turn>),
}

/// Whether a choice of mode would be the first of a new thread, which is no news to the user who makes it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Newness {
    Created,
    /// The editor that created it is the only one so far, and has chosen no mode and sent no prompt.
    JustOpened,
    InUse,
}

/// What a thread says once, and not in each turn.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum OneTimeNote {
    HowToAllowMore,
    NoSandbox,
    WithheldWithoutTrust,
    MissingCopy(TurnId),
    EditorElsewhere,
}

pub struct State {
    cwd: PathBuf,
    /// `None` until the first turn.
    file: Option<PathBuf>,
    settings: Settings,
    subscribers: Subscribers,
    current_work: CurrentWork,
    queue: Queue,
    newness: Newness,
    /// Apart from the running turn's.
    unseen: Unseen,
    /// The same, as the record was last found to have it.
    stored_unseen: Unseen,
    /// `unseen` has changed since it was last given to be stored.
    must_store_unseen: bool,
    /// For the desktop, about a turn that has ended unseen.
    notice: Option<Notice>,
    notes_shown: BTreeSet<OneTimeNote>,
    /// The lost features that the thread has been told of.
    named_missed: BTreeSet<Feature>,
}

impl State {
    pub fn new(cwd: PathBuf, file: Option<PathBuf>, title: Option<String>, settings: Settings) -> Self {
        Self {
            cwd,
            file,
            settings,
            subscribers: Subscribers::new(title),
            current_work: CurrentWork::Idle,
            queue: Queue::default(),
            newness: Newness::InUse,
            unseen: Unseen::default(),
            stored_unseen: Unseen::default(),
            must_store_unseen: false,
            notice: None,
            notes_shown: BTreeSet::new(),
            named_missed: BTreeSet::new(),
        }
    }

    /// Of a thread that did not exist before.
    pub fn created(cwd: PathBuf, settings: Settings) -> Self {
        Self {
            newness: Newness::Created,
            ..Self::new(cwd, None, None, settings)
        }
    }

    pub fn view(&self) -> ThreadView {
        let waiting = match &self.current_work {
            CurrentWork::Turn(turn) => turn.questions.oldest(),
            CurrentWork::Background(questions) => questions.oldest(),
            CurrentWork::Idle => None,
        };
        ThreadView {
            cwd: self.cwd.clone(),
            file: self.file.clone(),
            title: self.subscribers.title.clone(),
            settings: self.settings.clone(),
            progress: self.progress(),
            has_queued_prompts: self.has_queued_prompts(),
            waiting: waiting.cloned(),
            clients: self.subscribers.attachments().map(|editor| editor.client.id).collect(),
        }
    }

    fn progress(&self) -> TurnProgress {
        match self.turn() {
            None => TurnProgress::NoTurn,
            Some(turn) if turn.machine.has_run_model() => TurnProgress::ModelHasRun,
            Some(_) => TurnProgress::BeforeModel,
        }
    }

    pub fn live_editors(&self) -> watch::Receiver<Vec<Arc<Attachment>>> {
        self.subscribers.live_editors.subscribe()
    }

    pub fn turn(&self) -> Option<&Turn> {
        match &self.current_work {
            CurrentWork::Turn(turn) => Some(turn),
            CurrentWork::Idle | CurrentWork::Background(_) => None,
        }
    }

    fn turn_mut(&mut self) -> Option<&mut Turn> {
        match &mut self.current_work {
            CurrentWork::Turn(turn) => Some(turn),
            CurrentWork::Idle | CurrentWork::Background(_) => None,
        }
    }

    pub fn attach(&mut self, attachment: Arc<Attachment>, replays: bool) {
        self.newness = match self.newness {
            Newness::Created => Newness::JustOpened,
            Newness::JustOpened | Newness::InUse => Newness::InUse,
        };
        let backlog = if replays { self.not_in_history() } else { Log::default() };
        self.subscribers.add(attachment, backlog);
    }

    /// What an editor must be shown after the agent's file: what no editor has seen, and the running turn.
    fn not_in_history(&self) -> Log {
        let mut log = self.turn().map(|turn| turn.log.clone()).unwrap_or_default();
        let mut notes = Vec::new();
        notes.extend(RefusedActions::of_unanswered(&self.unseen.unanswered).note());
        notes.extend(self.unseen.untold.iter().map(|text| format!("\n\n{text}\n")));
        if !notes.is_empty() {
            log.put_first(vec![Event::Text(notes.concat()), Event::Pause]);
        }
        log
    }

    pub fn catch_up(&mut self, attachment: &Arc<Attachment>) -> Option<Log> {
        self.subscribers.catch_up(attachment)
    }

    pub fn detach_all(&mut self) {
        self.subscribers.keep(|_| false);
    }

    /// The agent's opening words are left out once the conversation has begun.
    pub fn introduce(&self, attachment: &Attachment, greets: bool) {
        if attachment.left.is_cancelled() {
            return;
        }
        let editor = &attachment.editor;
        editor.show(&Event::Commands(self.settings.commands()));
        if let Some(title) = &self.subscribers.title {
            editor.show(&Event::Title(title.clone()));
        }
        if let Some(usage) = self.subscribers.usage {
            editor.show(&Event::Usage(usage));
        }
        let has_begun = self.file.is_some() || self.turn().is_some();
        if greets
            && !has_begun
            && let Some(greeting) = &self.settings.catalog.greeting
        {
            editor.show(&Event::Text(greeting.clone()));
            editor.show(&Event::Pause);
        }
    }

    pub fn show(&mut self, event: Event) {
        self.show_except(event, None);
    }

    /// For what a guest may not see. It is not kept for an editor that joins later.
    pub fn show_to_owners(&mut self, event: &Event) {
        self.subscribers
            .show(event, |attachment| attachment.client.caller.peer() != Peer::Guest);
    }

    /// Its author has it on the screen already.
    fn show_prompt(&mut self, prompt: &Prompt, author: &Arc<Attachment>) {
        for content in &prompt.0 {
            self.show_except(Event::User(content.clone()), Some(author));
        }
    }

    fn show_except(&mut self, event: Event, left_out: Option<&Arc<Attachment>>) {
        if !self.subscribers.note(&event) {
            return;
        }
        let is_meant = |attachment: &Arc<Attachment>| left_out.is_none_or(|other| !Arc::ptr_eq(other, attachment));
        self.subscribers.show(&event, is_meant);
        // A late joiner gets the options and the commands as they are by then.
        if matches!(event, Event::Options(_) | Event::Commands(_)) {
            return;
        }
        if let Some(turn) = self.turn_mut() {
            turn.log.push(event);
        }
    }

    /// Changes the settings, and tells the editors what is different for them.
    pub fn change_settings(&mut self, change: impl FnOnce(&mut Settings)) {
        let before = self.settings.clone();
        change(&mut self.settings);
        let after = self.settings.clone();
        // A guest would otherwise see, and steer, a thread that can do more than a guest may.
        self.subscribers
            .keep(|attachment| attachment.client.caller.may_have(after.mode.in_force()));
        let has_other_options = before.mode != after.mode
            || before.choice() != after.choice()
            || before.catalog.models != after.catalog.models
            || before.catalog.presets != after.catalog.presets;
        if has_other_options {
            self.show(Event::Options(after.options()));
        }
        if before.commands() != after.commands() {
            self.show(Event::Commands(after.commands()));
        }
    }

    /// A rise is announced: an editor may send the mode that was last picked anywhere, without its user doing anything.
    pub fn choose_mode(&mut self, wanted: Authority) {
        let before = self.settings.mode.in_force();
        let is_first_choice = self.newness == Newness::JustOpened;
        self.newness = Newness::InUse;
        self.notes_shown.remove(&OneTimeNote::NoSandbox);
        self.change_settings(|settings| settings.mode = settings.mode.changed_to(wanted));
        let mode = self.settings.mode.in_force();
        if mode > before && !is_first_choice {
            let old = before.name();
            let new = mode.name();
            let meaning = mode.description();
            self.show(Event::Text(format!(
                "\n\n**Mode raised from {old} to {new}.** {meaning}.\n\n"
            )));
            self.show(Event::Pause);
        }
    }

    /// Takes in the stored record, which another process may have changed. Only a user raises the mode.
    pub fn follow_record(&mut self, record: Record) {
        if record.unseen != self.stored_unseen {
            self.unseen.clone_from(&record.unseen);
            self.stored_unseen = record.unseen;
        }
        self.change_settings(|settings| {
            let stored = settings.mode.changed_to(record.mode);
            if stored.in_force() < settings.mode.in_force() {
                settings.mode = stored;
            }
            settings.chosen = record.chosen;
            settings.earlier_thinking = record.earlier_thinking;
            settings.max_cost = record.max_cost;
            settings.spent = record.spent;
            settings.directories = record.directories;
        });
    }

    /// Takes in the model and the thinking level of the agent's file. A running turn knows better.
    pub fn follow_history(&mut self, choice: Choice) {
        if self.turn().is_none() {
            self.change_settings(|settings| settings.stored = choice);
        }
    }

    fn change_unseen(&mut self, change: impl FnOnce(&mut Unseen)) {
        let before = self.unseen.clone();
        change(&mut self.unseen);
        self.must_store_unseen |= self.unseen != before;
    }

    /// `None` if there is nothing new to store.
    pub fn take_unseen_to_store(&mut self) -> Option<Unseen> {
        if !self.must_store_unseen {
            return None;
        }
        self.must_store_unseen = false;
        Some(self.unseen.clone())
    }

    pub fn take_notice(&mut self) -> Option<Notice> {
        self.notice.take()
    }

    pub fn move_to(&mut self, cwd: PathBuf) {
        self.cwd = cwd;
    }

    pub fn found_file(&mut self, file: PathBuf) {
        self.file = Some(file);
    }
}
