//! What the user is told of a turn that was taken back or put back.

use std::collections::BTreeMap;
use std::path::PathBuf;

use omp_acp_agents::contract::{BackgroundJob, Direction};
use omp_acp_base::util::code_span;
use omp_acp_checkpoint::{Fate, NetChanges};

use super::target::Target;
use crate::thread::ThreadView;

/// How many files of each fate are named. The rest are counted.
const NAMED: usize = 50;

pub struct UndoSummary<'a> {
    pub direction: Direction,
    pub target: &'a Target,
    pub changes: &'a NetChanges,
    pub fates: &'a BTreeMap<PathBuf, Fate>,
    pub stopped: &'a [BackgroundJob],
    pub notes: &'a [String],
}

pub fn verb(direction: Direction) -> &'static str {
    match direction {
        Direction::Undo => "undo",
        Direction::Redo => "redo",
    }
}

impl UndoSummary<'_> {
    pub fn text(&self, view: &ThreadView) -> String {
        let prompt = code_span(&self.target.began.prompt);
        let mut paragraphs = vec![match (self.direction, view.settings.abilities.goes_back) {
            (Direction::Undo, true) => format!("Took back the turn {prompt}."),
            (Direction::Redo, true) => format!("Put back the turn {prompt}."),
            (Direction::Undo, false) => format!(
                "Took back the files of the turn {prompt}. This agent's conversation cannot go back, so it still remembers that turn."
            ),
            (Direction::Redo, false) => format!("Put back the files of the turn {prompt}."),
        }];
        let mut items = self.files(view);
        items.extend(self.others());
        if !items.is_empty() {
            paragraphs.push(format!("- {}", items.join("\n- ")));
        }
        if self.direction == Direction::Undo {
            paragraphs
                .push("What commands did beyond these files is not undone. `/redo` returns to that turn.".to_owned());
        }
        paragraphs.join("\n\n")
    }

    fn files(&self, view: &ThreadView) -> Vec<String> {
        let mut restored = Vec::new();
        let mut deleted = Vec::new();
        let mut kept = Vec::new();
        for (path, fate) in self.fates {
            let name = code_span(&path.strip_prefix(&view.cwd).unwrap_or(path).to_string_lossy());
            match fate {
                Fate::Restored => restored.push(format!("Restored {name}.")),
                Fate::Deleted => deleted.push(format!("Deleted {name}.")),
                Fate::Kept(why) => kept.push(format!("Kept {name}: {why}.")),
            }
        }
        [
            shortened(restored, "Restored"),
            shortened(deleted, "Deleted"),
            shortened(kept, "Kept"),
        ]
        .concat()
    }

    fn others(&self) -> Vec<String> {
        let mut items = Vec::new();
        if self.target.uncopied > 0 {
            let count = self.target.uncopied;
            items.push(format!(
                "Kept the files of {count} of its writes: there is no copy of them."
            ));
        }
        items.extend(self.changes.left_out.iter().cloned());
        if self.direction == Direction::Undo {
            for (id, subject) in &self.changes.commits {
                items.push(format!("Its commit {id:.10} stays: {}.", code_span(subject)));
            }
        }
        items.extend_from_slice(self.notes);
        for job in self.stopped {
            items.push(format!("Stopped its job {}.", code_span(&job.label)));
        }
        items
    }
}

fn shortened(mut items: Vec<String>, fate: &str) -> Vec<String> {
    if items.len() > NAMED {
        let more = items.len() - NAMED;
        items.truncate(NAMED);
        items.push(format!("{fate} {more} more."));
    }
    items
}
