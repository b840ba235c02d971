//! A stored conversation, as the same events that it was live.

use std::io;
use std::path::Path;
use std::sync::Arc;

use base64::Engine;

use super::super::tools;
use super::branch;
use crate::agents::pi_rpc::frames::{Block, Entry, Mention};
use crate::contract::{Compaction, Content, Event, Snapshot};
use crate::disk::Disk;
use crate::store::Choice;

pub fn replay(
    snapshot: &Snapshot,
    cwd: &Path,
    blobs: &Path,
    show: &mut dyn FnMut(Event) -> bool,
    disk: Disk,
) -> io::Result<Choice> {
    let (mut choice, mut unfinished, mut is_wanted) = (Choice::default(), Vec::<String>::new(), true);
    for position in branch::active(snapshot)? {
        if !is_wanted && !position.kind.ends_with("_change") {
            continue;
        }
        let mut entry = position.read(snapshot)?;
        match &mut entry {
            Entry::ModelChange {
                model,
                provider,
                model_id,
            } => {
                let in_two = provider
                    .take()
                    .zip(model_id.take())
                    .map(|(provider, id)| format!("{provider}/{id}"));
                choice.model = model.take().or(in_two).or(choice.model);
            }
            Entry::ThinkingLevelChange {
                configured,
                thinking_level,
            } => {
                choice.thinking = configured.take().or(thinking_level.take()).or(Some("off".to_owned()));
            }
            Entry::Message { message } => message
                .content
                .retain_mut(|block| restore_image(block, blobs, disk).is_some()),
            _ => {}
        }
        for event in events(entry, cwd) {
            match &event {
                Event::ToolStarted(call) => unfinished.push(call.id.clone()),
                Event::ToolEnded(result) => unfinished.retain(|id| *id != result.id),
                _ => {}
            }
            is_wanted = is_wanted && show(event);
        }
    }
    unfinished
        .into_iter()
        .all(|id| is_wanted && show(Event::failed_tool(id, "Interrupted.")));
    Ok(choice)
}

/// What the user typed, if this entry is a prompt.
pub fn typed_text(entry: &Entry) -> Option<String> {
    match entry {
        Entry::Message { message } if message.role == "user" && !message.synthetic => Some(message.text()),
        Entry::CustomMessage {
            custom_type,
            details: skill,
        } if custom_type == "skill-prompt" => Some(
            skill
                .prompt
                .clone()
                .unwrap_or_else(|| format!("/skill:{} {}", skill.name, skill.args)),
        ),
        _ => None,
    }
}

fn events(entry: Entry, cwd: &Path) -> Vec<Event> {
    let typed = typed_text(&entry).map(|text| Event::User(Content::Text(text)));
    let message = match entry {
        Entry::Message { message } => *message,
        Entry::Compaction => return vec![Event::Compaction(Compaction::Earlier)],
        _ => return typed.into_iter().collect(),
    };
    let image = |block| {
        if let Block::Image { mime_type, data } = block {
            Some(Event::User(Content::Image { mime_type, data }))
        } else {
            None
        }
    };
    let answer = |block| match block {
        Block::Text { text } => Some(Event::Text(text)),
        Block::Thinking { thinking } => Some(Event::Thought(thinking)),
        Block::ToolCall { id, name, arguments } => {
            Some(Event::ToolStarted(Arc::new(tools::call(&id, &name, arguments, cwd))))
        }
        Block::Image { .. } => None,
    };
    let link = |Mention { path }| {
        Some(Event::User(Content::Link {
            uri: url::Url::from_file_path(cwd.join(&path)).ok()?.into(),
            name: path,
        }))
    };
    match &*message.role {
        "user" if typed.is_some() => typed
            .into_iter()
            .chain(message.content.into_iter().filter_map(image))
            .collect(),
        "assistant" => message
            .content
            .into_iter()
            .filter_map(answer)
            .chain([Event::Pause])
            .collect(),
        "toolResult" => tools::ended(message, Vec::new(), cwd),
        "fileMention" => message.files.into_iter().filter_map(link).collect(),
        "bashExecution" => vec![Event::User(Content::Text(format!("!{}", message.command)))],
        _ => Vec::new(),
    }
}

/// OMP keeps an image beside the file, under its hash.
fn restore_image(block: &mut Block, blobs: &Path, disk: Disk) -> Option<()> {
    if let Block::Image { data, .. } = block
        && let Some(hash) = data.strip_prefix("blob:sha256:")
    {
        let file = blobs.join(hash.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(hash)?);
        *data = base64::prelude::BASE64_STANDARD.encode(disk.read(&file).ok()?);
    }
    Some(())
}
