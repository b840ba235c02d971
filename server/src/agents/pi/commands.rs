//! The commands of pi's terminal that its RPC has under other names.

use omp_acp_policy::commands::Harmless::{Always, Never};
use serde_json::{Value, json};

use crate::agents::pi_rpc::Link;
use crate::contract::{RuntimeError, SlashCommand};

use super::replies::{Data, ask};

pub fn list() -> Vec<SlashCommand> {
    [
        ("compact", "Compact the conversation", Some("instructions"), Always),
        (
            "autocompact",
            "Turn automatic compaction on or off",
            Some("on, off or toggle"),
            Never,
        ),
        ("export", "Write the thread as HTML in the project", None, Never),
        (
            "session",
            "Show the thread's tokens, messages, cost and file",
            None,
            Always,
        ),
        ("name", "Name the thread", Some("name"), Never),
        (
            "steering",
            "Show or set how steering messages are delivered",
            Some("all or one-at-a-time"),
            Never,
        ),
        (
            "follow-up",
            "Show or set how follow-up messages are delivered",
            Some("all or one-at-a-time"),
            Never,
        ),
    ]
    .map(|(name, description, hint, harmless)| SlashCommand {
        hint: hint.map(str::to_owned),
        ..SlashCommand::new(name, description, harmless)
    })
    .into()
}

/// What to tell the user, or `None` if the command is not one of these.
pub async fn run(link: &Link, name: &str, argument: &str) -> Result<Option<String>, RuntimeError> {
    let call = async |command: Value| link.rpc.run(command).await;
    Ok(Some(match (name, argument) {
        ("compact", _) => {
            let instructions = Some(argument).filter(|argument| !argument.is_empty());
            let done: Data = link
                .rpc
                .call(json!({"type": "compact", "customInstructions": instructions}))
                .await?;
            format!("Compacted.\n\n{}", done.summary)
        }
        ("autocompact", "on" | "off" | "toggle" | "") => {
            let enabled =
                argument == "on" || (argument != "off" && !ask(link, "get_state").await?.auto_compaction_enabled);
            call(json!({"type": "set_auto_compaction", "enabled": enabled})).await?;
            format!("Automatic compaction is {}.", if enabled { "on" } else { "off" })
        }
        ("export", _) => format!("Exported to {}", ask(link, "export_html").await?.path),
        ("session", _) => {
            let Data {
                tokens,
                total_messages,
                cost,
                session_file,
                ..
            } = ask(link, "get_session_stats").await?;
            format!(
                "- Tokens: {}\n- Messages: {total_messages}\n- Cost: ${cost}\n- File: {session_file}",
                tokens.total
            )
        }
        ("name", _) if !argument.is_empty() => {
            call(json!({"type": "set_session_name", "name": argument})).await?;
            format!("Named {argument}.")
        }
        ("steering" | "follow-up", "all" | "one-at-a-time" | "") => {
            if !argument.is_empty() {
                call(json!({"type": format!("set_{}_mode", name.replace('-', "_")), "mode": argument})).await?;
            }
            let state = ask(link, "get_state").await?;
            format!(
                "The {name} mode is {}.",
                if name == "steering" {
                    state.steering_mode
                } else {
                    state.follow_up_mode
                }
            )
        }
        _ => {
            return Ok(list()
                .into_iter()
                .find(|known| known.name == name)
                .map(|known| format!("Usage: /{name} {}", known.hint.unwrap_or_default())));
        }
    }))
}
