//! Events that are kept for an editor that is not ready for them yet.

use omp_acp_policy::limits;
use omp_acp_policy::refusal::Refusal;

use crate::agent::Event;

#[derive(Clone, Default)]
pub struct Log {
    events: Vec<Event>,
    overflowed: bool,
}

impl Log {
    /// Joins deltas, and keeps only a tool's latest progress.
    pub fn push(&mut self, event: Event) {
        if let Event::ToolProgress { id, .. } = &event {
            let is_outdated = |kept: &Event| matches!(kept, Event::ToolProgress { id: other, .. } if other == id);
            if let Some(back) = self.events.iter().rev().take(64).position(is_outdated) {
                self.events.remove(self.events.len() - 1 - back);
            }
        }
        let is_full = self.events.len() >= limits::LIVE_EVENTS;
        match (self.events.last_mut(), event) {
            (Some(Event::Text(kept)), Event::Text(more)) | (Some(Event::Thought(kept)), Event::Thought(more)) => {
                *kept += &more
            }
            _ if is_full => self.overflowed = true,
            (_, event) => self.events.push(event),
        }
    }

    pub fn into_events(self) -> Result<Vec<Event>, Refusal> {
        if self.overflowed { Err(Refusal::TurnTooLong) } else { Ok(self.events) }
    }
}
