//! The commands that `zot-acp` had.

use std::path::Path;

use omp_acp_policy::commands::Harmless::{Always, Never};
use serde_json::json;

use super::Files;
use super::history::{restart_context, retell};
use super::process::Process;
use crate::agent::{Event, History, RuntimeError, Signal, SlashCommand};

pub fn list() -> Vec<SlashCommand> {
    vec![
        SlashCommand::new("compact", "Compact the conversation", Always),
        SlashCommand::new("session", "Show the thread's model, messages, cost and file", Always),
        SlashCommand { hint: Some("name".to_owned()), ..SlashCommand::new("name", "Name the thread", Never) },
        SlashCommand::new("export", "Write the thread as HTML in the project", Never),
        SlashCommand::new("clear", "Have the model forget the conversation", Always),
    ]
}

/// What to tell the user, or `None` if the command is not one of these.
pub async fn run(
    process: &Process,
    files: &Files,
    file: &Path,
    cwd: &Path,
    name: &str,
    argument: &str,
) -> Result<Option<String>, RuntimeError> {
    Ok(Some(match name {
        "compact" => {
            let mut outcome = process.compacted.subscribe();
            process.rpc.call(json!({"type": "compact"})).await?;
            tokio::select! {
                _ = outcome.changed() => {}
                cause = process.context.exited() => return Err(cause),
            }
            let summary = outcome.borrow().clone().map_err(RuntimeError::Failed)?;
            // zot keeps its last few messages beside the summary, and so must a retelling.
            let told = retell(files, file, true)?;
            restart_context(
                files,
                file,
                Some(&format!("{summary}\n\n{}", &told[told.floor_char_boundary(told.len().saturating_sub(8000))..])),
            )?;
            format!("Compacted.\n\n{summary}")
        }
        "session" => {
            let state = process.rpc.call(json!({"type": "get_state"})).await?;
            let (model, messages, cost) = (&state["model"], &state["message_count"], &state["usage"]["cost_usd"]);
            format!("- Model: {model}\n- Messages: {messages}\n- Cost: ${cost}\n- File: {}", file.display())
        }
        "name" if argument.is_empty() => "Usage: /name NAME".to_owned(),
        "name" => {
            files.rename(file, argument)?;
            process.context.signal(Signal::Show(Event::Title(argument.to_owned())));
            format!("Named {argument}.")
        }
        "export" => {
            let path = cwd.join(format!("zot-session-{}.html", file.file_stem().unwrap_or_default().display()));
            let text = crate::util::escape_markup(&process.context.host.vault.scrub(&retell(files, file, false)?));
            let page = format!(
                "<!doctype html>\n<meta charset=\"utf-8\">\n<pre style=\"white-space: pre-wrap\">{text}</pre>\n"
            );
            crate::store::write_whole(&path, page.as_bytes())?;
            format!("Exported to {}", path.display())
        }
        "clear" => {
            restart_context(files, file, None)?;
            process.stop();
            "The model has forgotten the conversation.".to_owned()
        }
        _ => return Ok(None),
    }))
}
