//! A thread's own model, thinking level and mode.

use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_agents::contract::{Abilities, Catalog, Model, Options, SlashCommand};
use omp_acp_base::store::{Choice, Directories};
use omp_acp_policy::approval::ThreadMode;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::commands::Harmless;
use omp_acp_policy::thinking;

use super::commands::OwnCommand;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConfigOption {
    Model,
    Thinking,
    Mode,
}

#[derive(Clone)]
pub struct Settings {
    pub mode: ThreadMode,
    /// By the user, since the last turn began.
    pub chosen: Choice,
    /// What the agent's file says.
    pub stored: Choice,
    pub catalog: Arc<Catalog>,
    pub directories: Option<Directories>,
    pub abilities: Abilities,
    /// Why the thread can have no sandbox, as the end of a sentence.
    pub no_sandbox: Option<Arc<str>>,
    /// It has worked in a sandbox, so changes may wait there.
    pub has_copy: bool,
}

impl Settings {
    pub fn new(mode: Authority, no_sandbox: Option<Arc<str>>) -> Self {
        Self {
            mode: ThreadMode::new(mode, no_sandbox.is_none()),
            no_sandbox,
            has_copy: false,
            chosen: Choice::default(),
            stored: Choice::default(),
            catalog: Arc::default(),
            directories: None,
            abilities: Abilities::default(),
        }
    }

    pub fn own_model(&self) -> Option<&str> {
        self.chosen.model.as_deref().or(self.stored.model.as_deref())
    }

    pub fn needs_catalog(&self, model: Option<&str>) -> bool {
        self.catalog.models.is_empty() || self.catalog.lacks(model)
    }

    /// What the next turn will use.
    pub fn choice(&self) -> Choice {
        let initial = &self.catalog.initial;
        let wanted = self.chosen.clone().or(&self.stored).or(initial);
        let offered = |choice: &Choice| self.catalog.model(choice.model.as_deref()?);
        match offered(&wanted).or_else(|| offered(initial)) {
            Some(model) => with_model(model, &wanted),
            None => wanted,
        }
    }

    /// An editor's own, then the thread's.
    pub fn directories(&self, editors: &[PathBuf]) -> Vec<PathBuf> {
        let mut all = editors.to_vec();
        if let Some(own) = &self.directories {
            all.extend_from_slice(&own.added);
        }
        all
    }

    pub fn options(&self) -> Options {
        Options {
            catalog: self.catalog.clone(),
            choice: self.choice(),
            mode: self.mode.in_force(),
        }
    }

    /// What the runtime must be told. Where nothing has changed here the file decides, since it may have gone on elsewhere.
    pub fn to_apply(&self) -> Choice {
        let choice = self.choice();
        if choice == self.stored {
            Choice::default()
        } else {
            choice
        }
    }

    /// What choosing this model or thinking level means, if it is on offer.
    pub fn choose(&self, option: ConfigOption, value: &str) -> Option<Choice> {
        let current = self.choice();
        match option {
            ConfigOption::Model => Some(with_model(self.catalog.model(value)?, &current)),
            ConfigOption::Thinking => {
                let model = self.catalog.model(&current.model?)?;
                let level = model.levels.iter().find(|level| *level == value)?;
                Some(Choice {
                    model: None,
                    thinking: Some(level.clone()),
                })
            }
            ConfigOption::Mode => None,
        }
    }

    pub fn commands(&self) -> Vec<SlashCommand> {
        let mut commands = self.catalog.commands.clone();
        for own in OwnCommand::offered(self).map(OwnCommand::describe) {
            commands.retain(|command| command.name != own.name);
            commands.push(own);
        }
        if self.mode.only_reads() {
            let plans = self.mode.in_force() == Authority::Plan;
            commands.retain(|command| {
                command.harmless.is_usable() || (plans && command.harmless == Harmless::ForPlanningOwner)
            });
        }
        commands
    }
}

/// The thinking level carries over as far as this model has it.
fn with_model(model: &Model, wanted: &Choice) -> Choice {
    let level = thinking::clip(wanted.thinking.as_deref().unwrap_or("off"), &model.levels);
    Choice {
        model: Some(model.id.clone()),
        thinking: level.map(str::to_owned),
    }
}
