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
use omp_acp_base::disk::{Disk, Stamp};
use omp_acp_checkpoint::{Began, Entry, Ledger, Mark, PastTurn, Timeline};
use omp_acp_policy::environment::Environment;

use crate::thread::commands::CommandContext;
use crate::thread::{changes, plan};

/// How long a prompt may take from the start of its turn into the agent's file.
const SENDING: SignedDuration = SignedDuration::from_secs(20);

pub struct Target {
    pub began: Began,
    origin: TurnOrigin,
    conversation: Conversation,
    /// The first step to take, as it was read when the turn was chosen.
    first_step: Option<FoundStep>,
}

enum TurnOrigin {
    Ours(PastTurn),
    /// One step, which the timeline has not seen.
    Elsewhere,
}

struct FoundStep {
    step: Step,
    /// Of the agent's file, before it was read.
    stamp: Option<Stamp>,
}

/// The thread's conversation, where the agent lets us go back in it.
struct Conversation {
    agent: Arc<dyn Agent>,
    environment: Arc<Environment>,
    file: Option<PathBuf>,
}

impl Conversation {
    fn of(context: &CommandContext<'_>) -> Self {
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

    /// The file is parsed again only if it has changed since `known` was found.
    fn next_step(&self, direction: Direction, known: Option<FoundStep>, disk: Disk) -> io::Result<Option<FoundStep>> {
        let Some(file) = &self.file else { return Ok(None) };
        let stamp = disk.stamp(file);
        if let Some(known) = known
            && known.stamp == stamp
        {
            return Ok(Some(known));
        }
        let step = self.agent.history(&self.environment, disk).find_step(file, direction)?;
        Ok(step.map(|step| FoundStep { step, stamp }))
    }

    /// Takes up to `most` steps, while `is_wanted` says so of the next one. Returns how many it has taken.
    fn take_while(
        &self,
        direction: Direction,
        mut first: Option<FoundStep>,
        most: usize,
        is_wanted: impl Fn(&Step) -> bool,
        disk: Disk,
    ) -> io::Result<usize> {
        let mut taken = 0;
        while taken < most
            && let Some(file) = &self.file
            && let Some(FoundStep { step, .. }) = self.next_step(direction, first.take(), disk)?
            && is_wanted(&step)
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

fn to_undo(timeline: Timeline, step: Option<&Step>, ledger: &Ledger, disk: Disk) -> io::Result<Option<TurnOrigin>> {
    for turn in timeline.standing.into_iter().rev() {
        let has_step = step.is_some_and(|step| is_step_of(&turn, step));
        let is_followed = !has_step && step.is_some_and(|step| step.began > turn.began.at);
        if is_followed {
            break;
        }
        // A command such as `/context` is no turn to take back.
        if has_step || !turn.began.is_command() || !ledger.changes(&[turn.began.turn], disk)?.is_empty() {
            return Ok(Some(TurnOrigin::Ours(turn)));
        }
    }
    Ok(step.map(|_| TurnOrigin::Elsewhere))
}

fn to_redo(mut timeline: Timeline, step: Option<&Step>) -> Option<TurnOrigin> {
    if let Some(turn) = timeline.undone.pop() {
        // A prompt that was sent elsewhere has ended the way back.
        let is_reachable = turn.steps == 0 || step.is_some();
        return is_reachable.then_some(TurnOrigin::Ours(turn));
    }
    let step = step?;
    let is_later_prompt = |turn: &PastTurn| turn.began.at > step.began && !turn.began.is_command();
    if timeline.standing.iter().any(is_later_prompt) {
        return None;
    }
    Some(TurnOrigin::Elsewhere)
}

/// `None` if there is no turn in that direction.
async fn choose(
    direction: Direction,
    context: &CommandContext<'_>,
) -> io::Result<Option<(TurnOrigin, Option<FoundStep>)>> {
    let conversation = Conversation::of(context);
    let chosen = context.thread.with_ledger(move |ledger, disk| {
        let timeline = ledger.timeline(disk)?;
        let first_step = conversation.next_step(direction, None, disk)?;
        let step = first_step.as_ref().map(|found| &found.step);
        let origin = match direction {
            Direction::Undo => to_undo(timeline, step, ledger, disk)?,
            Direction::Redo => to_redo(timeline, step),
        };
        Ok(origin.map(|origin| (origin, first_step)))
    });
    chosen.await
}

pub async fn is_last_turn_elsewhere(context: &CommandContext<'_>) -> io::Result<bool> {
    let chosen = choose(Direction::Undo, context).await?;
    Ok(matches!(chosen, Some((TurnOrigin::Elsewhere, _))))
}

/// `None` if there is no turn in that direction. Neither the files nor the conversation are changed yet.
pub async fn find(direction: Direction, context: &CommandContext<'_>) -> io::Result<Option<Target>> {
    let Some((origin, first_step)) = choose(direction, context).await? else {
        return Ok(None);
    };
    let began = match (&origin, &first_step) {
        (TurnOrigin::Ours(turn), _) => turn.began.clone(),
        (TurnOrigin::Elsewhere, Some(found)) => adopt(&found.step, context).await?,
        (TurnOrigin::Elsewhere, None) => return Ok(None),
    };
    Ok(Some(Target {
        began,
        origin,
        conversation: Conversation::of(context),
        first_step,
    }))
}

/// Makes a turn of a step, with the copies that an earlier release has stored of its files.
async fn adopt(step: &Step, context: &CommandContext<'_>) -> io::Result<Began> {
    let thread = context.thread;
    let began = changes::turn_start(thread, &context.view.cwd, &step.prompt, step.began);
    let ledger = thread.ledger();
    let id = thread.id.clone();
    let entries = step.entries.clone();
    let turn = began.turn;
    let copied = thread
        .threads
        .with_store(move |store, disk| ledger.adopt_copies(store, &id, &entries, turn, disk));
    let copied = copied.await?;

    let mut left_out = Vec::new();
    let uncopied = step.writes.iter().filter(|call| !copied.contains(call)).count();
    if uncopied > 0 {
        let sentence = format!("Kept the files of {uncopied} of its writes: there is no copy of them.");
        left_out.push(Entry::LeftOut(sentence));
    }
    if step.has_commands {
        let sentence = "Its commands were not watched, so what they changed stays.";
        left_out.push(Entry::LeftOut(sentence.to_owned()));
    }
    thread
        .with_ledger(move |ledger, disk| ledger.record_or_keep(turn, &left_out, disk))
        .await?;
    Ok(began)
}

impl Target {
    /// Moves the conversation and the timeline.
    pub fn take(&mut self, direction: Direction, ledger: &Ledger, disk: Disk) -> io::Result<()> {
        let first = self.first_step.take();
        let conversation = &self.conversation;
        let steps = match (&self.origin, direction) {
            (TurnOrigin::Ours(turn), Direction::Undo) => {
                conversation.take_while(direction, first, usize::MAX, |step| is_step_of(turn, step), disk)?
            }
            (TurnOrigin::Ours(turn), Direction::Redo) => {
                conversation.take_while(direction, first, turn.steps, |_| true, disk)?
            }
            (TurnOrigin::Elsewhere, _) => conversation.take_while(direction, first, 1, |_| true, disk)?,
        };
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
            conversation.take_while(back, None, steps, |_| true, disk)?;
        }
        marked
    }

    fn marks(&self, direction: Direction, steps: usize) -> Vec<Mark> {
        let id = self.began.turn;
        let undone_other = Mark::UndoneOther(self.began.clone());
        match (&self.origin, direction) {
            (TurnOrigin::Ours(_), Direction::Undo) => vec![Mark::Undone(id, steps)],
            (TurnOrigin::Ours(_), Direction::Redo) => vec![Mark::Redone(id)],
            (TurnOrigin::Elsewhere, Direction::Undo) => vec![undone_other],
            (TurnOrigin::Elsewhere, Direction::Redo) => vec![undone_other, Mark::Redone(id)],
        }
    }
}
