//! A thread at one moment, for whoever is not its actor.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::QuestionSummary;
use super::settings::Settings;
use crate::pool::ClientId;

#[derive(Clone)]
pub struct ThreadView {
    pub cwd: PathBuf,
    /// `None` until the first turn.
    pub file: Option<PathBuf>,
    pub title: Option<String>,
    pub settings: Settings,
    pub progress: TurnProgress,
    pub has_queued_prompts: bool,
    /// The oldest open question.
    pub waiting: Option<QuestionSummary>,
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

/// How far the running turn has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TurnProgress {
    NoTurn,
    BeforeModel,
    ModelHasRun,
}

impl ThreadView {
    pub fn is_running(&self) -> bool {
        self.progress != TurnProgress::NoTurn
    }

    pub fn state(&self) -> TurnState {
        if self.waiting.is_some() {
            TurnState::Waiting
        } else if self.is_running() {
            TurnState::Running
        } else {
            TurnState::Idle
        }
    }
}
