//! `/plan`: into the mode `plan` and out of it. The agent's own command would change its mode and not the thread's.

use omp_acp_agents::contract::{Content, Prompt};
use omp_acp_policy::authority::Authority;

use super::{CommandContext, OwnCommand};
use crate::thread::Fault;
use crate::thread::settings::Settings;

const ON: &str = "on";
const OFF: &str = "off";

/// Of `/plan TASK`, the prompt without the command. A turn takes the task before it begins, so [`run`] gets none.
pub fn task(prompt: &Prompt, settings: &Settings) -> Option<Prompt> {
    let (OwnCommand::Plan, argument) = OwnCommand::parse(prompt, settings)? else {
        return None;
    };
    let is_blank = |content: &Content| matches!(content, Content::Text(text) if text.trim().is_empty());
    let typed = prompt.typed();
    let typed_at = prompt
        .0
        .iter()
        .position(|content| matches!(content, Content::Text(text) if text == typed))?;
    // An editor cuts `/plan @file` into two blocks.
    let is_all_typed = prompt.0[typed_at + 1..].iter().all(is_blank);
    if is_all_typed && ["", ON, OFF].contains(&argument) {
        return None;
    }
    let mut task = prompt.clone();
    if argument.is_empty() {
        task.0.remove(typed_at);
    } else {
        let space_at_end = &typed[typed.trim_end().len()..];
        task.0[typed_at] = Content::Text(format!("{argument}{space_at_end}"));
    }
    Some(task)
}

/// Returns what to tell the user.
pub async fn run(argument: &str, context: &CommandContext<'_>) -> Result<String, Fault> {
    if argument == OFF {
        return leave(context).await;
    }
    context
        .thread
        .set_mode(context.attachment, Authority::Plan.id())
        .await?;
    Ok("This thread is in Plan. `/plan off` leaves it.".to_owned())
}

async fn leave(context: &CommandContext<'_>) -> Result<String, Fault> {
    let mode = context.view.settings.mode.in_force();
    if mode != Authority::Plan {
        return Ok(format!("This thread is not in Plan. It stays in {}.", mode.name()));
    }
    let starting = context.attachment.client.caller.starting_mode(None);
    if starting == Authority::Plan {
        return Ok("Your threads start in Plan. To leave it, choose another mode or approve a plan.".to_owned());
    }
    context.thread.set_mode(context.attachment, starting.id()).await?;
    Ok(format!(
        "This thread is in {}.",
        context.view.settings.mode.changed_to(starting).in_force().name()
    ))
}
