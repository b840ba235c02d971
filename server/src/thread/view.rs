//! A thread at one moment, for whoever is not its actor.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Waiting;
use super::settings::Settings;
use crate::pool::ClientId;

#[derive(Clone)]
pub struct View {
    pub cwd: PathBuf,
    /// `None` until the first turn.
    pub file: Option<PathBuf>,
    pub title: Option<String>,
    pub settings: Settings,
    pub is_running: bool,
    /// Of the running turn.
    pub has_run_model: bool,
    pub has_queued_prompts: bool,
    /// The oldest open question.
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
        if self.waiting.is_some() {
            TurnState::Waiting
        } else if self.is_running {
            TurnState::Running
        } else {
            TurnState::Idle
        }
    }
}
