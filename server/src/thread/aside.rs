//! Commands that are carried out beside a running turn, since they are about that turn or would wait for ever.

use std::sync::Arc;

use omp_acp_agents::contract::Prompt;
use omp_acp_policy::commands;
use tokio_util::sync::CancellationToken;

use super::commands::{CommandContext, OwnCommand};
use super::settings::Settings;
use super::{Attachment, Fault, Outcome, Stop, Thread};
use crate::pool::slots::SlotState;

pub fn is_aside(prompt: &Prompt, settings: &Settings) -> bool {
    if let Some((command, _)) = OwnCommand::parse(prompt, settings) {
        return matches!(command, OwnCommand::Jobs | OwnCommand::Stop);
    }
    let Some((name, argument)) = commands::split(prompt.typed()) else {
        return false;
    };
    let starts_no_run = matches!(
        (name, argument.trim()),
        ("btw" | "tan", _) | ("loop", "" | "off") | ("goal", "show" | "pause" | "drop")
    );
    starts_no_run && settings.abilities.takes_asides
}

pub async fn run(
    thread: Arc<Thread>,
    attachment: Arc<Attachment>,
    prompt: Prompt,
    cancel: CancellationToken,
) -> Result<Outcome, Fault> {
    let view = thread.view().await?;
    if let Some((command, argument)) = OwnCommand::parse(&prompt, &view.settings) {
        let context = CommandContext {
            thread: &thread,
            attachment: &attachment,
            view: &view,
            cancel: &cancel,
        };
        command.run(argument, &context).await?;
    } else {
        let mut serving = thread.threads.pool.runtimes(|slot| slot.serves(&thread.id));
        // The turn may have ended just now.
        serving.sort_by_key(|(slot, _)| (matches!(slot.state, SlotState::Leased(_)), slot.since));
        let (_, runtime) = serving.pop().ok_or(Fault::Withdrawn)?;
        let driver = runtime.driver().await?;
        runtime.note_prompt(&prompt, &driver.catalog());
        cancel
            .run_until_cancelled(driver.interject(&prompt))
            .await
            .transpose()?;
    }
    Ok(Outcome {
        stop: if cancel.is_cancelled() {
            Stop::Cancelled
        } else {
            Stop::Done
        },
        has_begun: true,
        is_trusted: thread.threads.trust(&thread.id, &view.cwd).await.is_trusted(),
        ..Outcome::cancelled(view.settings.mode.in_force(), view.settings.choice().model)
    })
}
