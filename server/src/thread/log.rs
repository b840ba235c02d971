//! Events that are kept for an editor that is not ready for them yet.

use std::sync::Arc;

use omp_acp_agents::contract::{Content, Event, ToolCall, ToolContent, ToolResult};
use omp_acp_policy::limits;
use omp_acp_policy::refusal::Refusal;
use serde_json::Value;

const LEFT_OUT: &str = "Left out of a long turn. Load the thread again when the turn has ended.";
/// How far back a tool's earlier progress is looked for.
const SEARCHED_EVENTS: usize = 64;
/// An editor takes this much at once, without being asked whether it has room.
const SMALL_BYTES: usize = 64 * 1024;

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
        if let Some(call) = progress_of(&event) {
            self.forget_progress(call);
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
        self.keep_within_limit();
    }

    fn forget_progress(&mut self, call: &str) {
        let first_searched = self.events.len().saturating_sub(SEARCHED_EVENTS);
        let searched = &self.events[first_searched..];
        let Some(index) = searched.iter().rposition(|kept| progress_of(kept) == Some(call)) else {
            return;
        };
        let outdated = self.events.remove(first_searched + index);
        self.bytes -= weight(&outdated);
        self.shortened = self.shortened.saturating_sub(1);
    }

    fn keep_within_limit(&mut self) {
        while self.bytes > limits::TURN_LOG_BYTES {
            let Some(oldest) = self.events.get_mut(self.shortened) else {
                *self = Self::default();
                self.has_overflowed = true;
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
        !self.has_overflowed && self.bytes < SMALL_BYTES
    }

    pub fn into_events(self) -> Result<Vec<Event>, Refusal> {
        if self.has_overflowed {
            Err(Refusal::TurnTooLong)
        } else {
            Ok(self.events)
        }
    }
}

/// The call whose progress an event tells.
fn progress_of(event: &Event) -> Option<&str> {
    match event {
        Event::ToolProgress { id, .. } | Event::Subagents { call: id, .. } => Some(id),
        _ => None,
    }
}

fn shorten(event: &mut Event) {
    match event {
        Event::ToolStarted(call) => {
            *call = Arc::new(ToolCall {
                input: Value::Null,
                ..ToolCall::clone(call)
            });
        }
        Event::OfSubagent(_, event) => shorten(event),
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
            *content = Content::Text(LEFT_OUT.to_owned());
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
        Event::Subagents { agents, .. } => {
            let texts = agents.iter().flat_map(|agent| agent.lines.iter().chain(&agent.task));
            texts.map(String::len).sum()
        }
        Event::OfSubagent(_, event) => weight(event),
        Event::Plan(entries) => entries.iter().map(|entry| entry.content.len()).sum(),
        _ => 0,
    };
    own + size_of::<Event>()
}
