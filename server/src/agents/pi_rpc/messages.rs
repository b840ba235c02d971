//! OMP's messages and prompts, in our terms.

use omp_acp_policy::commands::{self, Harmless};
use serde_json::{Value, json};

use crate::agent::{Content, Finish, Prompt, RuntimeError, SlashCommand};

pub fn blocks(content: &Value) -> impl Iterator<Item = &Value> {
    content.as_array().into_iter().flatten()
}

/// The text of a string, or of a list of blocks.
pub fn text_of(content: &Value) -> String {
    let texts = blocks(content).filter(|block| block["type"] == "text").filter_map(|block| block["text"].as_str());
    content.as_str().into_iter().chain(texts).collect::<Vec<_>>().join("\n")
}

/// Without a terminal's colours.
pub fn plain(text: &str) -> String {
    if text.contains('\u{1b}') { anstream::adapter::strip_str(text).to_string() } else { text.to_owned() }
}

pub fn finish(message: &Value) -> Finish {
    match message["stopReason"].as_str() {
        Some("length") => Finish::Cut,
        Some("aborted") => Finish::Cancelled,
        Some("error") => {
            let reason = message["errorMessage"].as_str().unwrap_or("the provider failed, and gave no reason");
            Finish::Failed(failure(reason, message["errorStatus"].as_u64()))
        }
        _ => Finish::Done,
    }
}

pub fn failure(reason: &str, status: Option<u64>) -> RuntimeError {
    // pi has the status only in the text: `401 …`, `401: …` or `Provider (401): …`.
    let start =
        reason.split_once("): ").and_then(|(before, _)| before.rsplit_once('(')).map_or(reason, |(_, status)| status);
    let mut stated = [reason, start].into_iter().filter_map(|text| text.split([' ', ':']).next()?.parse().ok());
    match status.or_else(|| stated.next()) {
        Some(401 | 403) => RuntimeError::Credentials(reason.to_owned()),
        _ if reason.starts_with("No API key") => RuntimeError::Credentials(reason.to_owned()),
        _ if reason.starts_with("No model") => RuntimeError::NoModel,
        _ => RuntimeError::Failed(reason.to_owned()),
    }
}

pub fn slash_commands(list: &Value) -> Vec<SlashCommand> {
    let command = |command: &Value| {
        let name = command["name"].as_str()?;
        let harmless = match (name, command["source"].as_str()) {
            (_, Some("extension" | "custom" | "mcp_prompt")) => Harmless::Never,
            // pi's word for a prompt file.
            (_, Some("prompt")) | ("compact", _) => Harmless::Always,
            _ if name.starts_with("skill:") => Harmless::Always,
            ("context" | "tools", _) => Harmless::With(&[]),
            ("changelog", _) => Harmless::With(&["full", "last"]),
            // `/usage reset` spends something.
            ("usage", _) => Harmless::With(&["show"]),
            _ => Harmless::Never,
        };
        Some(SlashCommand {
            name: name.to_owned(),
            aliases: blocks(&command["aliases"]).filter_map(Value::as_str).map(str::to_owned).collect(),
            description: command["description"].as_str().unwrap_or_default().to_owned(),
            hint: command["input"]["hint"].as_str().map(str::to_owned),
            harmless,
        })
    };
    blocks(list).filter_map(command).collect()
}

/// The `prompt` command. A link to a file becomes a mention, which OMP reads.
pub fn prompt(prompt: &Prompt) -> Value {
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
                images.push(json!({"type": "image", "mimeType": mime_type, "data": data}));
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
    json!({"type": "prompt", "message": text + &attached, "images": images, "streamingBehavior": "followUp"})
}

fn mention(uri: &str) -> String {
    let file = url::Url::parse(uri).ok().filter(|url| url.scheme() == "file" && url.fragment().is_none());
    match file.and_then(|url| url.to_file_path().ok()).map(|path| path.display().to_string()) {
        Some(path) if !path.contains('"') => format!("@\"{path}\""),
        _ => uri.to_owned(),
    }
}
