//! What the user is told of a turn, or a part of one, that was taken back or put back.

use std::path::Path;

use omp_acp_agents::contract::{BackgroundJob, Direction};
use omp_acp_base::util::code_span;
use omp_acp_checkpoint::{Began, Fate, HeldBecause, NetChanges, diff};

use super::CANCELLED;
use super::files::Moved;
use crate::thread::ThreadView;

/// How many files of each fate are named. The rest are counted.
const NAMED: usize = 50;

pub fn verb(direction: Direction) -> &'static str {
    match direction {
        Direction::Undo => "undo",
        Direction::Redo => "redo",
    }
}

pub fn undone(began: &Began, changes: &NetChanges, moved: &Moved, view: &ThreadView) -> String {
    let prompt = code_span(&began.prompt);
    let goes_back = view.settings.abilities.goes_back;
    let reached = moved.reached().len();
    let has_kept = reached < moved.fates.len();
    let is_known = changes.left_out.is_empty() && changes.held_files(HeldBecause::Shared).next().is_none();
    let subject = if goes_back { "the turn" } else { "the files of the turn" };
    let mut heading = if is_known && !has_kept && diff::held(changes, &view.cwd).is_empty() {
        format!("Took back {subject} {prompt}.")
    } else if is_known && reached > 0 {
        format!("Took back {subject} {prompt}, but for what is kept below.")
    } else if goes_back {
        format!("The turn {prompt} has left the conversation, but some of its changes may still be there.")
    } else {
        format!("Some changes of the turn {prompt} may still be there.")
    };
    if !goes_back {
        heading += " This agent's conversation cannot go back, so it still remembers that turn.";
    }
    let text = with_items(heading, changes, moved, &view.cwd);
    format!("{text}\n\nWhat commands did beyond these files is not undone. `/redo` returns to that turn.")
}

pub fn redone(began: &Began, moved: &Moved, view: &ThreadView) -> String {
    let prompt = code_span(&began.prompt);
    let heading = if view.settings.abilities.goes_back {
        format!("Put back the turn {prompt}.")
    } else {
        format!("Put back the files of the turn {prompt}.")
    };
    with_items(heading, &NetChanges::default(), moved, &view.cwd)
}

pub fn cancelled(stopped: &[BackgroundJob]) -> String {
    if stopped.is_empty() {
        return CANCELLED.to_owned();
    }
    format!("Cancelled. No file was changed. {}", stopped_jobs(stopped).join(" "))
}

pub fn stopped_jobs(stopped: &[BackgroundJob]) -> Vec<String> {
    let sentence = |job: &BackgroundJob| format!("Stopped its job {}.", code_span(&job.label));
    stopped.iter().map(sentence).collect()
}

/// The heading, and a list of the files and of all that stays.
pub fn with_items(heading: String, changes: &NetChanges, moved: &Moved, cwd: &Path) -> String {
    let mut items = files(moved, cwd);
    items.extend(changes.left_out.iter().cloned());
    items.extend(diff::held(changes, cwd));
    for (id, subject) in &changes.commits {
        items.push(format!("The commit {id:.10} stays: {}.", code_span(subject)));
    }
    items.extend_from_slice(&moved.notes);
    if items.is_empty() {
        return heading;
    }
    format!("{heading}\n\n- {}", items.join("\n- "))
}

fn files(moved: &Moved, cwd: &Path) -> Vec<String> {
    let mut restored = Vec::new();
    let mut deleted = Vec::new();
    let mut unchanged = Vec::new();
    let mut kept = Vec::new();
    for (path, fate) in &moved.fates {
        let name = diff::name(path, cwd);
        match fate {
            Fate::Restored => restored.push(format!("Restored {name}.")),
            Fate::Merged => restored.push(format!("Restored {name}, and merged in what else has changed in it.")),
            Fate::Unchanged => unchanged.push(format!("{name} was so already.")),
            Fate::Deleted => deleted.push(format!("Deleted {name}.")),
            Fate::Kept(why) => kept.push(format!("Kept {name}: {why}.")),
        }
    }
    [
        shortened(restored, "Restored"),
        shortened(deleted, "Deleted"),
        shortened(unchanged, "So were"),
        shortened(kept, "Kept"),
    ]
    .concat()
}

fn shortened(mut items: Vec<String>, fate: &str) -> Vec<String> {
    if items.len() > NAMED {
        let more = items.len() - NAMED;
        items.truncate(NAMED);
        items.push(format!("{fate} {more} more."));
    }
    items
}
