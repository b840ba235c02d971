//! The agent's `session/update`s, as our events.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::peer::Peer;
use crate::agent::{Catalog, Event, Location, PlanItem, Signal, ToolCall, ToolContent, ToolKind, ToolResult, Usage};
use crate::agents::pi_rpc::messages::{blocks, slash_commands};
use crate::util::Locked;

/// A tool call that has not ended.
#[derive(Default)]
pub struct Call {
    /// Every field that the agent has given so far.
    pub fields: Value,
    /// The user has allowed it, so what it then asks of the editor is not asked about again.
    pub is_allowed: bool,
    /// It was refused something, and an agent may not say so.
    pub refusal: Option<String>,
}

pub fn call(fields: &Value) -> ToolCall {
    let text = |name: &str| fields[name].as_str().unwrap_or_default().to_owned();
    ToolCall {
        id: text("toolCallId"),
        name: fields["kind"].as_str().unwrap_or("other").to_owned(),
        kind: ToolKind::deserialize(&fields["kind"]).unwrap_or(ToolKind::Other),
        title: text("title"),
        locations: locations(fields),
        input: fields["rawInput"].clone(),
    }
}

fn locations(fields: &Value) -> Vec<Location> {
    blocks(&fields["locations"])
        .filter_map(|at| Some(Location { path: at["path"].as_str()?.into(), line: at["line"].as_u64() }))
        .collect()
}

pub fn content(fields: &Value) -> Vec<ToolContent> {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let item = |item: &Value| match (item["type"].as_str()?, &item["content"]) {
        ("diff", _) => Some(ToolContent::Diff {
            path: text(&item["path"])?.into(),
            old: text(&item["oldText"]),
            new: text(&item["newText"])?,
        }),
        (_, image) if image["type"] == "image" => {
            Some(ToolContent::Image { mime_type: text(&image["mimeType"])?, data: text(&image["data"])? })
        }
        (_, block) => text(&block["text"]).map(ToolContent::Text),
    };
    blocks(&fields["content"]).filter_map(item).collect()
}

impl Peer {
    pub fn update(&self, params: &Value) {
        let update = &params["update"];
        let kind = update["sessionUpdate"].as_str().unwrap_or_default();
        if kind == "available_commands_update" {
            let catalog = Arc::new(Catalog {
                commands: slash_commands(&update["availableCommands"]),
                ..Catalog::clone(&self.catalog.locked())
            });
            *self.catalog.locked() = catalog.clone();
            return self.context.signal(Signal::CatalogChanged(catalog));
        }
        if self.session.locked().as_ref() != Some(&params["sessionId"]) {
            return;
        }
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let event = match kind {
            "agent_message_chunk" => text(&update["content"]["text"]).map(Event::Text),
            "agent_thought_chunk" => text(&update["content"]["text"]).map(Event::Thought),
            "tool_call" | "tool_call_update" => self.tool(update),
            "plan" => {
                let item = |entry: &Value| {
                    Some(PlanItem {
                        content: text(&entry["content"])?,
                        status: Deserialize::deserialize(&entry["status"]).ok()?,
                    })
                };
                Some(Event::Plan(blocks(&update["entries"]).filter_map(item).collect()))
            }
            "session_info_update" => text(&update["title"]).map(Event::Title),
            "usage_update" => update["used"].as_u64().zip(update["size"].as_u64()).map(|(used, size)| {
                Event::Usage(Usage { used, size, dollars: update["cost"]["amount"].as_f64().unwrap_or_default() })
            }),
            _ => None,
        };
        event.into_iter().for_each(|event| self.context.record(&self.journal, Signal::Show(event)));
    }

    fn tool(&self, update: &Value) -> Option<Event> {
        let id = update["toolCallId"].as_str()?.to_owned();
        let mut calls = self.calls.locked();
        let known = calls.entry(id.clone()).or_default();
        let is_new = known.fields.is_null();
        update
            .as_object()?
            .iter()
            .filter(|(_, value)| !value.is_null())
            .for_each(|(name, value)| known.fields[name] = value.clone());
        if is_new {
            self.context.record(&self.journal, Signal::Show(Event::ToolStarted(Arc::new(call(&known.fields)))));
        }
        if !matches!(known.fields["status"].as_str(), Some("completed" | "failed")) {
            let texts = content(update)
                .into_iter()
                .filter_map(|item| if let ToolContent::Text(text) = item { Some(text) } else { None });
            let terminal = blocks(&update["content"]).find_map(|item| item["terminalId"].as_str()).map(str::to_owned);
            return Some(Event::ToolProgress { id, output: texts.collect::<Vec<_>>().join("\n"), terminal });
        }
        let Call { fields, refusal, .. } = calls.remove(&id)?;
        Some(Event::ToolEnded(Arc::new(match refusal {
            Some(reason) => ToolResult::failure(id, reason),
            None => {
                let failed = fields["status"] == "failed";
                ToolResult {
                    id,
                    failed,
                    content: content(&fields),
                    locations: locations(&fields),
                    details: fields["rawOutput"].clone(),
                }
            }
        })))
    }
}
