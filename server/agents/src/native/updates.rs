//! The agent's `session/update`s, as our events.

use std::sync::Arc;

use agent_client_protocol::v1::schema as wire;
use omp_acp_base::util::Locked;

use super::client::AcpClient;
use super::permitted::Permitted;
use crate::contract::{Content, Event, Location, Signal, ToolCall, ToolContent, ToolResult, Usage};
use crate::pi_rpc::frames;
use crate::pi_rpc::messages::slash_commands;

/// A tool call that has not ended.
pub struct ReportedCall {
    /// With every field that the agent has given so far.
    pub known: wire::ToolCall,
    /// What is left of the user's yes to it.
    pub permitted: Vec<Permitted>,
    /// Why it was refused something. The agent may report such a call as a success.
    pub refusal: Option<String>,
}

pub fn call(known: &wire::ToolCall) -> ToolCall {
    ToolCall {
        id: known.tool_call_id.to_string(),
        name: format!("{:?}", known.kind).to_lowercase(),
        kind: known.kind,
        title: known.title.clone(),
        locations: known
            .locations
            .iter()
            .map(|at| Location {
                path: at.path.clone(),
                line: at.line,
            })
            .collect(),
        input: known.raw_input.clone().unwrap_or_default(),
    }
}

pub fn content(content: &[wire::ToolCallContent]) -> Vec<ToolContent> {
    let item = |item: &wire::ToolCallContent| match item.clone() {
        wire::ToolCallContent::Diff(diff) => Some(ToolContent::diff(diff.path, diff.old_text, diff.new_text)),
        wire::ToolCallContent::Content(block) => match Content::from_block(block.content)? {
            Content::Image { mime_type, data } => Some(ToolContent::Image { mime_type, data }),
            Content::Text(text) | Content::Embedded { text, .. } | Content::Link { uri: text, .. } => {
                Some(ToolContent::Text(text))
            }
        },
        _ => None,
    };
    content.iter().filter_map(item).collect()
}

impl AcpClient {
    pub async fn update(&self, notification: wire::SessionNotification) {
        use wire::SessionUpdate as From;
        let text = |chunk: wire::ContentChunk| {
            if let wire::ContentBlock::Text(block) = chunk.content {
                Some(block.text)
            } else {
                None
            }
        };
        let event = match notification.update {
            From::AvailableCommandsUpdate(update) => return self.offer(update.available_commands),
            _ if self.session.locked().as_ref() != Some(&notification.session_id) => None,
            From::AgentMessageChunk(chunk) => text(chunk).map(Event::Text),
            From::AgentThoughtChunk(chunk) => text(chunk).map(Event::Thought),
            From::ToolCall(call) => return self.update_tool(call.into()).await,
            From::ToolCallUpdate(update) => return self.update_tool(update).await,
            From::Plan(plan) => Some(Event::Plan(plan.entries)),
            From::SessionInfoUpdate(update) => update.title.take().map(Event::Title),
            From::UsageUpdate(usage) => Some(Event::Usage(Usage {
                used: usage.used,
                size: usage.size,
                dollars: usage.cost.map_or(0.0, |cost| cost.amount),
            })),
            _ => None,
        };
        if let Some(event) = event {
            self.recorder.signal(Signal::Show(event)).await;
        }
    }

    /// Of an agent that we do not know, only the commands that OMP has too are taken to be harmless.
    fn offer(&self, commands: Vec<wire::AvailableCommand>) {
        let command = |offered: wire::AvailableCommand| {
            let input = if let Some(wire::AvailableCommandInput::Unstructured(input)) = offered.input {
                Some(input)
            } else {
                None
            };
            frames::ListedCommand {
                name: offered.name,
                description: offered.description,
                input,
                aliases: Vec::new(),
                source: String::new(),
            }
        };
        let commands = slash_commands(
            commands.into_iter().map(command).collect(),
            crate::omp::grammar::harmless,
        );
        self.context.change_catalog(|catalog| catalog.commands = commands);
    }

    pub async fn update_tool(&self, update: wire::ToolCallUpdate) {
        for event in self.tool_events(update) {
            self.recorder.signal(Signal::Show(event)).await;
        }
    }

    fn tool_events(&self, update: wire::ToolCallUpdate) -> Vec<Event> {
        let id = update.tool_call_id;
        let news = update.fields.content.clone().unwrap_or_default();
        let mut calls = self.calls.locked();
        let is_new = !calls.contains_key(&id);
        let mut open = calls.remove(&id).unwrap_or(ReportedCall {
            known: wire::ToolCall::new(id.clone(), ""),
            permitted: Vec::new(),
            refusal: None,
        });
        open.known.update(update.fields);

        let mut events = Vec::new();
        if is_new {
            events.push(Event::ToolStarted(Arc::new(call(&open.known))));
        }
        if matches!(
            open.known.status,
            wire::ToolCallStatus::Completed | wire::ToolCallStatus::Failed
        ) {
            events.push(ended(open));
        } else {
            events.push(progress(id.to_string(), &news));
            calls.insert(id, open);
        }
        events
    }
}

fn progress(id: String, news: &[wire::ToolCallContent]) -> Event {
    let mut texts = Vec::new();
    for item in content(news) {
        if let ToolContent::Text(text) = item {
            texts.push(text);
        }
    }
    let terminal = news.iter().find_map(|item| match item {
        wire::ToolCallContent::Terminal(shown) => Some(shown.terminal_id.to_string()),
        _ => None,
    });
    Event::ToolProgress {
        id,
        output: texts.join("\n"),
        terminal,
    }
}

fn ended(open: ReportedCall) -> Event {
    let ours = call(&open.known);
    if let Some(reason) = &open.refusal {
        return Event::failed_tool(ours.id, reason);
    }
    Event::ToolEnded(Arc::new(ToolResult {
        id: ours.id,
        failed: open.known.status == wire::ToolCallStatus::Failed,
        content: content(&open.known.content),
        locations: ours.locations,
        details: open.known.raw_output.unwrap_or_default(),
    }))
}
