//! What a thread is and what it is doing. Every transition is here, and none does I/O.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_policy::approval::{self, Always, Approval};
use omp_acp_policy::authority::{Authority, Peer};
use omp_acp_policy::profile::Profile;
use omp_acp_policy::refusal::Refusal;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::audience::Audience;
use super::log::Log;
use super::settings::Settings;
use super::turn::{Act, Job, Outcome, Phase, Questions, Refused, Steering, Turn, Work};
use super::{Attachment, Fault, Waiting};
use crate::contract::{Activity, Answer, Catalog, Event, Feature, Finish, Prompt, RuntimeError, Signal, Snapshot};
use crate::pool::{ClientId, RuntimeId};
use crate::store::Record;

enum Doing {
    Idle,
    /// No turn runs, but a job or a subagent may ask.
    Background(Questions),
    Turn(Box<Turn>),
}

/// Whether a choice of mode would be the first of a new thread, which is no news to the user who makes it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Age {
    Created,
    /// The editor that created it is the only one so far, and has chosen no mode and sent no prompt.
    JustOpened,
    InUse,
}

/// What is to happen with a call that a runtime has proposed.
pub enum Proposed {
    Decided(Result<(), Refusal>),
    /// The token fires when the question is withdrawn.
    Ask(CancellationToken),
}

/// What has come of a question about a call.
pub struct Answered {
    pub verdict: Result<(), Refusal>,
    /// The answer is to be kept as a rule.
    pub always: Option<Always>,
}

pub struct State {
    cwd: PathBuf,
    /// `None` until the first turn.
    file: Option<PathBuf>,
    settings: Settings,
    audience: Audience,
    doing: Doing,
    queue: VecDeque<Job>,
    age: Age,
    /// What nobody was there to allow since the last prompt, apart from the running turn's. The agent's file lacks our note of it.
    unanswered: Refused,
    told_how_to_allow_more: bool,
    /// The lost features that the thread has been told of.
    named_missed: BTreeSet<Feature>,
}

/// A thread at one moment.
#[derive(Clone)]
pub struct View {
    pub cwd: PathBuf,
    pub file: Option<PathBuf>,
    pub title: Option<String>,
    pub settings: Settings,
    pub is_running: bool,
    /// The running turn's last answer is whole.
    pub has_answered: bool,
    /// Something was refused since the last prompt, because nobody was there to allow it.
    pub lacked_an_answer: bool,
    pub waiting: Option<Waiting>,
    pub clients: Vec<ClientId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TurnState {
    Waiting,
    Running,
    #[default]
    Idle,
}

impl View {
    pub fn state(&self) -> TurnState {
        match (&self.waiting, self.is_running) {
            (Some(_), _) => TurnState::Waiting,
            (None, true) => TurnState::Running,
            (None, false) => TurnState::Idle,
        }
    }
}

/// A turn that has left the queue, for a task to run.
pub struct Start {
    pub attachment: Arc<Attachment>,
    pub work: Work,
    pub cancel: CancellationToken,
    pub phase: watch::Receiver<Phase>,
    pub steering: mpsc::UnboundedReceiver<Steering>,
}

/// How that task came out.
pub struct End {
    /// The last look at the runtime, if there was one.
    pub worked: Result<Option<Activity>, Fault>,
    pub has_background: bool,
}

impl State {
    pub fn new(cwd: PathBuf, file: Option<PathBuf>, title: Option<String>, settings: Settings) -> Self {
        let (mut audience, queue): (Audience, _) = Default::default();
        audience.title = title;
        Self {
            cwd,
            file,
            settings,
            audience,
            doing: Doing::Idle,
            queue,
            age: Age::InUse,
            unanswered: Refused::default(),
            told_how_to_allow_more: false,
            named_missed: BTreeSet::new(),
        }
    }

    /// Of a thread that did not exist before.
    pub fn created(cwd: PathBuf, settings: Settings) -> Self {
        Self {
            age: Age::Created,
            ..Self::new(cwd, None, None, settings)
        }
    }

    pub fn view(&self) -> View {
        let in_turn = self.turn().and_then(|turn| turn.refused.unanswered().next());
        View {
            cwd: self.cwd.clone(),
            file: self.file.clone(),
            title: self.audience.title.clone(),
            settings: self.settings.clone(),
            is_running: self.turn().is_some(),
            waiting: match &self.doing {
                Doing::Turn(turn) => turn.questions.oldest().cloned(),
                Doing::Background(questions) => questions.oldest().cloned(),
                Doing::Idle => None,
            },
            has_answered: self.turn().is_some_and(|turn| turn.finish == Finish::Done),
            lacked_an_answer: in_turn.is_some() || self.unanswered.unanswered().next().is_some(),
            clients: self
                .audience
                .attachments()
                .map(|attachment| attachment.client.id)
                .collect(),
        }
    }

    pub fn attendants(&self) -> watch::Receiver<Vec<Arc<Attachment>>> {
        self.audience.attendants.subscribe()
    }

    pub fn turn(&self) -> Option<&Turn> {
        if let Doing::Turn(turn) = &self.doing {
            Some(turn)
        } else {
            None
        }
    }

    fn turn_mut(&mut self) -> Option<&mut Turn> {
        if let Doing::Turn(turn) = &mut self.doing {
            Some(turn)
        } else {
            None
        }
    }

    pub fn attach(&mut self, attachment: Arc<Attachment>, replays: bool) {
        self.age = if self.age == Age::Created {
            Age::JustOpened
        } else {
            Age::InUse
        };
        let mut so_far = Log::default();
        if replays {
            if let Some(turn) = self.turn() {
                so_far = turn.log.clone();
            }
            if let Some(note) = self.unanswered.note() {
                so_far.put_first(vec![Event::Text(note), Event::Pause]);
            }
        }
        self.audience.add(attachment, so_far);
    }

    pub fn catch_up(&mut self, attachment: &Arc<Attachment>) -> Option<Log> {
        self.audience.catch_up(attachment)
    }

    pub fn detach_all(&mut self) {
        self.audience.keep(|_| false);
    }

    /// The agent's opening words are left out once the conversation has begun.
    pub fn introduce(&self, attachment: &Attachment, greets: bool) {
        let is_new = greets && self.file.is_none() && self.turn().is_none();
        let greeting = self.settings.catalog.greeting.clone().filter(|_| is_new);
        let known = [
            self.audience.title.clone().map(Event::Title),
            self.audience.usage.map(Event::Usage),
        ];
        let events = [Event::Commands(self.settings.commands())]
            .into_iter()
            .chain(known.into_iter().flatten());
        let events = events.chain(greeting.into_iter().flat_map(|text| [Event::Text(text), Event::Pause]));
        events
            .filter(|_| !attachment.left.is_cancelled())
            .for_each(|event| attachment.editor.show(&event));
    }

    pub fn show(&mut self, event: Event) {
        self.show_except(event, None);
    }

    /// For what a guest may not see. It is not kept for an editor that joins later.
    pub fn show_to_owners(&mut self, event: &Event) {
        self.audience
            .show(event, |attachment| attachment.client.caller.peer() != Peer::Guest);
    }

    fn show_except(&mut self, event: Event, author: Option<&Arc<Attachment>>) {
        if !self.audience.note(&event) {
            return;
        }
        self.audience.show(&event, |attachment| {
            author.is_none_or(|author| !Arc::ptr_eq(author, attachment))
        });
        // A late joiner gets the options and the commands as they are by then.
        if let Some(turn) = self
            .turn_mut()
            .filter(|_| !matches!(event, Event::Options(_) | Event::Commands(_)))
        {
            turn.log.push(event);
        }
    }

    /// Changes the settings, and tells the editors what is different for them.
    pub fn change_settings(&mut self, change: impl FnOnce(&mut Settings)) {
        let before = self.settings.clone();
        change(&mut self.settings);
        let after = self.settings.clone();
        // A guest would otherwise see, and steer, a thread that can do more than a guest may.
        self.audience
            .keep(|attachment| attachment.client.caller.may_have(after.mode));
        if (before.mode, before.choice(), &before.catalog.models) != (after.mode, after.choice(), &after.catalog.models)
        {
            self.show(Event::Options(after.options()));
        }
        if before.commands() != after.commands() {
            self.show(Event::Commands(after.commands()));
        }
    }

    /// A rise is announced: an editor may send the mode that was last picked anywhere, without its user doing anything.
    pub fn choose_mode(&mut self, mode: Authority) {
        let before = self.settings.mode;
        let is_first_choice = self.age == Age::JustOpened;
        self.age = Age::InUse;
        self.change_settings(|settings| settings.mode = mode);
        if mode > before && !is_first_choice {
            let old = before.name();
            let new = mode.name();
            self.show(Event::Text(format!(
                "\n\n**Mode raised from {old} to {new}.** {}.\n\n",
                mode.description()
            )));
            self.show(Event::Pause);
        }
    }

    /// Takes in the stored record, which another process may have changed. Only a user raises the mode.
    pub fn follow_record(&mut self, record: Record) {
        self.change_settings(|settings| {
            settings.mode = settings.mode.min(record.mode);
            settings.chosen = record.chosen;
            settings.directories = record.directories;
        });
    }

    pub fn move_to(&mut self, cwd: PathBuf) {
        self.cwd = cwd;
    }

    pub fn found_file(&mut self, file: PathBuf) {
        self.file = Some(file);
    }

    /// A report goes ahead of any prompt that is waiting.
    pub fn enqueue(&mut self, job: Job) {
        match job.work {
            Work::Prompt(_) => self.queue.push_back(job),
            Work::Report(_, Some(_)) => self.queue.push_front(job),
            Work::Report(_, None) if self.turn().is_none() => self.queue.push_front(job),
            Work::Report(_, None) => {}
        }
    }

    pub fn cancel(&mut self) {
        let prompts = self.queue.iter().filter(|job| matches!(job.work, Work::Prompt(_)));
        prompts
            .map(|job| &job.cancel)
            .chain(self.turn().map(|turn| &turn.cancel))
            .for_each(CancellationToken::cancel);
        if let Doing::Background(_) = self.doing {
            self.doing = Doing::Idle;
        }
    }

    /// Lets go of what has been cancelled or has left, and begins the next turn if it can. It follows every message.
    pub fn advance(&mut self) -> Option<Start> {
        self.audience.keep(|attachment| !attachment.left.is_cancelled());
        for job in std::mem::take(&mut self.queue) {
            match job.reply {
                _ if !job.cancel.is_cancelled() => self.queue.push_back(job),
                Some(reply) => {
                    drop(reply.send(Ok(Outcome::cancelled(self.settings.mode, self.settings.choice().model))))
                }
                None => {}
            }
        }
        if let Some(turn) = self.turn_mut() {
            if turn.cancel.is_cancelled() {
                turn.questions = Questions::default();
            }
            return None;
        }
        self.queue.pop_front().map(|job| self.start(job))
    }

    fn start(
        &mut self,
        Job {
            attachment,
            work,
            cancel,
            reply,
        }: Job,
    ) -> Start {
        let questions = match std::mem::replace(&mut self.doing, Doing::Idle) {
            Doing::Background(questions) => questions,
            Doing::Idle | Doing::Turn(_) => Questions::default(),
        };
        let (runtime, phase) = match work {
            Work::Prompt(_) => (None, Phase::Sent),
            Work::Report(runtime, _) => (Some(runtime), Phase::Running),
        };
        let ((phase, watched), (steering, steered)) = (watch::channel(phase), mpsc::unbounded_channel());
        let (history_before, log, finish, tokens, refused) = Default::default();
        self.doing = Doing::Turn(Box::new(Turn {
            attachment: attachment.clone(),
            cancel: cancel.clone(),
            reply,
            runtime,
            phase,
            questions,
            mode: self.settings.mode,
            steering,
            has_approved_plan: false,
            is_trusted: false,
            history_before,
            log,
            finish,
            tokens,
            refused,
        }));
        self.age = Age::InUse;
        if let Work::Prompt(prompt) = &work {
            self.unanswered = Refused::default();
            self.show_prompt(prompt, &attachment);
        }
        Start {
            attachment,
            work,
            cancel,
            phase: watched,
            steering: steered,
        }
    }

    pub fn show_prompt(&mut self, prompt: &Prompt, author: &Arc<Attachment>) {
        prompt
            .0
            .iter()
            .for_each(|content| self.show_except(Event::User(content.clone()), Some(author)));
    }

    /// While a plan waits for approval, the run that would take it may be about to end.
    pub fn steer(&mut self, steering: Steering) {
        let turn = self
            .turn()
            .filter(|turn| turn.mode != Authority::Plan || turn.questions.oldest().is_none());
        turn.map(|turn| turn.steering.send(steering));
    }

    pub fn approve_plan(&mut self) {
        self.turn_mut()
            .into_iter()
            .for_each(|turn| turn.has_approved_plan = true);
    }

    /// Whether the turn goes on to carry out a plan that has just been approved.
    pub fn leave_plan(&mut self) -> bool {
        let can_act = !Profile::of_mode(self.settings.mode).is_gated;
        let Some(turn) = self.turn_mut().filter(|turn| turn.has_approved_plan) else {
            return false;
        };
        (turn.has_approved_plan, turn.finish) = (false, Finish::Done);
        turn.phase.send_replace(Phase::Sent);
        can_act
    }

    /// Each is named once.
    pub fn name_missed(&mut self, features: &BTreeSet<Feature>) {
        let unnamed: Vec<String> = features
            .difference(&self.named_missed)
            .map(Feature::to_string)
            .collect();
        if !unnamed.is_empty() {
            self.named_missed.extend(features);
            self.show(Event::Warning(format!(
                "With this release of the agent, {}.",
                unnamed.join("; ")
            )));
        }
    }

    pub fn note_trust(&mut self, is_trusted: bool) {
        self.turn_mut()
            .into_iter()
            .for_each(|turn| turn.is_trusted = is_trusted);
    }

    /// The turn has the sole right to the thread's file, which is as in `history`.
    pub fn begin(&mut self, history: Option<Snapshot>) {
        let mode = self.settings.mode;
        let Some(turn) = self.turn_mut() else { return };
        if Profile::of_mode(mode).is_gated && !turn.attachment.mcp_servers.is_empty() && history.is_none() {
            turn.refused.add(Refusal::McpServers, "Start MCP servers".to_owned());
        }
        turn.mode = mode;
        turn.history_before.get_or_insert(history);
    }

    pub fn assign(&mut self, runtime: RuntimeId, catalog: Arc<Catalog>, is_confined: bool) {
        if let Some(turn) = self.turn_mut() {
            turn.runtime = Some(runtime);
            if is_confined && !Profile::of_mode(turn.mode).is_gated {
                turn.mode = Authority::ReadOnly;
            }
        }
        self.change_settings(|settings| settings.catalog = catalog);
    }

    pub fn signal(&mut self, from: RuntimeId, signal: Signal) {
        match (signal, self.turn_mut().filter(|turn| turn.runtime == Some(from))) {
            (Signal::Show(event), _) => self.show(event),
            (Signal::CatalogChanged(catalog), _) => self.change_settings(|settings| settings.catalog = catalog),
            (Signal::Started, Some(turn)) => drop(turn.phase.send_replace(Phase::Running)),
            (Signal::Answered(finish, spent), Some(turn)) => {
                turn.phase.send_replace(Phase::Running);
                turn.finish = finish;
                turn.tokens += spent;
            }
            (Signal::Ended, Some(turn)) => drop(turn.phase.send_replace(Phase::Ended)),
            (Signal::Paused, Some(turn)) => drop(turn.phase.send_replace(Phase::Paused)),
            (Signal::Refused(refusal, action), Some(turn)) => turn.refused.add(refusal, action),
            (_, None) => {}
        }
    }

    /// Takes in a look at the runtime that was begun in phase `before`. One from while the turn moved on says nothing.
    pub fn is_over(&mut self, before: Phase, activity: &Activity) -> bool {
        let Some(turn) = self.turn() else { return true };
        let phase = *turn.phase.borrow();
        phase == before
            && phase
                .after(activity)
                .map(|next| {
                    turn.phase
                        .send_if_modified(|phase| std::mem::replace(phase, next) != next)
                })
                .is_none()
    }

    pub fn end(&mut self, End { worked, has_background }: End) {
        let Some(turn) = self.turn() else { return };
        let (goes_on, note) = (has_background && !turn.cancel.is_cancelled(), turn.refused.note());
        let advice = (Profile::of_mode(turn.mode).is_gated && Profile::of_mode(self.settings.mode).is_gated)
            .then(|| turn.attachment.client.caller.how_to_allow_more());
        for id in self.audience.open_tools.clone().into_iter().filter(|_| !goes_on) {
            self.show(Event::failed_tool(id, "Interrupted."));
        }
        if let Some(note) = note {
            let advice = advice.filter(|_| !std::mem::replace(&mut self.told_how_to_allow_more, true));
            self.show(Event::Text(
                note + &advice.map(|advice| format!("\n{advice}\n")).unwrap_or_default(),
            ));
        }
        self.show(Event::Pause);

        let mut model = self.settings.choice().model;
        if let Ok(Some(Activity {
            choice, title, usage, ..
        })) = &worked
        {
            model.clone_from(&choice.model);
            self.change_settings(|settings| settings.stored = choice.clone());
            title
                .clone()
                .map(Event::Title)
                .into_iter()
                .chain(usage.map(Event::Usage))
                .for_each(|event| self.show(event));
        }
        let Doing::Turn(turn) = std::mem::replace(&mut self.doing, Doing::Idle) else {
            return;
        };
        for action in turn.refused.unanswered() {
            self.unanswered.add(Refusal::Unattended, action.clone());
        }
        let outcome = worked.and_then(|_| Ok(turn.outcome(model)?));
        // An editor answers an error about credentials with a login form of its own, and drops the reason.
        if let Err(fault) = &outcome
            && (turn.reply.is_none()
                || matches!(
                    fault,
                    Fault::Runtime(RuntimeError::Credentials(_) | RuntimeError::NoModel)
                ))
        {
            [Event::Text(format!("\n\n{fault}\n")), Event::Pause]
                .into_iter()
                .for_each(|event| self.show(event));
        }
        turn.reply.map(|reply| reply.send(outcome));
        if goes_on {
            self.doing = Doing::Background(turn.questions);
        }
    }

    /// The question belongs to the running turn, and ends with it.
    pub fn open_question(&mut self, what: String) -> CancellationToken {
        match &mut self.doing {
            Doing::Turn(turn) => turn.questions.open(what),
            Doing::Background(questions) => questions.open(what),
            Doing::Idle => {
                self.doing = Doing::Background(Questions::default());
                self.open_question(what)
            }
        }
    }

    /// Remembers a refusal for the note that ends the turn, or for the editor that comes next.
    pub fn refuse(&mut self, refusal: Refusal, action: String) {
        match self.turn_mut() {
            Some(turn) => turn.refused.add(refusal, action),
            None if refusal == Refusal::Unattended => self.unanswered.add(refusal, action),
            None => {}
        }
    }

    fn is_cancelled(&self) -> bool {
        self.turn().is_some_and(|turn| turn.cancel.is_cancelled())
    }

    fn decide(&self, act: &Act) -> Approval {
        let mode = self.settings.mode;
        approval::decide(mode, act.user_rules, act.rules.verdict(mode, &act.needs))
    }

    /// Only a question needs an editor. What is allowed already runs with none attached.
    pub fn propose(&mut self, act: &Act) -> Proposed {
        let approval = self.decide(act);
        if approval == Approval::Run && act.user_rules.only_reads {
            return Proposed::Decided(self.conclude(act, Ok(())));
        }
        // A subagent's call is in no stream.
        self.show(Event::ToolStarted(act.call.clone()));
        let verdict = match approval {
            _ if self.is_cancelled() => Err(Refusal::Rejected),
            Approval::Ask => return Proposed::Ask(self.open_question(act.call.title.clone())),
            Approval::Refuse(refusal) => Err(refusal),
            Approval::Run => Ok(()),
        };
        Proposed::Decided(self.conclude(act, verdict))
    }

    /// The last word on a call. The answer to a question that has been withdrawn counts for nothing.
    pub fn answer(&mut self, act: &Act, question: &CancellationToken, answer: Result<Answer, Refusal>) -> Answered {
        let is_withdrawn = question.is_cancelled() || self.is_cancelled();
        let (verdict, always) = match answer {
            _ if is_withdrawn => (Err(Refusal::Rejected), None),
            Ok(Answer::Allow { always }) => (Ok(()), always.then_some(Always::Allow)),
            Ok(Answer::Reject { always }) => (Err(Refusal::Rejected), always.then_some(Always::Reject)),
            Ok(Answer::Text(_) | Answer::GoOn(_)) => (Err(Refusal::Rejected), None),
            Err(refusal) => (Err(refusal), None),
        };
        // The mode may have been lowered while the question was open.
        let verdict = verdict.and(match self.decide(act) {
            Approval::Refuse(refusal) if Profile::of_mode(self.settings.mode).is_gated => Err(refusal),
            _ => Ok(()),
        });
        Answered {
            verdict: self.conclude(act, verdict),
            always,
        }
    }

    fn conclude(&mut self, act: &Act, verdict: Result<(), Refusal>) -> Result<(), Refusal> {
        match verdict {
            Ok(()) => self.show(Event::ToolAllowed(act.call.id.clone())),
            Err(refusal) => self.refuse(refusal, act.call.title.clone()),
        }
        verdict
    }
}
