//! Whose code and settings a runtime loads. The mode says what the model may do; this is the other question.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The user's lasting answers, by real path.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Folders {
    pub trusted: BTreeSet<PathBuf>,
    pub refused: BTreeSet<PathBuf>,
}

/// The user's answer for one thread.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadAnswer {
    pub folder: PathBuf,
    pub trusted: bool,
    /// What the question named.
    pub about: Vec<String>,
    /// It was given by `/trust`, in spite of a lasting "never".
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overrules: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trust {
    Folder,
    Thread,
    Never,
    /// With what the user has already said no to in this thread.
    Undecided(Vec<String>),
}

impl Trust {
    pub fn is_trusted(&self) -> bool {
        matches!(self, Self::Folder | Self::Thread)
    }

    pub fn asks_about(&self, found: &[String]) -> bool {
        matches!(self, Self::Undecided(refused) if found.iter().any(|name| !refused.contains(name)))
    }
}

impl Folders {
    /// The nearest folder with an answer, and whether that is yes.
    pub fn covering<'a>(&self, directory: &'a Path) -> Option<(&'a Path, bool)> {
        for folder in directory.ancestors() {
            if self.refused.contains(folder) {
                return Some((folder, false));
            }
            if self.trusted.contains(folder) {
                return Some((folder, true));
            }
        }
        None
    }

    /// `in_repository` is the same place in the repository that `cwd` is a worktree of.
    pub fn decide(&self, cwd: &Path, in_repository: Option<&Path>, thread: Option<&ThreadAnswer>) -> Trust {
        let thread = thread.filter(|answer| answer.folder == cwd);
        let overrules = thread.is_some_and(|answer| answer.trusted && answer.overrules);
        let lasting = self.covering(cwd).or_else(|| self.covering(in_repository?));
        match lasting {
            Some((_, true)) => return Trust::Folder,
            Some((_, false)) if !overrules => return Trust::Never,
            _ => {}
        }
        match thread {
            Some(answer) if answer.trusted => Trust::Thread,
            Some(answer) => Trust::Undecided(answer.about.clone()),
            None => Trust::Undecided(Vec::new()),
        }
    }
}

/// An answer for the home directory, or a parent of it, would cover every repository that is ever cloned.
pub fn is_too_broad(folder: &Path, home: &Path) -> bool {
    home.starts_with(folder)
}
