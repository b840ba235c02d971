//! The commands that `zot-acp` had.

use omp_acp_policy::commands::Harmless::{Always, Never};
use serde_json::json;

use super::driver::ZotDriver;
use super::events::Data;
use super::history::{restart_context, retell};
use super::process::Process;
use crate::contract::{Event, History, RuntimeError, Signal, SlashCommand};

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

impl ZotDriver {
    /// Returns what to tell the user.
    pub async fn run_command(&self, process: &Process, name: &str, argument: String) -> Result<String, RuntimeError> {
        Ok(match name {
            "compact" => {
                let mut outcome = process.compacted.subscribe();
                process.rpc.run(json!({"type": "compact"})).await?;
                tokio::select! {
                    _ = outcome.changed() => {}
                    cause = process.context.exited() => return Err(cause),
                }
                let summary = outcome.borrow().clone().map_err(RuntimeError::Failed)?;
                // zot keeps its last few messages beside the summary, and so must a retelling.
                self.with_file(move |files, file| {
                    let told = retell(files, file, true)?;
                    let recent = &told[told.floor_char_boundary(told.len().saturating_sub(8000))..];
                    restart_context(files, file, Some(&format!("{summary}\n\n{recent}")))
                        .map(|()| format!("Compacted.\n\n{summary}"))
                })
                .await?
            }
            "session" => {
                let Data {
                    model,
                    message_count,
                    usage,
                    ..
                } = process.rpc.call(json!({"type": "get_state"})).await?;
                let file = process.purpose.thread.clone().unwrap_or_default();
                format!(
                    "- Model: {model}\n- Messages: {message_count}\n- Cost: ${}\n- File: {}",
                    usage.cost_usd,
                    file.display()
                )
            }
            "name" if argument.is_empty() => "Usage: /name NAME".to_owned(),
            "name" => {
                process.context.signal(Signal::Show(Event::Title(argument.clone())));
                self.with_file(move |files, file| files.rename(file, &argument).map(|()| format!("Named {argument}.")))
                    .await?
            }
            "export" => {
                let context = process.context.clone();
                self.with_file(move |files, file| {
                    let path = context.spec().place.cwd.join(format!(
                        "zot-session-{}.html",
                        file.file_stem().unwrap_or_default().display()
                    ));
                    let text = crate::util::escape_markup(&context.host.vault.scrub(&retell(files, file, false)?));
                    let page = format!(
                        "<!doctype html>\n<meta charset=\"utf-8\">\n<pre style=\"white-space: pre-wrap\">{text}</pre>\n"
                    );
                    crate::store::write_whole(&path, page.as_bytes(), files.disk)
                        .map(|()| format!("Exported to {}", path.display()))
                })
                .await?
            }
            _ => {
                self.with_file(|files, file| restart_context(files, file, None)).await?;
                process.stop();
                "The model has forgotten the conversation.".to_owned()
            }
        })
    }
}
