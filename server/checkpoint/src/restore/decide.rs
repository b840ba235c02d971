//! Which paths are put back. Nothing here touches the disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use omp_acp_policy::limits;

use super::moves::other_halves;
use crate::{Uncopied, Version};

pub type Cases = BTreeMap<PathBuf, Case>;
pub type Verdicts<'a> = BTreeMap<&'a Path, Verdict>;
/// Whether one file may be an edited copy of the other.
pub type AreSimilar<'a> = &'a dyn Fn(&Version, &Version) -> bool;

/// All that is known of one path.
pub struct Case {
    /// What is there if nothing else has changed it.
    pub from: Version,
    pub goal: Version,
    pub is_mixed: bool,
    /// What the user has, if the goal was made from that by a merge.
    pub merged_from: Option<Version>,
    /// A reason to keep it whatever is there.
    pub veto: Option<Reason>,
    pub on_disk: OnDisk,
}

/// What the disk shows at a path.
pub struct OnDisk {
    /// Absent behind a [`NonFolder`].
    pub now: Version,
    /// The last real folder on its way.
    pub nearest_folder: PathBuf,
    pub non_folder: Option<NonFolder>,
    /// What is in it, if it is a folder.
    pub children: Vec<PathBuf>,
}

/// A file or a link where a path needs a folder.
pub struct NonFolder {
    pub path: PathBuf,
    pub is_link: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    AlreadyThere,
    Change,
    Keep(Reason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    #[error("it has changed since")]
    ChangedSince,
    #[error("something else changed it during that turn")]
    Mixed,
    #[error(transparent)]
    Uncopied(Uncopied),
    #[error("a folder on its way has become a link")]
    BehindLink,
    #[error("a folder on its way has become a file")]
    BehindFile,
    #[error("it is a folder with other files in it")]
    NotEmpty,
    #[error("it may be the other half of a move that cannot be put back")]
    HalfOfMove,
    #[error("this file system does not tell its old name from its new one")]
    TwoSpellings,
    #[error("it belongs to a database with a log beside it, which an undo could corrupt")]
    Database,
}

impl NonFolder {
    pub fn reason(&self) -> Reason {
        if self.is_link {
            Reason::BehindLink
        } else {
            Reason::BehindFile
        }
    }
}

pub fn decide<'a>(cases: &'a Cases, are_similar: AreSimilar) -> Verdicts<'a> {
    let mut verdicts: Verdicts = cases
        .iter()
        .map(|(path, case)| (path.as_path(), by_itself(case)))
        .collect();
    // Keeping one path can be the reason to keep another. No path is ever released, so this settles.
    for _ in 0..limits::CHAINED_MOVES {
        let earlier = verdicts.clone();
        for (path, case) in cases.iter().rev() {
            if let Some(reason) = obstacle(path, case, cases, &verdicts) {
                verdicts.insert(path, Verdict::Keep(reason));
            }
        }
        for path in other_halves(cases, &verdicts, are_similar) {
            if verdicts[path] == Verdict::Change {
                verdicts.insert(path, Verdict::Keep(Reason::HalfOfMove));
            }
        }
        if verdicts == earlier {
            return verdicts;
        }
    }
    for verdict in verdicts.values_mut() {
        if *verdict == Verdict::Change {
            *verdict = Verdict::Keep(Reason::HalfOfMove);
        }
    }
    verdicts
}

fn by_itself(case: &Case) -> Verdict {
    let now = &case.on_disk.now;
    if let Some(reason) = case.veto {
        return Verdict::Keep(reason);
    }
    if let Version::Uncopied(why) = case.goal {
        return Verdict::Keep(Reason::Uncopied(why));
    }
    if *now == case.goal {
        return Verdict::AlreadyThere;
    }
    if case.is_mixed {
        return Verdict::Keep(Reason::Mixed);
    }
    if let Version::Uncopied(why) = case.from {
        return Verdict::Keep(Reason::Uncopied(why));
    }
    if *now == Version::Uncopied(Uncopied::Unreadable) {
        return Verdict::Keep(Reason::Uncopied(Uncopied::Unreadable));
    }
    if *now != case.from {
        return Verdict::Keep(Reason::ChangedSince);
    }
    Verdict::Change
}

/// What stands above a path or lies in it, and will not go.
fn obstacle(path: &Path, case: &Case, cases: &Cases, verdicts: &Verdicts) -> Option<Reason> {
    if let Some(non_folder) = &case.on_disk.non_folder {
        let verdict = verdicts.get(non_folder.path.as_path());
        let is_no_matter = if case.goal == Version::Absent {
            // Behind a link that someone else has made, the file may well live on.
            !non_folder.is_link || matches!(verdict, Some(Verdict::AlreadyThere | Verdict::Change))
        } else {
            verdict == Some(&Verdict::Change) && !cases[&non_folder.path].goal.is_file()
        };
        return (!is_no_matter).then(|| non_folder.reason());
    }
    if verdicts[path] != Verdict::Change || case.goal.is_folder() {
        return None;
    }
    let goes = |child: &PathBuf| {
        verdicts.get(child.as_path()) == Some(&Verdict::Change) && cases[child].goal == Version::Absent
    };
    if case.on_disk.children.iter().all(goes) {
        return None;
    }
    Some(Reason::NotEmpty)
}
