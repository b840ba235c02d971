//! A thread's own model, thinking level, mode and title.

use std::sync::Arc;

use omp_acp_policy::authority::Authority;
use omp_acp_policy::commands::Harmless;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::thinking;

use super::{Client, Fault, State, Thread};
use crate::agent::{Catalog, Choice, Event, Model, Options, SlashCommand};
use crate::store::record::{Record, RecordFolder};
use crate::util::{Locked, blocking};

#[derive(Clone, Copy)]
pub enum Setting {
    Model,
    Thinking,
    Mode,
}

#[derive(Clone)]
pub struct Settings {
    pub mode: Authority,
    /// By the user, since the last turn began.
    pub chosen: Choice,
    /// What the agent's file says.
    pub stored: Choice,
    pub catalog: Arc<Catalog>,
}

impl Settings {
    pub fn new(mode: Authority) -> Self {
        Self { mode, chosen: Choice::default(), stored: Choice::default(), catalog: Arc::default() }
    }

    /// What the next turn will use.
    pub fn choice(&self) -> Choice {
        let initial = &self.catalog.initial;
        let wanted = self.chosen.clone().or(&self.stored).or(initial);
        let Some(model) = [&wanted.model, &initial.model].into_iter().find_map(|id| self.catalog.model(id.as_deref()?))
        else {
            return wanted;
        };
        with_model(model, &wanted)
    }

    pub fn options(&self) -> Options {
        Options { catalog: self.catalog.clone(), choice: self.choice(), mode: self.mode }
    }

    pub fn commands(&self) -> Vec<SlashCommand> {
        let is_offered = |command: &&SlashCommand| !self.mode.is_confined() || command.harmless != Harmless::Never;
        self.catalog.commands.iter().filter(is_offered).cloned().collect()
    }
}

/// The thinking level carries over as far as this model has it.
fn with_model(model: &Model, wanted: &Choice) -> Choice {
    let level = thinking::clip(wanted.thinking.as_deref().unwrap_or("off"), &model.levels);
    Choice { model: Some(model.id.clone()), thinking: level.map(str::to_owned) }
}

impl State {
    /// Changes the settings, and tells the followers what is different for them.
    pub(super) fn change_settings(&mut self, change: impl FnOnce(&mut Settings)) {
        let before = self.settings.clone();
        change(&mut self.settings);
        let after = self.settings.clone();
        if (before.mode, before.choice(), &before.catalog.models) != (after.mode, after.choice(), &after.catalog.models)
        {
            self.show(Event::Options(after.options()));
        }
        if before.commands() != after.commands() {
            self.show(Event::Commands(after.commands()));
        }
    }
}

impl Thread {
    pub fn options(&self) -> Options {
        self.state.locked().settings.options()
    }

    /// Finds out what the thread can be offered, starting a runtime if none is ready.
    pub async fn prepare(&self, client: &Client) -> Result<(), Fault> {
        if self.runtime().is_none() {
            let catalog = self.threads.pool.catalog(client.id, self.spec(client)).await?;
            self.state.locked().change_settings(|settings| settings.catalog = catalog);
        }
        Ok(())
    }

    pub async fn set(&self, client: &Client, setting: Setting, value: &str) -> Result<(), Fault> {
        if self.options().catalog.models.is_empty() && !matches!(setting, Setting::Mode) {
            self.prepare(client).await?;
        }
        let Options { catalog, choice, .. } = self.options();
        let unknown = || Fault::about(value)(Refusal::UnknownOption);
        let chosen = match setting {
            Setting::Mode => {
                return self.set_mode(client, client.caller.choose_mode(value).map_err(Fault::about(value))?);
            }
            Setting::Model => with_model(catalog.model(value).ok_or_else(unknown)?, &choice),
            Setting::Thinking => {
                let levels = choice.model.and_then(|id| catalog.model(&id)).into_iter().flat_map(|model| &model.levels);
                Choice {
                    model: None,
                    thinking: Some(levels.into_iter().find(|level| *level == value).ok_or_else(unknown)?.clone()),
                }
            }
        };
        self.state.locked().change_settings(|settings| settings.chosen = chosen.or(&settings.chosen));
        self.save_record()
    }

    fn set_mode(&self, client: &Client, mode: Authority) -> Result<(), Fault> {
        self.threads.admit(&self.place(), mode, client)?;
        {
            let mut state = self.state.locked();
            // A guest would otherwise see, and steer, a thread that can do more than a guest may.
            state
                .members
                .extract_if(.., |member| !member.seat.client.caller.may_have(mode))
                .for_each(|member| member.seat.left.cancel());
            state.change_settings(|settings| settings.mode = mode);
        }
        self.changed.notify_waiters();
        self.save_record()
    }

    pub(super) fn save_record(&self) -> Result<(), Fault> {
        let state = self.state.locked();
        let (store, cwd) = (&self.threads.pool.host.store, state.place.cwd.to_string_lossy().into_owned());
        let record = Record::new(state.settings.mode, state.settings.chosen.clone(), cwd);
        Ok(match state.file {
            Some(_) => RecordFolder::Used
                .write(store, &self.id, &record)
                .and_then(|()| RecordFolder::Unused.remove(store, &self.id)),
            None => RecordFolder::Unused.write(store, &self.id, &record),
        }?)
    }

    pub(super) async fn rename(&self, client: &Client, title: String) -> Result<(), Fault> {
        let (file, is_running) = {
            let state = self.state.locked();
            (state.file.clone(), state.turn.is_some())
        };
        match (file, self.runtime().filter(|_| is_running)) {
            (None, _) => self.state.locked().unsaved_title = Some(title.clone()),
            // A runtime in mid-turn would put its own idea of the title back.
            (Some(_), Some(runtime)) if runtime.driver().await?.rename(&title).await? => {}
            (Some(file), _) => {
                let (history, title) = (self.threads.history(client), title.clone());
                blocking(move || history.rename(&file, &title)).await?;
            }
        }
        self.state.locked().show(Event::Title(title));
        Ok(())
    }
}
