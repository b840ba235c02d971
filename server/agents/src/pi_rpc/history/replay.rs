//! A stored conversation, as the same events that it was live.

use std::io;
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use omp_acp_base::disk::Disk;
use omp_acp_base::store::Choice;
use serde::Deserialize;
use serde_json::json;

use super::super::{notices, tools};
use super::branch;
use crate::contract::{Compaction, Content, Event, Snapshot};
use crate::pi_rpc::frames::{Block, HistoryEntry, Message, Skill};

pub fn replay(
    snapshot: &Snapshot,
    cwd: &Path,
    blobs: &Path,
    show: &mut dyn FnMut(Event) -> bool,
    disk: Disk,
) -> io::Result<Choice> {
    let mut choice = Choice::default();
    let mut unfinished: Vec<String> = Vec::new();
    // Once `show` wants no more events, only the changes of the choice are still read.
    let mut is_wanted = true;
    for position in branch::active(snapshot)? {
        if !is_wanted && !position.kind.ends_with("_change") {
            continue;
        }
        let mut entry = position.read(snapshot)?;
        update_choice(&mut choice, &entry);
        if let HistoryEntry::Message { message } = &mut entry {
            message.content.retain_mut(|block| restore_image(block, blobs, disk));
        }
        for event in events(entry, cwd) {
            match &event {
                Event::ToolStarted(call) => unfinished.push(call.id.clone()),
                Event::ToolEnded(result) => unfinished.retain(|id| *id != result.id),
                _ => {}
            }
            if is_wanted {
                is_wanted = show(event);
            }
        }
    }
    for id in unfinished {
        if is_wanted {
            is_wanted = show(Event::failed_tool(id, "Interrupted."));
        }
    }
    Ok(choice)
}

fn update_choice(choice: &mut Choice, entry: &HistoryEntry) {
    match entry {
        HistoryEntry::ModelChange { model: Some(model), .. } => choice.model = Some(model.clone()),
        HistoryEntry::ModelChange {
            provider: Some(provider),
            model_id: Some(id),
            ..
        } => choice.model = Some(format!("{provider}/{id}")),
        HistoryEntry::ThinkingLevelChange {
            configured,
            thinking_level,
        } => {
            let level = configured.as_deref().or(thinking_level.as_deref()).unwrap_or("off");
            choice.thinking = Some(level.to_owned());
        }
        _ => {}
    }
}

/// What the user typed, if this entry is a prompt.
pub fn typed_text(entry: &HistoryEntry) -> Option<String> {
    match entry {
        HistoryEntry::Message { message } if message.role == "user" && !message.synthetic => Some(message.text()),
        HistoryEntry::CustomMessage { custom_type, details } if custom_type == "skill-prompt" => {
            let Skill { prompt, name, args } = Skill::deserialize(details).unwrap_or_default();
            Some(prompt.unwrap_or_else(|| format!("/skill:{name} {args}")))
        }
        HistoryEntry::CustomMessage { custom_type, details } if custom_type == "background-tan-dispatch" => {
            Some(format!("/tan {}", details["work"].as_str()?))
        }
        _ => None,
    }
}

fn events(entry: HistoryEntry, cwd: &Path) -> Vec<Event> {
    if let Some(text) = typed_text(&entry) {
        return prompt_events(text, entry);
    }
    let message = match entry {
        HistoryEntry::Message { message } => *message,
        HistoryEntry::Compaction => return vec![Event::Compaction(Compaction::Earlier)],
        HistoryEntry::CustomMessage { custom_type, details } => {
            return notices::side_task_result(&custom_type, &details).unwrap_or_default();
        }
        HistoryEntry::Custom { custom_type, data } if custom_type == "user_todo_edit" => {
            return data.phases.iter().map(tools::to_do_list).collect();
        }
        _ => return Vec::new(),
    };
    match &*message.role {
        "assistant" => answer_events(message, cwd),
        "toolResult" => tools::ended(message, Vec::new(), cwd),
        "fileMention" => mention_events(message, cwd),
        "bashExecution" => shell_events(message, cwd),
        _ => Vec::new(),
    }
}

fn prompt_events(text: String, entry: HistoryEntry) -> Vec<Event> {
    let mut events = vec![Event::User(Content::Text(text))];
    if let HistoryEntry::Message { message } = entry {
        for block in message.content {
            if let Block::Image { mime_type, data } = block {
                events.push(Event::User(Content::Image { mime_type, data }));
            }
        }
    }
    events
}

fn answer_events(message: Message, cwd: &Path) -> Vec<Event> {
    let mut events = Vec::new();
    for block in message.content {
        match block {
            Block::Text { text } => events.push(Event::Text(text)),
            Block::Thinking { thinking } => events.push(Event::Thought(thinking)),
            Block::ToolCall { id, name, arguments } => {
                let call = tools::call(&id, &name, arguments, cwd);
                events.push(Event::ToolStarted(Arc::new(call)));
            }
            Block::Image { .. } => {}
        }
    }
    events.push(Event::Pause);
    events
}

/// A `!command` that the user ran in the agent's own terminal, and how it ended.
fn shell_events(message: Message, cwd: &Path) -> Vec<Event> {
    let id = uuid::Uuid::now_v7().to_string();
    let call = tools::call(&id, "bash", json!({"command": message.command}), cwd);
    let mut events = vec![
        Event::User(Content::Text(format!("!{}", message.command))),
        Event::ToolStarted(Arc::new(call)),
    ];
    let result = Message {
        tool_call_id: id,
        is_error: message.cancelled || message.exit_code != Some(0),
        details: json!({"exitCode": message.exit_code}),
        content: vec![Block::Text { text: message.output }],
        ..Message::default()
    };
    events.extend(tools::ended(result, Vec::new(), cwd));
    events
}

fn mention_events(message: Message, cwd: &Path) -> Vec<Event> {
    let mut events = Vec::new();
    for mention in message.files {
        if let Ok(url) = url::Url::from_file_path(cwd.join(&mention.path)) {
            events.push(Event::User(Content::Link {
                uri: url.into(),
                name: mention.path,
            }));
        }
    }
    events
}

/// OMP keeps an image beside the file, under its hash. Returns false if the block is an image that is lost.
fn restore_image(block: &mut Block, blobs: &Path, disk: Disk) -> bool {
    let Block::Image { data, .. } = block else { return true };
    let Some(hash) = data.strip_prefix("blob:sha256:") else {
        return true;
    };
    if !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return false;
    }
    let Ok(image) = disk.read(&blobs.join(hash)) else {
        return false;
    };
    *data = base64::prelude::BASE64_STANDARD.encode(image);
    true
}
