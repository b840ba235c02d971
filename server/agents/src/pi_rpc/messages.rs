//! OMP's messages and prompts, in our terms.

use omp_acp_policy::commands::{self, Harmless};
use serde::Serialize;

use super::frames::{Block, ListedCommand, Message};
use crate::contract::{Content, Finish, Origin, Prompt, RuntimeError, SlashCommand};

/// How OMP, and our gateway, begin the refusal of a request over the cap.
pub const CAPPED: &str = "Cost cap reached";

/// How providers say that a request is longer than the model takes.
const TOO_LONG: [&str; 5] = [
    "context size",
    "context length",
    "context window",
    "context_length",
    "prompt is too long",
];
const UNREACHABLE: [&str; 5] = [
    "econnreset",
    "econnrefused",
    "connection was closed",
    "unable to connect",
    "connection error",
];

/// The text without a terminal's colour codes.
pub fn plain(text: &str) -> String {
    if text.contains('\u{1b}') {
        anstream::adapter::strip_str(text).to_string()
    } else {
        text.to_owned()
    }
}

pub fn finish(message: &Message) -> Finish {
    let reason = message
        .error_message
        .as_deref()
        .unwrap_or("the provider failed, and gave no reason");
    match &*message.stop_reason {
        "length" => Finish::Cut,
        "aborted" => Finish::Cancelled,
        "error" => Finish::Failed(failure(reason, message.error_status)),
        _ => Finish::Done,
    }
}

/// Sorts a provider's error by what the user can do about it. `status` is its HTTP status, if the agent gives one.
pub fn failure(reason: &str, status: Option<u64>) -> RuntimeError {
    let reason = tidy(reason);
    let status = status.or_else(|| status_in(&reason));
    let lowercase = reason.to_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| lowercase.contains(phrase));
    if reason.contains(CAPPED) {
        RuntimeError::CostCap
    } else if matches!(status, Some(401 | 403)) || reason.starts_with("No API key") {
        RuntimeError::Credentials(reason)
    } else if reason.starts_with("No model") {
        RuntimeError::NoModel
    } else if mentions(&TOO_LONG) {
        RuntimeError::Overflow(reason)
    } else if status.is_none() && mentions(&UNREACHABLE) {
        RuntimeError::Unreachable(reason)
    } else {
        RuntimeError::Failed(reason)
    }
}

/// pi has the status only in the text: `401 …`, `401: …` or `Provider (401): …`.
fn status_in(reason: &str) -> Option<u64> {
    let leading_number = |text: &str| text.split([' ', ':']).next()?.parse().ok();
    if let Some(status) = leading_number(reason) {
        return Some(status);
    }
    let (provider, _) = reason.split_once("): ")?;
    let (_, in_brackets) = provider.rsplit_once('(')?;
    leading_number(in_brackets)
}

/// Removes Bun's advice for programmers, and the repetition in OMP's `400 WORDS\nWORDS (type=…)`.
fn tidy(reason: &str) -> String {
    let reason = reason
        .split(" For more information, pass `verbose")
        .next()
        .unwrap_or_default();
    let (status, words) = reason.split_once(' ').unwrap_or_default();
    for (at, _) in words.match_indices('\n') {
        let first = &words[..at];
        let second = &words[at + 1..];
        if !first.is_empty() && second.starts_with(first) {
            return format!("{status} {second}");
        }
    }
    reason.to_owned()
}

/// `built_in` says how each of the agent's own commands may be used.
pub fn slash_commands(commands: Vec<ListedCommand>, built_in: fn(&str) -> Harmless) -> Vec<SlashCommand> {
    commands
        .into_iter()
        .map(|command| slash_command(command, built_in))
        .collect()
}

fn slash_command(command: ListedCommand, built_in: fn(&str) -> Harmless) -> SlashCommand {
    let is_skill = command.name.starts_with("skill:");
    let harmless = match &*command.source {
        "extension" | "custom" | "mcp_prompt" => Harmless::Never,
        // pi's word for a prompt file.
        "prompt" => Harmless::Always,
        _ if is_skill => Harmless::Always,
        _ => built_in(&command.name),
    };
    let is_built_in = ["builtin", ""].contains(&&*command.source);
    let origin = match &*command.source {
        "builtin" => Origin::BuiltIn,
        "extension" | "custom" => Origin::Code,
        _ => Origin::Text,
    };
    SlashCommand {
        takes_context: is_skill || !is_built_in,
        origin,
        name: command.name,
        aliases: command.aliases,
        description: command.description,
        hint: command.input.map(|input| input.hint),
        harmless,
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "prompt", rename_all = "camelCase")]
pub struct PromptCommand {
    pub message: String,
    pub images: Vec<Block>,
    streaming_behavior: &'static str,
}

/// A link to a file becomes a mention, which OMP reads.
pub fn prompt(prompt: &Prompt) -> PromptCommand {
    let mut text = String::new();
    let mut attached = Vec::new();
    let mut images = Vec::new();
    for content in &prompt.0 {
        let piece = match content {
            Content::Text(piece) => piece.clone(),
            Content::Link { uri, .. } => mention(uri),
            Content::Embedded { uri, text } => {
                attached.push(format!("\n\n<context ref=\"{uri}\">\n{text}\n</context>"));
                uri.clone()
            }
            Content::Image { mime_type, data } => {
                images.push(Block::Image {
                    mime_type: mime_type.clone(),
                    data: data.clone(),
                });
                continue;
            }
        };
        // Editors cut one line into blocks around a mention, and other clients send whole paragraphs.
        if !text.is_empty() && !text.ends_with(char::is_whitespace) && !piece.starts_with(char::is_whitespace) {
            text.push(if commands::name(&text).is_some() { ' ' } else { '\n' });
        }
        text += &piece;
    }
    // If OMP has just started a turn of its own, the prompt follows that one.
    PromptCommand {
        message: text + &attached.concat(),
        images,
        streaming_behavior: "followUp",
    }
}

fn mention(uri: &str) -> String {
    if let Ok(url) = url::Url::parse(uri)
        && url.scheme() == "file"
        && url.fragment().is_none()
        && let Ok(path) = url.to_file_path()
        && !path.to_string_lossy().contains('"')
    {
        return format!("@\"{}\"", path.display());
    }
    uri.to_owned()
}
