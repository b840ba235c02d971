//! OMP's messages and prompts, in our terms.

use omp_acp_policy::commands::{self, Harmless};
use serde::Serialize;

use super::frames::{Block, Message};
use crate::contract::{Content, Finish, Prompt, RuntimeError, SlashCommand};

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

/// Without a terminal's colours.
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

pub fn failure(reason: &str, status: Option<u64>) -> RuntimeError {
    let reason = &*tidy(reason);
    // pi has the status only in the text: `401 …`, `401: …` or `Provider (401): …`.
    let start = reason
        .split_once("): ")
        .and_then(|(before, _)| before.rsplit_once('('))
        .map_or(reason, |(_, status)| status);
    let mut stated = [reason, start]
        .into_iter()
        .filter_map(|text| text.split([' ', ':']).next()?.parse().ok());
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| reason.to_lowercase().contains(phrase));
    match status.or_else(|| stated.next()) {
        Some(401 | 403) => RuntimeError::Credentials(reason.to_owned()),
        _ if reason.starts_with("No API key") => RuntimeError::Credentials(reason.to_owned()),
        _ if reason.starts_with("No model") => RuntimeError::NoModel,
        _ if mentions(&TOO_LONG) => RuntimeError::Overflow(reason.to_owned()),
        None if mentions(&UNREACHABLE) => RuntimeError::Unreachable(reason.to_owned()),
        _ => RuntimeError::Failed(reason.to_owned()),
    }
}

/// OMP gives `400 WORDS\nWORDS (type=…)`, and Bun adds advice for a programmer.
fn tidy(reason: &str) -> String {
    let reason = reason
        .split(" For more information, pass `verbose")
        .next()
        .unwrap_or_default();
    let (status, words) = reason.split_once(' ').unwrap_or_default();
    let mut halves = words
        .match_indices('\n')
        .map(|(at, _)| (&words[..at], &words[at + 1..]));
    let repeated = halves.find(|(first, second)| !first.is_empty() && second.starts_with(first));
    repeated.map_or(reason.to_owned(), |(_, second)| format!("{status} {second}"))
}

/// `built_in` knows the agent's own commands.
pub fn slash_commands(commands: Vec<super::frames::Command>, built_in: fn(&str) -> Harmless) -> Vec<SlashCommand> {
    let command = |super::frames::Command {
                       name,
                       aliases,
                       description,
                       source,
                       input,
                   }| {
        let harmless = match &*source {
            "extension" | "custom" | "mcp_prompt" => Harmless::Never,
            // pi's word for a prompt file.
            "prompt" => Harmless::Always,
            _ if name.starts_with("skill:") => Harmless::Always,
            _ => built_in(&name),
        };
        let takes_context = name.starts_with("skill:") || !["builtin", ""].contains(&&*source);
        SlashCommand {
            takes_context,
            name,
            aliases,
            description,
            hint: input.map(|input| input.hint),
            harmless,
        }
    };
    commands.into_iter().map(command).collect()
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
    let mut attached = String::new();
    let mut images = Vec::new();
    for content in &prompt.0 {
        let piece = match content {
            Content::Text(piece) => piece.clone(),
            Content::Link { uri, .. } => mention(uri),
            Content::Embedded { uri, text } => {
                attached += &format!("\n\n<context ref=\"{uri}\">\n{text}\n</context>");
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
        message: text + &attached,
        images,
        streaming_behavior: "followUp",
    }
}

fn mention(uri: &str) -> String {
    let file = url::Url::parse(uri)
        .ok()
        .filter(|url| url.scheme() == "file" && url.fragment().is_none());
    match file
        .and_then(|url| url.to_file_path().ok())
        .map(|path| path.display().to_string())
    {
        Some(path) if !path.contains('"') => format!("@\"{path}\""),
        _ => uri.to_owned(),
    }
}
