//! A thread's turns in their order, and which of them have been taken back.

use std::fmt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Later turns have greater ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TurnId(u128);

impl TurnId {
    pub fn now() -> Self {
        Self(uuid::Uuid::now_v7().as_u128())
    }

    /// When it was made, since 1970.
    pub fn millisecond(self) -> i64 {
        i64::try_from(self.0 >> 80).unwrap_or_default()
    }
}

impl fmt::Display for TurnId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:032x}", self.0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Began {
    pub turn: TurnId,
    pub thread: String,
    #[serde(with = "super::any_path")]
    pub cwd: PathBuf,
    /// The start of it.
    pub prompt: String,
    pub at: Timestamp,
}

impl Began {
    pub fn is_command(&self) -> bool {
        omp_acp_policy::commands::name(&self.prompt).is_some()
    }
}

/// An undo that has replaced files. The ledger has them under its id.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Undo {
    pub id: TurnId,
    pub of_turn: TurnId,
}

/// One line of the timeline's file.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mark {
    Began(Began),
    Ended(TurnId, Timestamp),
    /// It has neither run the model nor changed a file. If it was a command, such as `/context`, it was no turn.
    EndedIdle(TurnId, Timestamp),
    /// With how many steps of the conversation have gone with it.
    Undone(TurnId, usize),
    Redone(TurnId),
    /// A turn that was made elsewhere, or by an earlier release, has been taken back.
    UndoneOther(Began),
    Replaced(Undo),
    /// The project has been renamed. Neither path has a link in it.
    Renamed {
        #[serde(with = "super::any_path")]
        from: PathBuf,
        #[serde(with = "super::any_path")]
        to: PathBuf,
    },
}

#[derive(Clone)]
pub struct PastTurn {
    pub began: Began,
    /// `None` while it runs, and if its daemon was killed.
    pub ended: Option<Timestamp>,
    /// How many steps of the conversation went when it was last taken back.
    pub steps: usize,
}

#[derive(Default)]
pub struct Timeline {
    /// The turns that count, oldest first.
    pub standing: Vec<PastTurn>,
    /// Those that can be put back, the next last.
    pub undone: Vec<PastTurn>,
    /// Oldest first.
    pub undos: Vec<Undo>,
}

impl Timeline {
    pub(super) fn of(marks: Vec<Mark>) -> Self {
        let mut timeline = Self::default();
        for mark in marks {
            timeline.add(mark);
        }
        timeline
    }

    fn add(&mut self, mark: Mark) {
        match mark {
            Mark::Began(began) => {
                // Most commands leave the conversation as it is.
                if !began.is_command() {
                    self.undone.clear();
                }
                self.standing.push(PastTurn {
                    began,
                    ended: None,
                    steps: 0,
                });
            }
            Mark::Ended(id, at) => {
                if let Some(turn) = self.standing.iter_mut().rfind(|turn| turn.began.turn == id) {
                    turn.ended = Some(at);
                }
            }
            Mark::EndedIdle(id, at) => {
                self.add(Mark::Ended(id, at));
                self.standing
                    .pop_if(|turn| turn.began.turn == id && turn.began.is_command());
            }
            Mark::Undone(id, steps) => {
                if let Some(index) = self.standing.iter().rposition(|turn| turn.began.turn == id) {
                    let turn = self.standing.remove(index);
                    self.undone.push(PastTurn { steps, ..turn });
                }
            }
            Mark::Redone(id) => {
                if let Some(turn) = self.undone.pop_if(|turn| turn.began.turn == id) {
                    self.standing.push(turn);
                }
            }
            Mark::UndoneOther(began) => self.undone.push(PastTurn {
                ended: Some(began.at),
                began,
                steps: 1,
            }),
            Mark::Replaced(undo) => self.undos.push(undo),
            Mark::Renamed { from, to } => {
                for turn in self.standing.iter_mut().chain(&mut self.undone) {
                    follow(&mut turn.began.cwd, &from, &to);
                }
            }
        }
    }
}

/// The old and the new place for each time that the project was renamed after a turn began.
/// A turn that has no beginning here is older than all marks.
pub(super) fn renames_since(marks: &[Mark], turn: TurnId) -> Vec<(&Path, &Path)> {
    let mut renames = Vec::new();
    for mark in marks {
        match mark {
            Mark::Began(began) if began.turn == turn => renames.clear(),
            Mark::Replaced(undo) if undo.id == turn => renames.clear(),
            Mark::Renamed { from, to } => renames.push((from.as_path(), to.as_path())),
            _ => {}
        }
    }
    renames
}

/// Whether the turn has begun, and has not ended.
pub(super) fn is_unfinished(marks: &[Mark], turn: TurnId) -> bool {
    for mark in marks.iter().rev() {
        match mark {
            Mark::Ended(id, _) | Mark::EndedIdle(id, _) if *id == turn => return false,
            Mark::Began(began) if began.turn == turn => return true,
            _ => {}
        }
    }
    false
}

/// Changes a path in a renamed folder to where it is now.
pub(super) fn follow(path: &mut PathBuf, from: &Path, to: &Path) {
    if let Ok(rest) = path.strip_prefix(from) {
        *path = to.components().chain(rest.components()).collect();
    }
}
