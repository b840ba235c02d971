//! The commands of pi's terminal that its RPC has under other names.

use omp_acp_policy::commands::Harmless::{Always, Never};
use serde_json::json;

use super::replies::{PiReply, ask};
use crate::contract::{RuntimeError, SlashCommand};
use crate::pi_rpc::RpcRuntime;

pub fn list() -> Vec<SlashCommand> {
    let with_hint = |name: &str, description: &str, hint: &str, harmless| SlashCommand {
        hint: Some(hint.to_owned()),
        ..SlashCommand::new(name, description, harmless)
    };
    let modes = "all or one-at-a-time";
    vec![
        with_hint("compact", "Compact the conversation", "instructions", Always),
        with_hint(
            "autocompact",
            "Turn automatic compaction on or off",
            "on, off or toggle",
            Never,
        ),
        SlashCommand::new("export", "Write the thread as HTML in the project", Never),
        SlashCommand::new("session", "Show the thread's tokens, messages, cost and file", Always),
        with_hint("name", "Name the thread", "name", Never),
        with_hint(
            "steering",
            "Show or set how steering messages are delivered",
            modes,
            Never,
        ),
        with_hint(
            "follow-up",
            "Show or set how follow-up messages are delivered",
            modes,
            Never,
        ),
    ]
}

/// What to tell the user, or `None` if the command is not one of these.
pub async fn run(runtime: &RpcRuntime, name: &str, argument: &str) -> Result<Option<String>, RuntimeError> {
    let output = match (name, argument) {
        ("compact", _) => compact(runtime, argument).await?,
        ("autocompact", "on" | "off" | "toggle" | "") => set_auto_compaction(runtime, argument).await?,
        ("export", _) => format!("Exported to {}", ask(runtime, "export_html").await?.path),
        ("session", _) => describe_session(runtime).await?,
        ("name", _) if !argument.is_empty() => {
            runtime.rename(argument).await?;
            format!("Named {argument}.")
        }
        ("steering" | "follow-up", "all" | "one-at-a-time" | "") => delivery_mode(runtime, name, argument).await?,
        _ => return Ok(usage(name)),
    };
    Ok(Some(output))
}

async fn compact(runtime: &RpcRuntime, argument: &str) -> Result<String, RuntimeError> {
    let instructions = if argument.is_empty() { None } else { Some(argument) };
    let done: PiReply = runtime
        .rpc
        .call(json!({"type": "compact", "customInstructions": instructions}))
        .await?;
    Ok(format!("Compacted.\n\n{}", done.summary))
}

async fn set_auto_compaction(runtime: &RpcRuntime, argument: &str) -> Result<String, RuntimeError> {
    let enabled = match argument {
        "on" => true,
        "off" => false,
        _ => !ask(runtime, "get_state").await?.auto_compaction_enabled,
    };
    let command = json!({"type": "set_auto_compaction", "enabled": enabled});
    runtime.rpc.run(command).await?;
    let state = if enabled { "on" } else { "off" };
    Ok(format!("Automatic compaction is {state}."))
}

async fn describe_session(runtime: &RpcRuntime) -> Result<String, RuntimeError> {
    let stats = ask(runtime, "get_session_stats").await?;
    Ok(format!(
        "- Tokens: {}\n- Messages: {}\n- Cost: ${}\n- File: {}",
        stats.tokens.total, stats.total_messages, stats.cost, stats.session_file
    ))
}

/// Shows the mode of `steering` or of `follow-up`, after setting it if `wanted` is not empty.
async fn delivery_mode(runtime: &RpcRuntime, name: &str, wanted: &str) -> Result<String, RuntimeError> {
    if !wanted.is_empty() {
        let command = format!("set_{}_mode", name.replace('-', "_"));
        runtime.rpc.run(json!({"type": command, "mode": wanted})).await?;
    }
    let state = ask(runtime, "get_state").await?;
    let mode = if name == "steering" {
        state.steering_mode
    } else {
        state.follow_up_mode
    };
    Ok(format!("The {name} mode is {mode}."))
}

fn usage(name: &str) -> Option<String> {
    let command = list().into_iter().find(|known| known.name == name)?;
    Some(format!("Usage: /{name} {}", command.hint.unwrap_or_default()))
}
