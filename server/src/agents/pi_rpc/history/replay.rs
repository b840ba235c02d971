//! A stored conversation, as the same events that it was live.

use std::io;
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use serde_json::Value;

use super::super::messages::{blocks, text_of};
use super::super::tools;
use super::branch;
use crate::agent::{Choice, Content, Event, Snapshot, ToolResult};

pub(super) fn choice(snapshot: &Snapshot) -> io::Result<Choice> {
    let mut choice = Choice::default();
    for place in branch::active(snapshot)?.iter().filter(|place| place.kind.ends_with("_change")) {
        let entry = place.read(snapshot)?;
        let field = |name: &str| entry[name].as_str().map(str::to_owned);
        match &*place.kind {
            "model_change" => {
                let in_two = field("provider").zip(field("modelId")).map(|(provider, id)| format!("{provider}/{id}"));
                choice.model = field("model").or(in_two).or(choice.model);
            }
            "thinking_level_change" => {
                choice.thinking = field("configured").or(field("thinkingLevel")).or(Some("off".to_owned()))
            }
            _ => {}
        }
    }
    Ok(choice)
}

pub fn replay(snapshot: &Snapshot, cwd: &Path, blobs: &Path, show: &mut dyn FnMut(Event) -> bool) -> io::Result<()> {
    let mut unfinished: Vec<String> = Vec::new();
    for place in branch::active(snapshot)? {
        let mut entry = place.read(snapshot)?;
        if let Some(content) = entry.pointer_mut("/message/content").and_then(Value::as_array_mut) {
            content.retain_mut(|block| block["type"] != "image" || restore_image(block, blobs).is_some());
        }
        for event in events(&entry, cwd) {
            match &event {
                Event::ToolStarted(call) => unfinished.push(call.id.clone()),
                Event::ToolEnded(result) => unfinished.retain(|id| *id != result.id),
                _ => {}
            }
            if !show(event) {
                return Ok(());
            }
        }
    }
    for id in unfinished {
        show(Event::ToolEnded(Arc::new(ToolResult::failure(id, "Interrupted.".to_owned()))));
    }
    Ok(())
}

/// What the user typed, if this entry is a prompt.
pub fn typed_text(entry: &Value) -> Option<String> {
    let (message, skill) = (&entry["message"], &entry["details"]);
    match entry["type"].as_str()? {
        "message" if message["role"] == "user" && message["synthetic"] != true => Some(text_of(&message["content"])),
        "custom_message" if entry["customType"] == "skill-prompt" => Some(match skill["prompt"].as_str() {
            Some(prompt) => prompt.to_owned(),
            None => format!("/skill:{} {}", skill["name"].as_str()?, skill["args"].as_str().unwrap_or_default()),
        }),
        _ => None,
    }
}

fn events(entry: &Value, cwd: &Path) -> Vec<Event> {
    let message = &entry["message"];
    let text = |value: &Value, name: &str| value[name].as_str().unwrap_or_default().to_owned();
    if let Some(typed) = typed_text(entry) {
        let images = blocks(&message["content"]).filter(|block| block["type"] == "image");
        let images =
            images.map(|image| Content::Image { mime_type: text(image, "mimeType"), data: text(image, "data") });
        return [Content::Text(typed)].into_iter().chain(images).map(Event::User).collect();
    }
    match message["role"].as_str().or(entry["type"].as_str()).unwrap_or_default() {
        "assistant" => blocks(&message["content"])
            .filter_map(|block| match block["type"].as_str()? {
                "text" => Some(Event::Text(text(block, "text"))),
                "thinking" => Some(Event::Thought(text(block, "thinking"))),
                "toolCall" => {
                    let call = tools::call(block["id"].as_str()?, block["name"].as_str()?, &block["arguments"], cwd);
                    Some(Event::ToolStarted(Arc::new(call)))
                }
                _ => None,
            })
            .chain([Event::Pause])
            .collect(),
        "toolResult" => {
            let (name, failed) = (text(message, "toolName"), message["isError"] == true);
            let result = tools::result(&text(message, "toolCallId"), &name, message, failed, Vec::new(), cwd);
            let plan = tools::plan(&name, &message["details"]).filter(|_| !failed).map(Event::Plan);
            [Event::ToolEnded(Arc::new(result))].into_iter().chain(plan).collect()
        }
        "fileMention" => blocks(&message["files"])
            .filter_map(|file| {
                let name = text(file, "path");
                Some(Event::User(Content::Link { uri: url::Url::from_file_path(cwd.join(&name)).ok()?.into(), name }))
            })
            .collect(),
        "bashExecution" => vec![Event::User(Content::Text(format!("!{}", text(message, "command"))))],
        "compaction" => vec![Event::aside("The conversation was compacted here.")],
        _ => Vec::new(),
    }
}

/// OMP keeps an image beside the file, under its hash.
fn restore_image(image: &mut Value, blobs: &Path) -> Option<()> {
    if let Some(hash) = image["data"].as_str()?.strip_prefix("blob:sha256:") {
        let file = blobs.join(hash.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(hash)?);
        image["data"] = base64::prelude::BASE64_STANDARD.encode(std::fs::read(file).ok()?).into();
    }
    Some(())
}
