//! Events that are kept for an editor that is not ready for them yet.

use std::sync::Arc;

use omp_acp_policy::limits;
use omp_acp_policy::refusal::Refusal;
use serde_json::Value;

use crate::contract::{Content, Event, ToolCall, ToolContent, ToolResult};

const LEFT_OUT: &str = "Left out of a long turn. Load the thread again when the turn has ended.";

#[derive(Clone, Default)]
pub struct Log {
    events: Vec<Event>,
    bytes: usize,
    /// How many events at the start have had their tool's output left out.
    shortened: usize,
    has_overflowed: bool,
}

impl Log {
    /// Joins deltas, and keeps only a tool's latest progress. Past the limit, the oldest tools lose their output.
    pub fn push(&mut self, event: Event) {
        if self.has_overflowed {
            return;
        }
        if let Event::ToolProgress { id, .. } | Event::Subagents { call: id, .. } = &event {
            let is_outdated = |kept: &Event| matches!(kept, Event::ToolProgress { id: other, .. } | Event::Subagents { call: other, .. } if other == id);
            if let Some(back) = self.events.iter().rev().take(64).position(is_outdated) {
                self.bytes -= weight(&self.events.remove(self.events.len() - 1 - back));
                self.shortened = self.shortened.saturating_sub(1);
            }
        }
        match (self.events.last_mut(), event) {
            (Some(Event::Text(kept)), Event::Text(more)) | (Some(Event::Thought(kept)), Event::Thought(more)) => {
                self.bytes += more.len();
                *kept += &more;
            }
            (_, event) => {
                self.bytes += weight(&event);
                self.events.push(event);
            }
        }
        while self.bytes > limits::TURN_LOG_BYTES {
            let Some(oldest) = self.events.get_mut(self.shortened) else {
                *self = Self {
                    has_overflowed: true,
                    ..Self::default()
                };
                return;
            };
            self.bytes -= weight(oldest);
            shorten(oldest);
            self.bytes += weight(oldest);
            self.shortened += 1;
        }
    }

    /// For something that happened before all that it holds.
    pub fn put_first(&mut self, events: Vec<Event>) {
        self.bytes += events.iter().map(weight).sum::<usize>();
        self.shortened += events.len();
        self.events.splice(..0, events);
    }

    pub fn is_small(&self) -> bool {
        self.bytes < 64 * 1024
    }

    pub fn into_events(self) -> Result<Vec<Event>, Refusal> {
        if self.has_overflowed {
            Err(Refusal::TurnTooLong)
        } else {
            Ok(self.events)
        }
    }
}

fn shorten(event: &mut Event) {
    match event {
        Event::ToolStarted(call) => {
            *call = Arc::new(ToolCall {
                input: Value::Null,
                ..ToolCall::clone(call)
            })
        }
        Event::ToolProgress { output, .. } => *output = String::new(),
        Event::ToolEnded(result) => {
            let short = ToolResult::failure(result.id.clone(), LEFT_OUT.to_owned());
            *result = Arc::new(ToolResult {
                failed: result.failed,
                locations: result.locations.clone(),
                ..short
            });
        }
        Event::User(content @ (Content::Image { .. } | Content::Embedded { .. })) => {
            *content = Content::Text(LEFT_OUT.to_owned())
        }
        _ => {}
    }
}

/// About as many bytes as it holds.
fn weight(event: &Event) -> usize {
    let content = |content: &ToolContent| match content {
        ToolContent::Text(text) | ToolContent::Output(text) | ToolContent::Image { data: text, .. } => text.len(),
        ToolContent::Diff { old, new, .. } => old.as_ref().map_or(0, String::len) + new.len(),
    };
    let own = match event {
        Event::Text(text) | Event::Thought(text) | Event::ToolProgress { output: text, .. } => text.len(),
        Event::User(Content::Text(text) | Content::Image { data: text, .. } | Content::Embedded { text, .. }) => {
            text.len()
        }
        Event::ToolStarted(call) => call.title.len() + call.input.to_string().len(),
        Event::ToolEnded(result) => {
            result.content.iter().map(content).sum::<usize>() + result.details.to_string().len()
        }
        Event::Subagents { lines, .. } => lines.iter().map(String::len).sum(),
        Event::Plan(entries) => entries.iter().map(|entry| entry.content.len()).sum(),
        _ => 0,
    };
    own + size_of::<Event>()
}
