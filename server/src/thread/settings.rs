//! A thread's own model, thinking level and mode.

use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_agents::contract::{Abilities, Catalog, Model, Options, SlashCommand};
use omp_acp_base::store::{Choice, Directories, Spent};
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
    Preset,
    /// Only our terminal sets it, so no editor is offered it.
    MaxCost,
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
    /// Its own, in dollars.
    pub max_cost: Option<f64>,
    pub spent: Spent,
    /// The level that it had before its model was one with no thinking.
    pub earlier_thinking: Option<String>,
}

impl Settings {
    pub fn new(mode: Authority, no_sandbox: Option<Arc<str>>) -> Self {
        Self {
            mode: ThreadMode::new(mode, no_sandbox.is_none()),
            no_sandbox,
            has_copy: false,
            max_cost: None,
            spent: Spent::default(),
            earlier_thinking: None,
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

    /// The level for another model. A model with no thinking has not changed what the user wants.
    pub fn thinking_to_carry(&self) -> Option<String> {
        let current = self.choice();
        let model = current.model.as_deref().and_then(|id| self.catalog.model(id));
        if model.is_some_and(|model| model.levels.len() <= 1) {
            return self.earlier_thinking.clone().or(current.thinking);
        }
        current.thinking
    }

    /// What choosing this model or thinking level means, if it is on offer.
    pub fn choose(&self, option: ConfigOption, value: &str) -> Option<Choice> {
        let current = self.choice();
        match option {
            ConfigOption::Model => {
                let thinking = self.thinking_to_carry();
                Some(with_model(self.catalog.model(value)?, &Choice { thinking, ..current }))
            }
            ConfigOption::Thinking => {
                let model = self.catalog.model(&current.model?)?;
                let level = model.levels.iter().find(|level| *level == value)?;
                Some(Choice {
                    model: None,
                    thinking: Some(level.clone()),
                })
            }
            ConfigOption::Mode | ConfigOption::Preset | ConfigOption::MaxCost => None,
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
