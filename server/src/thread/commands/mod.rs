//! The slash commands that we carry out ourselves. They need no runtime.

mod add_directory;
pub mod apply;
mod diff;
mod editor_files;
mod permissions;
pub mod plan;
mod trust;
mod undo;

use std::path::{Path, PathBuf};

use omp_acp_agents::contract::{BackgroundJob, Direction, Event, Prompt, SlashCommand};
use omp_acp_base::disk::blocking;
use omp_acp_base::util::code_span;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::commands::{self, Harmless};
use omp_acp_policy::confinement::{locate, normalize};
use tokio_util::sync::CancellationToken;

use super::jobs::JobFilter;
use super::settings::Settings;
use super::{Attachment, Fault, Message, Thread, ThreadView, jobs};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OwnCommand {
    Permissions,
    Trust,
    Diff,
    Undo,
    Redo,
    Apply,
    Discard,
    Jobs,
    Stop,
    Plan,
    /// Only in `plan` and `sandbox`. Elsewhere, the agent's own command does this.
    AddDirectory,
}

/// The turn in which a command runs.
pub struct CommandContext<'a> {
    pub thread: &'a Thread,
    pub attachment: &'a Attachment,
    pub view: &'a ThreadView,
    /// A command gives up each wait for an editor or a runtime when this fires.
    pub cancel: &'a CancellationToken,
}

impl OwnCommand {
    const ALL: [Self; 11] = [
        Self::Permissions,
        Self::Trust,
        Self::Diff,
        Self::Undo,
        Self::Redo,
        Self::Apply,
        Self::Discard,
        Self::Jobs,
        Self::Stop,
        Self::Plan,
        Self::AddDirectory,
    ];

    pub fn offered(settings: &Settings) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|command| command.is_offered(settings))
    }

    /// A user's command of the same name comes first. The agent's own `/jobs` does not, since it lacks the services.
    fn is_offered(self, settings: &Settings) -> bool {
        let is_in_sandbox = settings.mode.in_force() == Authority::Sandbox;
        if self == Self::AddDirectory {
            return is_in_sandbox || (settings.mode.in_force() == Authority::Plan && settings.abilities.plans);
        }
        // Without these, what waits could never leave.
        if matches!(self, Self::Apply | Self::Discard) {
            return is_in_sandbox || settings.has_copy;
        }
        // The agent's own `/plan` must never run.
        if self == Self::Plan {
            return settings.abilities.plans;
        }
        let agent_is_able = !self.is_about_jobs() || settings.abilities.has_jobs;
        let is_taken = settings.catalog.commands.iter().any(|known| known.name == self.name());
        agent_is_able && (!is_taken || self == Self::Jobs)
    }

    fn is_about_jobs(self) -> bool {
        matches!(self, Self::Jobs | Self::Stop)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Permissions => "permissions",
            Self::Trust => "trust",
            Self::Diff => "diff",
            Self::Undo => "undo",
            Self::Redo => "redo",
            Self::Apply => "apply",
            Self::Discard => "discard",
            Self::Jobs => "jobs",
            Self::Stop => "stop",
            Self::Plan => "plan",
            Self::AddDirectory => "add-dir",
        }
    }

    pub fn describe(self) -> SlashCommand {
        let description = match self {
            Self::Permissions => "List the \"always\" answers, or drop them",
            Self::Trust => "Say what is not loaded of this project, and ask about trust again",
            Self::Diff => "Show what the last turn, or the whole thread, changed",
            Self::Undo => "Take back the last turn or turns, or some files of the last",
            Self::Redo => "Put back the turn that /undo took, or files that it replaced",
            Self::Apply => "Bring what waits in the sandbox into the project",
            Self::Discard => "Drop what waits in the sandbox",
            Self::AddDirectory => "Add a directory to this thread",
            Self::Jobs => "List the background jobs and services",
            Self::Stop => "Stop the background jobs, or one of them",
            Self::Plan => "Switch to the mode Plan, or leave it",
        };
        let hint = match self {
            Self::Permissions => Some("drop N | clear"),
            Self::Stop => Some("job"),
            Self::Plan => Some("task | off"),
            Self::AddDirectory => Some("path"),
            Self::Diff => Some("all | paths"),
            Self::Apply | Self::Discard | Self::Redo => Some("paths"),
            Self::Undo => Some("turns | paths"),
            Self::Trust | Self::Jobs => None,
        };
        let harmless = if self.is_about_jobs() {
            Harmless::Never
        } else {
            Harmless::Always
        };
        SlashCommand {
            hint: hint.map(str::to_owned),
            ..SlashCommand::new(self.name(), description, harmless)
        }
    }

    /// The command that a prompt begins with, and its argument.
    pub fn parse<'a>(prompt: &'a Prompt, settings: &Settings) -> Option<(Self, &'a str)> {
        let (name, argument) = commands::split(prompt.typed())?;
        let command = Self::offered(settings).find(|command| command.name() == name)?;
        Some((command, argument.trim()))
    }

    /// Carries it out, and shows what has come of it.
    pub async fn run(self, argument: &str, context: &CommandContext<'_>) -> Result<(), Fault> {
        let said = match self {
            Self::Permissions => permissions::run(argument, context).await?,
            Self::Trust => trust::run(context).await?,
            Self::Diff => diff::run(argument, context).await?,
            Self::Undo => undo::run(Direction::Undo, argument, context).await?,
            Self::Redo => undo::run(Direction::Redo, argument, context).await?,
            Self::Apply => apply::apply(argument, context).await?,
            Self::Discard => apply::discard(argument, context).await?,
            Self::AddDirectory => add_directory::run(argument, context).await?,
            Self::Jobs => list_jobs(context).await,
            Self::Stop => stop(argument, context).await?,
            Self::Plan => plan::run(argument, context).await?,
        };
        let event = Event::Text(said + "\n");
        if self == Self::Permissions {
            context.thread.send(Message::ShowToOwners(event));
        } else {
            context.thread.show(event);
        }
        Ok(())
    }
}

/// The real paths in a command's argument, which is split as by a shell. `None` if a quote is left open.
async fn paths_in(argument: &str, context: &CommandContext<'_>) -> Option<Vec<PathBuf>> {
    Some(real_paths(shlex::split(argument)?, context).await)
}

async fn real_paths(words: Vec<String>, context: &CommandContext<'_>) -> Vec<PathBuf> {
    let home = context.attachment.client.environment.home();
    let cwd = context.view.cwd.clone();
    blocking(move |disk| {
        let real = |word: &String| disk.resolve_folders(&normalize(&locate(Path::new(word), &cwd, &home)));
        words.iter().map(real).collect()
    })
    .await
}

async fn list_jobs(context: &CommandContext<'_>) -> String {
    let Some(running) = context.cancel.run_until_cancelled(jobs::list(context.thread)).await else {
        return "Cancelled.".to_owned();
    };
    if running.is_empty() {
        return "No job is running.".to_owned();
    }
    let line = |job: &BackgroundJob| format!("- {}: {}\n", job.id, code_span(&job.label));
    running.iter().map(line).collect()
}

async fn stop(argument: &str, context: &CommandContext<'_>) -> Result<String, Fault> {
    let filter = if argument.is_empty() {
        JobFilter::All
    } else {
        JobFilter::WithId(argument)
    };
    let Some(stopped) = context
        .cancel
        .run_until_cancelled(jobs::stop(context.thread, filter))
        .await
    else {
        return Ok("Cancelled. The jobs may still be running.".to_owned());
    };
    let stopped = stopped?;
    if stopped.is_empty() && !argument.is_empty() {
        return Ok("No such job is running.".to_owned());
    }
    if stopped.is_empty() {
        return Ok("No job is running.".to_owned());
    }
    let line = |job: &BackgroundJob| format!("Stopped {}: {}\n", job.id, code_span(&job.label));
    Ok(stopped.iter().map(line).collect())
}
