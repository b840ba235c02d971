//! The commands that `zot-acp` had.

use std::io;
use std::path::Path;

use omp_acp_policy::commands::Harmless::{Always, Never};
use serde_json::json;

use super::driver::ZotDriver;
use super::events::ZotReply;
use super::process::ZotProcess;
use super::{HistoryFiles, history};
use crate::contract::{Event, History, RuntimeContext, RuntimeError, Signal, SlashCommand};

/// How much of the conversation's end is kept beside a summary.
const RECENT_BYTES: usize = 8000;

pub fn list() -> Vec<SlashCommand> {
    vec![
        SlashCommand::new("compact", "Compact the conversation", Always),
        SlashCommand::new("session", "Show the thread's model, messages, cost and file", Always),
        SlashCommand {
            hint: Some("name".to_owned()),
            ..SlashCommand::new("name", "Name the thread", Never)
        },
        SlashCommand::new("export", "Write the thread as HTML in the project", Never),
        SlashCommand::new("clear", "Have the model forget the conversation", Always),
    ]
}

/// Runs one of the commands in [`list`], and returns what to tell the user.
pub async fn run(driver: &ZotDriver, process: &ZotProcess, name: &str, argument: &str) -> Result<String, RuntimeError> {
    match name {
        "compact" => compact(driver, process).await,
        "session" => describe_session(process).await,
        "name" if argument.is_empty() => Ok("Usage: /name NAME".to_owned()),
        "name" => {
            let title = argument.to_owned();
            process.context.signal(Signal::Show(Event::Title(title.clone())));
            driver.with_file(move |files, file| files.rename(file, &title)).await?;
            Ok(format!("Named {argument}."))
        }
        "export" => {
            let context = process.context.clone();
            Ok(driver
                .with_file(move |files, file| export(files, file, &context))
                .await?)
        }
        // Only `clear` is left.
        _ => {
            driver
                .with_file(|files, file| history::restart_context(files, file, None))
                .await?;
            process.stop();
            Ok("The model has forgotten the conversation.".to_owned())
        }
    }
}

async fn compact(driver: &ZotDriver, process: &ZotProcess) -> Result<String, RuntimeError> {
    let mut outcome = process.compacted.subscribe();
    process.rpc.run(json!({"type": "compact"})).await?;
    tokio::select! {
        _ = outcome.changed() => {}
        cause = process.context.exited() => return Err(cause),
    }
    let summary = outcome.borrow().clone().map_err(RuntimeError::Failed)?;
    let output = format!("Compacted.\n\n{summary}");
    // zot keeps its last few messages beside the summary, so a later process is told them too.
    let store_summary = move |files: &HistoryFiles, file: &Path| {
        let told = history::remembered(files, file)?;
        let recent = &told[told.floor_char_boundary(told.len().saturating_sub(RECENT_BYTES))..];
        history::restart_context(files, file, Some(&format!("{summary}\n\n{recent}")))
    };
    driver.with_file(store_summary).await?;
    Ok(output)
}

async fn describe_session(process: &ZotProcess) -> Result<String, RuntimeError> {
    let state: ZotReply = process.rpc.call(json!({"type": "get_state"})).await?;
    let file = process.spec.thread.clone().unwrap_or_default();
    Ok(format!(
        "- Model: {}\n- Messages: {}\n- Cost: ${}\n- File: {}",
        state.model,
        state.message_count,
        state.usage.cost_usd,
        file.display()
    ))
}

fn export(files: &HistoryFiles, file: &Path, context: &RuntimeContext) -> io::Result<String> {
    let thread = file.file_stem().unwrap_or_default().display();
    let path = context.spec().place.cwd.join(format!("zot-session-{thread}.html"));
    let conversation = history::whole(files, file)?;
    let text = omp_acp_base::util::escape_markup(&context.host.vault.scrub(&conversation));
    let page =
        format!("<!doctype html>\n<meta charset=\"utf-8\">\n<pre style=\"white-space: pre-wrap\">{text}</pre>\n");
    omp_acp_base::store::write_whole(&path, page.as_bytes(), files.disk)?;
    Ok(format!("Exported to {}", path.display()))
}
