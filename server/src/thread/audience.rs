//! The editors that follow a thread, and what they have been told.

use std::sync::Arc;

use tokio::sync::watch;

use super::Attachment;
use super::log::Log;
use crate::contract::{Event, Usage};

struct Follower {
    attachment: Arc<Attachment>,
    /// What happens while it is being shown the history.
    backlog: Option<Log>,
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.attachment.left.cancel();
    }
}

#[derive(Default)]
pub struct Audience {
    followers: Vec<Follower>,
    /// Those that have caught up.
    pub attendants: watch::Sender<Vec<Arc<Attachment>>>,
    pub open_tools: Vec<String>,
    pub title: Option<String>,
    pub usage: Option<Usage>,
}

impl Audience {
    pub fn attachments(&self) -> impl Iterator<Item = &Arc<Attachment>> {
        self.followers.iter().map(|follower| &follower.attachment)
    }

    pub fn add(&mut self, attachment: Arc<Attachment>, backlog: Log) {
        self.followers.push(Follower {
            attachment,
            backlog: Some(backlog),
        });
    }

    /// What the editor has missed so far, or `None` once it follows live.
    pub fn catch_up(&mut self, attachment: &Arc<Attachment>) -> Option<Log> {
        let follower = self
            .followers
            .iter_mut()
            .find(|follower| Arc::ptr_eq(&follower.attachment, attachment))?;
        let backlog = follower.backlog.take()?;
        match backlog.is_small().then(|| backlog.clone().into_events()) {
            Some(Ok(events)) => events.iter().for_each(|event| attachment.editor.show(event)),
            _ => return follower.backlog.replace(Log::default()).or(Some(backlog)),
        }
        self.attendants
            .send_modify(|attendants| attendants.push(attachment.clone()));
        None
    }

    pub fn keep(&mut self, wanted: impl Fn(&Attachment) -> bool) {
        if self
            .followers
            .extract_if(.., |follower| !wanted(&follower.attachment))
            .count()
            > 0
        {
            self.attendants
                .send_modify(|attendants| attendants.retain(|attachment| !attachment.left.is_cancelled()));
        }
    }

    /// Whether an event says anything new. A tool call is announced once, and ends once.
    pub fn note(&mut self, event: &Event) -> bool {
        match event {
            Event::ToolStarted(call) if self.open_tools.contains(&call.id) => return false,
            Event::ToolStarted(call) => self.open_tools.push(call.id.clone()),
            Event::ToolProgress { id, .. } | Event::ToolAllowed(id) => return self.open_tools.contains(id),
            Event::ToolEnded(result) => return self.open_tools.extract_if(.., |id| *id == result.id).count() > 0,
            Event::Title(title) => return self.title.replace(title.clone()).as_ref() != Some(title),
            Event::Usage(usage) => self.usage = Some(*usage),
            _ => {}
        }
        true
    }

    pub fn show(&mut self, event: &Event, is_meant: impl Fn(&Arc<Attachment>) -> bool) {
        for follower in self
            .followers
            .iter_mut()
            .filter(|follower| is_meant(&follower.attachment))
        {
            match &mut follower.backlog {
                Some(backlog) => backlog.push(event.clone()),
                None => follower.attachment.editor.show(event),
            }
        }
    }
}
