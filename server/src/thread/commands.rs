//! The slash commands that we carry out ourselves. They need no runtime.

use omp_acp_policy::commands::{self, Harmless};

use super::settings::Settings;
use super::{Attachment, Fault, Message, Thread, View};
use crate::contract::{Abilities, BackgroundJob, Direction, Feature, Prompt, SlashCommand};
use crate::util::{Locked, code_span};

#[derive(Clone, Copy)]
pub enum OwnCommand {
    Permissions,
    Undo,
    Redo,
    Stop,
}

impl OwnCommand {
    /// A user's command of the same name comes first.
    pub fn offered(settings: &Settings) -> impl Iterator<Item = Self> {
        let Abilities {
            goes_back, has_jobs, ..
        } = settings.abilities;
        let all = [
            (Self::Permissions, true),
            (Self::Undo, goes_back),
            (Self::Redo, goes_back),
            (Self::Stop, has_jobs),
        ];
        let is_taken = |own: Self| {
            settings
                .catalog
                .commands
                .iter()
                .any(|known| known.name == own.describe().name)
        };
        all.into_iter()
            .filter(move |(own, is_able)| *is_able && !is_taken(*own))
            .map(|(own, _)| own)
    }

    pub fn describe(self) -> SlashCommand {
        let (name, description, hint, harmless) = match self {
            Self::Permissions => (
                "permissions",
                "List the \"always\" answers, or drop them",
                Some("drop N | clear"),
                Harmless::Always,
            ),
            Self::Undo => (
                "undo",
                "Take back the last turn, with its writes and edits",
                None,
                Harmless::Always,
            ),
            Self::Redo => ("redo", "Put back the turn that /undo took", None, Harmless::Always),
            Self::Stop => (
                "stop",
                "Stop the background jobs, or one of them",
                Some("job"),
                Harmless::Never,
            ),
        };
        SlashCommand {
            hint: hint.map(str::to_owned),
            ..SlashCommand::new(name, description, harmless)
        }
    }

    pub fn parse<'a>(prompt: &'a Prompt, settings: &Settings) -> Option<(Self, &'a str)> {
        let (name, rest) = commands::split(prompt.texts().find(|text| !text.trim().is_empty())?)?;
        Self::offered(settings)
            .find(|own| own.describe().name == name)
            .map(|own| (own, rest.trim()))
    }

    /// Returns what to tell the user.
    pub async fn run(
        self,
        argument: &str,
        thread: &Thread,
        attachment: &Attachment,
        view: &View,
    ) -> Result<String, Fault> {
        Ok(match (self, argument) {
            (Self::Permissions, _) => thread.permissions(argument, &attachment.client, &view.cwd).await?,
            (Self::Undo, "") => thread.step(Direction::Undo, attachment, view).await?,
            (Self::Redo, "") => thread.step(Direction::Redo, attachment, view).await?,
            (Self::Stop, job) => match &thread.stop_jobs(Some(job).filter(|job| !job.is_empty())).await?[..] {
                [] => "No such job is running.".to_owned(),
                jobs => jobs
                    .iter()
                    .map(|job| format!("Stopped {}: {}\n", job.id, code_span(&job.label)))
                    .collect(),
            },
            _ => {
                let SlashCommand { name, hint, .. } = self.describe();
                format!(
                    "Usage: /{name}{}",
                    hint.map(|hint| format!(" [{hint}]")).unwrap_or_default()
                )
            }
        })
    }
}

impl Thread {
    /// As its runtimes last reported them.
    pub fn jobs(&self) -> Vec<BackgroundJob> {
        let runtimes = self.threads.pool.runtimes(|slot| slot.serves(&self.id));
        runtimes
            .iter()
            .flat_map(|(_, runtime)| runtime.jobs.locked().clone())
            .collect()
    }

    /// Ends the running turn, or else the jobs. Returns whether there was anything to end.
    pub async fn interrupt(&self) -> Result<bool, Fault> {
        let was_running = self.view().await?.is_running;
        self.cancel();
        self.ask(Message::WhenIdle).await?;
        Ok(was_running || !self.stop_jobs(None).await?.is_empty())
    }

    /// Returns those that it has stopped.
    async fn stop_jobs(&self, only: Option<&str>) -> Result<Vec<BackgroundJob>, Fault> {
        let mut stopped = Vec::new();
        for (_, runtime) in self.threads.pool.runtimes(|slot| slot.serves(&self.id)) {
            let running = runtime.activity().await?.jobs;
            let wanted: Vec<_> = running
                .iter()
                .filter(|job| only.is_none_or(|id| id == job.id))
                .cloned()
                .collect();
            if !wanted.is_empty() && runtime.context.has_lost(Feature::StopOneJob) {
                self.threads.pool.stop_where(|slot| slot.id == runtime.id);
                stopped.extend(running);
                continue;
            }
            for job in wanted {
                runtime.driver().await?.stop_job(&job.id).await?;
                stopped.push(job);
            }
            runtime.activity().await?;
        }
        Ok(stopped)
    }
}
