//! Which turn `/undo` or `/redo` means, and its steps in the conversation.
//!
//! The ledger has the turns that we have run, and the agent's file has the conversation. They are matched by time.
//! A turn may have no step (it was cancelled at once) or two (it carried out a plan). A step without a turn was made
//! in the agent's own terminal, or by a release that had no checkpoints.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::SignedDuration;
use omp_acp_agents::contract::{Agent, Direction, Step};
use omp_acp_base::disk::{Disk, blocking};
use omp_acp_checkpoint::{Began, Ledger, Mark, PastTurn, Timeline};
use omp_acp_policy::environment::Environment;

use crate::thread::commands::Context;
use crate::thread::{changes, plan};

/// How long a prompt may take from the start of its turn into the agent's file.
const SENDING: SignedDuration = SignedDuration::from_secs(20);

pub struct Target {
    pub began: Began,
    origin: Origin,
    /// How many of its writes have no copy.
    pub uncopied: usize,
}

enum Origin {
    Ours(PastTurn),
    /// One step, which the timeline has not seen.
    Elsewhere,
}

/// The thread's conversation, where the agent lets us go back in it.
pub struct Conversation {
    agent: Arc<dyn Agent>,
    environment: Arc<Environment>,
    file: Option<PathBuf>,
}

impl Conversation {
    pub fn of(context: &Context<'_>) -> Self {
        let view = context.view;
        let file = if view.settings.abilities.goes_back {
            view.file.clone()
        } else {
            None
        };
        Self {
            agent: context.thread.threads.pool.agent.clone(),
            environment: context.attachment.client.environment.clone(),
            file,
        }
    }

    fn next_step(&self, direction: Direction, disk: Disk) -> io::Result<Option<Step>> {
        match &self.file {
            Some(file) => self.agent.history(&self.environment, disk).find_step(file, direction),
            None => Ok(None),
        }
    }

    /// Takes steps while `is_wanted` says so of the next one and the number taken. Returns that number.
    fn take_while(
        &self,
        direction: Direction,
        is_wanted: impl Fn(&Step, usize) -> bool,
        disk: Disk,
    ) -> io::Result<usize> {
        let mut taken = 0;
        while let Some(file) = &self.file
            && let Some(step) = self.next_step(direction, disk)?
            && is_wanted(&step, taken)
        {
            self.agent.history(&self.environment, disk).take_step(file, &step)?;
            taken += 1;
        }
        Ok(taken)
    }
}

fn is_step_of(turn: &PastTurn, step: &Step) -> bool {
    if step.began < turn.began.at {
        return false;
    }
    if let Some(ended) = turn.ended {
        return step.began <= ended;
    }
    // Its daemon was killed. The agent may have expanded the prompt, or a question may have held it up.
    let is_soon_after = step.began.duration_since(turn.began.at) <= SENDING;
    let is_its_prompt = step.prompt.trim_start().starts_with(turn.began.prompt.trim_end());
    is_soon_after || is_its_prompt || step.prompt == plan::CARRY_OUT
}

enum Chosen {
    Ours(PastTurn),
    Elsewhere(Step),
}

fn to_undo(timeline: Timeline, step: Option<Step>, ledger: &Ledger, disk: Disk) -> io::Result<Option<Chosen>> {
    for turn in timeline.standing.into_iter().rev() {
        let has_step = step.as_ref().is_some_and(|step| is_step_of(&turn, step));
        let is_followed = !has_step && step.as_ref().is_some_and(|step| step.began > turn.began.at);
        if is_followed {
            break;
        }
        // A command such as `/context` is no turn to take back.
        if has_step || !turn.began.is_command() || !ledger.changes(&[turn.began.turn], disk)?.paths.is_empty() {
            return Ok(Some(Chosen::Ours(turn)));
        }
    }
    Ok(step.map(Chosen::Elsewhere))
}

fn to_redo(mut timeline: Timeline, step: Option<Step>) -> Option<Chosen> {
    if let Some(turn) = timeline.undone.pop() {
        // A prompt that was sent elsewhere has ended the way back.
        let is_reachable = turn.steps == 0 || step.is_some();
        return is_reachable.then_some(Chosen::Ours(turn));
    }
    let step = step?;
    let is_later_prompt = |turn: &PastTurn| turn.began.at > step.began && !turn.began.is_command();
    if timeline.standing.iter().any(is_later_prompt) {
        return None;
    }
    Some(Chosen::Elsewhere(step))
}

/// `None` if there is no turn in that direction. Nothing is changed yet.
pub async fn find(direction: Direction, context: &Context<'_>) -> io::Result<Option<Target>> {
    let conversation = Conversation::of(context);
    let ledger = changes::ledger(context.thread);
    let chosen = blocking(move |disk| {
        let timeline = ledger.timeline(disk)?;
        let step = conversation.next_step(direction, disk)?;
        match direction {
            Direction::Undo => to_undo(timeline, step, &ledger, disk),
            Direction::Redo => Ok(to_redo(timeline, step)),
        }
    });
    match chosen.await? {
        None => Ok(None),
        Some(Chosen::Elsewhere(step)) => Ok(Some(adopt(step, context).await?)),
        Some(Chosen::Ours(turn)) => Ok(Some(Target {
            began: turn.began.clone(),
            origin: Origin::Ours(turn),
            uncopied: 0,
        })),
    }
}

/// Makes a turn of a step, with the copies that an earlier release has stored of its files.
async fn adopt(step: Step, context: &Context<'_>) -> io::Result<Target> {
    let thread = context.thread;
    let began = changes::turn_start(thread, &context.view.cwd, &step.prompt, step.began);
    let ledger = changes::ledger(thread);
    let store = thread.threads.pool.host.store.clone();
    blocking(move |disk| {
        let copied = ledger.adopt_copies(&store, &began.thread, &step.entries, began.turn, disk)?;
        Ok(Target {
            began,
            origin: Origin::Elsewhere,
            uncopied: step.writes.iter().filter(|call| !copied.contains(call)).count(),
        })
    })
    .await
}

impl Target {
    /// Moves the conversation and the timeline.
    pub fn take(
        &self,
        direction: Direction,
        conversation: &Conversation,
        ledger: &Ledger,
        disk: Disk,
    ) -> io::Result<()> {
        let is_wanted = |step: &Step, taken: usize| match (&self.origin, direction) {
            (Origin::Ours(turn), Direction::Undo) => is_step_of(turn, step),
            (Origin::Ours(turn), Direction::Redo) => taken < turn.steps,
            (Origin::Elsewhere, _) => taken == 0,
        };
        let steps = conversation.take_while(direction, is_wanted, disk)?;
        let marked = self
            .marks(direction, steps)
            .iter()
            .try_for_each(|mark| ledger.mark(mark, disk));
        if marked.is_err() {
            // The files will stay, so the conversation must too.
            let back = match direction {
                Direction::Undo => Direction::Redo,
                Direction::Redo => Direction::Undo,
            };
            conversation.take_while(back, |_, taken| taken < steps, disk)?;
        }
        marked
    }

    fn marks(&self, direction: Direction, steps: usize) -> Vec<Mark> {
        let id = self.began.turn;
        let undone_other = Mark::UndoneOther(self.began.clone());
        match (&self.origin, direction) {
            (Origin::Ours(_), Direction::Undo) => vec![Mark::Undone(id, steps)],
            (Origin::Ours(_), Direction::Redo) => vec![Mark::Redone(id)],
            (Origin::Elsewhere, Direction::Undo) => vec![undone_other],
            (Origin::Elsewhere, Direction::Redo) => vec![undone_other, Mark::Redone(id)],
        }
    }
}
