//! A thread's turns: from the queue, through their steps, to their outcome.

use omp_acp_base::util::code_span;
use std::collections::BTreeSet;

use omp_acp_agents::contract::{Activity, Event, Feature, Prompt, RuntimeError, Signal, Snapshot};
use omp_acp_base::store::Unseen;
use omp_acp_checkpoint::TurnId;
use omp_acp_policy::authority::{Authority, Caller};
use omp_acp_policy::commands;
use omp_acp_policy::refusal::Refusal;

use super::{CurrentWork, Newness, OneTimeNote, State};
use crate::pool::RuntimeId;
use crate::thread::commands::OwnCommand;
use crate::thread::notifier::Notice;
use crate::thread::open_questions::OpenQuestions;
use crate::thread::queue::{QueuedTurn, Work};
use crate::thread::restart::RestartPhase;
use crate::thread::turn::{Assignment, Done, End, Next, Phase, Start, Steering, ThreadAtStart, Turn, TurnStep};
use crate::thread::{Fault, Outcome, Stop, aside};

impl State {
    pub fn enqueue(&mut self, queued: QueuedTurn, restart: RestartPhase) {
        // A run that begins during a turn is part of that turn.
        let is_part_of_turn = matches!(queued.work, Work::BegunReport { .. })
            && self.turn().is_some_and(|turn| !turn.machine.is_offering());
        if !is_part_of_turn {
            self.queue.push(queued, restart);
        }
    }

    /// Whether this is to be carried out now, beside the running turn.
    pub fn takes_as_aside(&self, prompt: &Prompt, caller: Caller) -> bool {
        let Some(turn) = self.turn() else { return false };
        // The turn's runtime carries it out, and that may be of a higher mode than the thread has by now.
        let is_admitted = caller.may_have(turn.mode.in_force());
        let is_lowered = self.settings.mode.only_reads() && !turn.mode.only_reads();
        let starts_work = commands::name(prompt.typed()) == Some("tan");
        turn.machine.is_at_work()
            && is_admitted
            && !(is_lowered && starts_work)
            && aside::is_aside(prompt, &self.settings)
    }

    pub fn drop_reports(&mut self, since: jiff::Timestamp) {
        self.queue.drop_reports(since);
    }

    pub fn has_queued_prompts(&self) -> bool {
        self.queue.has_prompts()
    }

    pub fn cancel(&mut self) {
        self.queue.cancel_prompts();
        match &self.current_work {
            CurrentWork::Turn(turn) => turn.cancel.cancel(),
            CurrentWork::Background(_) | CurrentWork::Idle => self.current_work = CurrentWork::Idle,
        }
    }

    /// Lets go of what has been cancelled or has left, and begins the next turn if it can. It follows every message.
    pub fn advance(&mut self, restart: RestartPhase) -> Option<Start> {
        self.subscribers.keep(|attachment| !attachment.left.is_cancelled());
        let settings = &self.settings;
        self.queue.answer_cancelled(restart, || {
            Outcome::cancelled(settings.mode.in_force(), settings.choice().model)
        });
        let has_later_work = !self.queue.is_empty();
        if let Some(turn) = self.turn_mut() {
            if has_later_work {
                turn.offer.cancel();
            }
            if turn.cancel.is_cancelled() {
                turn.questions.withdraw_all();
            }
            return None;
        }
        let settings = &self.settings;
        let queued = self
            .queue
            .pop(restart, |prompt| OwnCommand::parse(prompt, settings).is_some())?;
        Some(self.start(queued))
    }

    fn start(&mut self, queued: QueuedTurn) -> Start {
        let questions = match std::mem::replace(&mut self.current_work, CurrentWork::Idle) {
            CurrentWork::Background(questions) => questions,
            CurrentWork::Idle | CurrentWork::Turn(_) => OpenQuestions::default(),
        };
        let (turn, start) = Turn::new(queued, self.settings.mode, questions);
        self.current_work = CurrentWork::Turn(Box::new(turn));
        self.newness = Newness::InUse;
        if let Work::Prompt(prompt) = &start.work {
            self.change_unseen(|unseen| *unseen = Unseen::default());
            self.show_prompt(prompt, &start.attachment);
        }
        start
    }

    /// The turn has the sole right to the thread's file, which is as in `history`.
    pub fn begin(&mut self, history: Option<Snapshot>) {
        let mode = self.settings.mode;
        let Some(turn) = self.turn_mut() else { return };
        let has_mcp_servers = !turn.attachment.mcp_servers.is_empty();
        if history.is_none() && has_mcp_servers && mode.only_reads() {
            let refusal = mode.profile().reword(Refusal::McpServers);
            turn.refused.add(refusal, "Start MCP servers".to_owned());
        }
        turn.mode = mode;
        // A turn that carries out a plan begins twice.
        if turn.before.is_none() {
            turn.before = Some(ThreadAtStart { history });
        }
        let is_elsewhere = turn.attachment.client.has_files_elsewhere;
        self.explain_sandbox();
        if is_elsewhere && self.notes_shown.insert(OneTimeNote::EditorElsewhere) {
            let text = "Your editor is on another machine, so the agent works on the files of this one, \
                        and does not see your unsaved text.";
            self.say(text.to_owned());
        }
    }

    /// A paragraph of ours. It is kept for the next editor if none is there.
    fn say(&mut self, text: String) {
        self.show(Event::Text(format!("\n\n{text}\n\n")));
        self.show(Event::Pause);
        self.keep_if_unseen(text);
    }

    /// It is said in a turn, because an editor drops what comes while it opens a thread.
    fn explain_sandbox(&mut self) {
        if !self.settings.mode.lacks_sandbox() || self.notes_shown.contains(&OneTimeNote::NoSandbox) {
            return;
        }
        self.notes_shown.insert(OneTimeNote::NoSandbox);
        let reason = self.settings.no_sandbox.as_deref().unwrap_or_default();
        let text = format!(
            "**This thread is in Ask, not in Sandbox,** because {reason} \
             Each command is asked about, whatever the rules say, until you choose a mode."
        );
        self.say(text);
    }

    pub fn steer(&mut self, steering: Steering) {
        // The model would get these as text, so the editor is to send them as prompts.
        let prompt = &steering.prompt;
        if OwnCommand::parse(prompt, &self.settings).is_some() || aside::is_aside(prompt, &self.settings) {
            return;
        }
        let Some(turn) = self.turn_mut() else { return };
        // While a plan waits for approval, the run that would take the message may be about to end.
        if turn.mode.in_force() == Authority::Plan && turn.questions.oldest().is_some() {
            return;
        }
        if turn.machine.is_offering() {
            return;
        }
        turn.machine.steer(steering);
        turn.wake.notify_one();
    }

    pub fn approve_plan(&mut self) {
        if let Some(turn) = self.turn_mut() {
            turn.machine.approve_plan();
        }
    }

    pub fn signal(&mut self, from: RuntimeId, signal: Signal) {
        match signal {
            Signal::Show(event) => self.show(event),
            Signal::CatalogChanged(catalog) => self.change_settings(|settings| settings.catalog = catalog),
            signal => {
                if let Some(turn) = self.turn_mut()
                    && turn.runtime == Some(from)
                {
                    move_on(turn, signal);
                }
            }
        }
    }

    /// Returns the turn's next step, or `None` when it is over.
    pub fn step_done(&mut self, done: Done) -> Option<TurnStep> {
        let done = self.take_in(done);
        let can_act = !self.settings.mode.only_reads();
        let turn = self.turn_mut()?;
        let may_carry_out = can_act && !turn.cancel.is_cancelled();
        match turn.machine.next(done, may_carry_out) {
            Next::Step(step) => Some(step),
            Next::End(end) => {
                self.end(end);
                None
            }
        }
    }

    /// Keeps what a step has found out about the thread, and returns the rest for the machine.
    fn take_in(&mut self, done: Done) -> Done {
        match done {
            Done::Steered(steering) => {
                self.show_prompt(&steering.prompt, &steering.author);
                let _ = steering.taken.send(());
                return Done::Finished;
            }
            Done::Begun(ref begun) => {
                if let Some(turn) = self.turn_mut() {
                    turn.is_trusted = begun.is_trusted;
                }
            }
            Done::Offered { waiting } => {
                if let Some(turn) = self.turn_mut() {
                    turn.waiting = waiting;
                }
                return Done::Finished;
            }
            Done::Leased(ref assignment) => self.assign(assignment),
            _ => {}
        }
        done
    }

    fn assign(&mut self, assignment: &Assignment) {
        if let Some(turn) = self.turn_mut() {
            turn.runtime = Some(assignment.runtime);
            turn.is_trusted = assignment.is_trusted;
            // An agent that would load an untrusted project's code is held back.
            if assignment.profile.only_reads() && !turn.mode.only_reads() {
                turn.mode = turn.mode.changed_to(Authority::ReadOnly);
            }
        }
        self.name_missed(&assignment.missed);
        if let Some(withheld) = assignment.withheld
            && !self.notes_shown.contains(&OneTimeNote::WithheldWithoutTrust)
        {
            self.notes_shown.insert(OneTimeNote::WithheldWithoutTrust);
            let text = format!("This project is not trusted, so {withheld} are off. `/trust` changes that.");
            self.show(Event::Warning(text));
        }
        self.change_settings(|settings| {
            settings.catalog = assignment.catalog.clone();
            settings.has_copy |= assignment.profile.is_sandboxed();
        });
        if let Some(gone) = self.settings.own_model()
            && let Some(present) = self.settings.choice().model.filter(|present| present != gone)
        {
            let [gone, present] = [gone, &present].map(code_span);
            self.say(format!(
                "This thread's model {gone} is not available, so {present} answers."
            ));
        }
    }

    /// Each is named once.
    fn name_missed(&mut self, features: &BTreeSet<Feature>) {
        let unnamed: Vec<String> = features
            .difference(&self.named_missed)
            .map(Feature::to_string)
            .collect();
        if !unnamed.is_empty() {
            self.named_missed.extend(features);
            let list = unnamed.join("; ");
            self.show(Event::Warning(format!("With this release of the agent, {list}.")));
        }
    }

    /// A runtime has ended while it had work in the background. Another of the thread's may still have some.
    pub fn jobs_ended(&mut self, text: String, has_background: bool) {
        if !has_background && let CurrentWork::Background(_) = self.current_work {
            self.current_work = CurrentWork::Idle;
            self.interrupt_open_tools();
        }
        self.keep_if_unseen(text.clone());
        self.show(Event::Warning(text));
    }

    /// Once a turn. It is text and not a notice, since it must stay on the screen.
    pub fn warn_of_missing_copy(&mut self, turn: TurnId, text: String) {
        if self.notes_shown.insert(OneTimeNote::MissingCopy(turn)) {
            self.say(text);
        }
    }

    pub(super) fn keep_if_unseen(&mut self, text: String) {
        if !self.subscribers.is_anyone_present() {
            self.change_unseen(|unseen| unseen.untold.push(text));
        }
    }

    fn end(&mut self, end: End) {
        let CurrentWork::Turn(mut turn) = std::mem::replace(&mut self.current_work, CurrentWork::Idle) else {
            return;
        };
        let goes_on = end.has_background && !turn.cancel.is_cancelled();
        if !goes_on {
            self.interrupt_open_tools();
        }
        self.show_refused(&turn);
        self.show(Event::Pause);
        for action in turn.refused.unanswered() {
            self.note_unanswered(action);
        }

        let mut model = self.settings.choice().model;
        if let Some(activity) = end.last_look {
            model.clone_from(&activity.choice.model);
            self.follow_last_look(activity);
        }
        let is_our_fault = end.fault.is_some();
        let outcome = match end.fault {
            Some(fault) => Err(fault),
            None => turn.outcome(model).map_err(Fault::from),
        };
        if let Err(fault) = &outcome {
            // A provider's error is in the agent's file, and these are not.
            if is_our_fault || matches!(fault, Fault::Runtime(RuntimeError::CostCap | RuntimeError::GoalStalled)) {
                self.keep_if_unseen(fault.to_string());
            }
            self.show_fault(fault, &turn);
        }
        if !turn.cancel.is_cancelled() && !self.subscribers.is_anyone_present() {
            self.notice = Some(self.notice_of(&outcome, turn.waiting.take()));
        }
        if let Some(reply) = turn.reply.take() {
            let _ = reply.send(outcome);
        }
        if goes_on {
            self.current_work = CurrentWork::Background(turn.questions);
        }
    }

    fn interrupt_open_tools(&mut self) {
        for id in self.subscribers.open_tools.clone() {
            self.show(Event::failed_tool(id, "Interrupted."));
        }
    }

    fn show_refused(&mut self, turn: &Turn) {
        let Some(mut note) = turn.refused.note() else { return };
        let is_still_gated = turn.mode.only_reads() && self.settings.mode.only_reads();
        if is_still_gated && !self.notes_shown.contains(&OneTimeNote::HowToAllowMore) {
            self.notes_shown.insert(OneTimeNote::HowToAllowMore);
            let advice = turn.attachment.client.caller.how_to_allow_more();
            note = format!("{note}\n{advice}\n");
        }
        self.show(Event::Text(note));
    }

    fn follow_last_look(&mut self, activity: Activity) {
        self.change_settings(|settings| settings.stored = activity.choice);
        if let Some(title) = activity.title {
            self.show(Event::Title(title));
        }
        if let Some(mut usage) = activity.usage {
            usage.dollars += self.settings.spent.by_subagents;
            self.show(Event::Usage(usage));
        }
    }

    /// Every editor is told once. The one that has sent the prompt gets the fault as its answer.
    fn show_fault(&mut self, fault: &Fault, turn: &Turn) {
        // An editor answers an error about credentials with a login form of its own, and drops the reason.
        let is_about_login = matches!(
            fault,
            Fault::Runtime(RuntimeError::Credentials(_) | RuntimeError::NoModel)
        );
        let is_answered = turn.reply.is_some() && !is_about_login;
        let left_out = if is_answered { Some(&turn.attachment) } else { None };
        self.show_except(Event::Text(format!("\n\n{fault}\n")), left_out);
        self.show_except(Event::Pause, left_out);
    }

    fn notice_of(&self, outcome: &Result<Outcome, Fault>, waiting: Option<String>) -> Notice {
        let has_answered = outcome.as_ref().is_ok_and(|outcome| outcome.stop == Stop::Done);
        if matches!(outcome, Err(Fault::Runtime(RuntimeError::CostCap))) {
            Notice::Capped
        } else if !has_answered {
            Notice::Failed
        } else if self.unseen.unanswered.is_empty() {
            Notice::Ended(waiting)
        } else {
            Notice::Refused(waiting)
        }
    }
}

impl Turn {
    pub(super) fn refuse(&mut self, refusal: Refusal, action: String) {
        self.refused.add(self.mode.profile().reword(refusal), action);
    }
}

/// Takes in a signal of the turn's own runtime.
fn move_on(turn: &mut Turn, signal: Signal) {
    match signal {
        Signal::Started => turn.machine.enter(Phase::Running),
        Signal::Paused => turn.machine.enter(Phase::Paused),
        Signal::Ended => turn.machine.enter(Phase::Ended),
        Signal::Answered(finish, spent) => {
            turn.machine.answered(finish);
            turn.tokens += spent;
        }
        Signal::Refused(refusal, action) => turn.refuse(refusal, action),
        Signal::Show(_) | Signal::CatalogChanged(_) | Signal::Spent(_) => {}
    }
    if turn.machine.has_news() {
        turn.wake.notify_one();
    }
}
