//! The editors that follow a thread, and what they have been told.

use std::sync::Arc;

use omp_acp_agents::contract::{Event, Usage};
use tokio::sync::watch;

use super::Attachment;
use super::log::Log;

struct Subscriber {
    attachment: Arc<Attachment>,
    /// What happens while it is being shown the history. `None` once it follows live.
    backlog: Option<Log>,
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.attachment.left.cancel();
    }
}

#[derive(Default)]
pub struct Subscribers {
    all: Vec<Subscriber>,
    /// Those that have caught up.
    pub live_editors: watch::Sender<Vec<Arc<Attachment>>>,
    pub open_tools: Vec<String>,
    pub title: Option<String>,
    pub usage: Option<Usage>,
}

impl Subscribers {
    pub fn new(title: Option<String>) -> Self {
        Self {
            title,
            ..Self::default()
        }
    }

    pub fn attachments(&self) -> impl Iterator<Item = &Arc<Attachment>> {
        self.all.iter().map(|subscriber| &subscriber.attachment)
    }

    pub fn is_anyone_present(&self) -> bool {
        self.live_editors.borrow().iter().any(|editor| editor.is_present())
    }

    pub fn add(&mut self, attachment: Arc<Attachment>, backlog: Log) {
        self.all.push(Subscriber {
            attachment,
            backlog: Some(backlog),
        });
    }

    /// What the editor has missed so far, for it to show at its own pace. If that is little, it is shown here, the
    /// editor follows live from now on, and this returns `None`.
    pub fn catch_up(&mut self, attachment: &Arc<Attachment>) -> Option<Log> {
        let mut all = self.all.iter_mut();
        let subscriber = all.find(|subscriber| Arc::ptr_eq(&subscriber.attachment, attachment))?;
        let backlog = subscriber.backlog.take()?;
        if !backlog.is_small() {
            subscriber.backlog = Some(Log::default());
            return Some(backlog);
        }
        for event in backlog.into_events().unwrap_or_default() {
            attachment.editor.show(&event);
        }
        self.live_editors
            .send_modify(|live_editors| live_editors.push(attachment.clone()));
        None
    }

    /// Detaches the others.
    pub fn keep(&mut self, wanted: impl Fn(&Attachment) -> bool) {
        let before = self.all.len();
        self.all.retain(|subscriber| wanted(&subscriber.attachment));
        if self.all.len() < before {
            self.live_editors
                .send_modify(|live_editors| live_editors.retain(|attachment| !attachment.left.is_cancelled()));
        }
    }

    /// Keeps what an event changes, and returns whether it is news. A tool call is announced once, and ends once.
    pub fn note(&mut self, event: &Event) -> bool {
        match event {
            Event::ToolStarted(call) => {
                let is_new = !self.open_tools.contains(&call.id);
                if is_new {
                    self.open_tools.push(call.id.clone());
                }
                is_new
            }
            Event::ToolProgress { id, .. } | Event::ToolAllowed(id) => self.open_tools.contains(id),
            Event::ToolEnded(result) => {
                let was_open = self.open_tools.contains(&result.id);
                self.open_tools.retain(|id| *id != result.id);
                was_open
            }
            Event::Title(title) => {
                let is_new = self.title.as_ref() != Some(title);
                self.title = Some(title.clone());
                is_new
            }
            Event::Usage(usage) => {
                self.usage = Some(*usage);
                true
            }
            _ => true,
        }
    }

    pub fn show(&mut self, event: &Event, is_meant: impl Fn(&Arc<Attachment>) -> bool) {
        for subscriber in &mut self.all {
            if !is_meant(&subscriber.attachment) {
                continue;
            }
            match &mut subscriber.backlog {
                Some(backlog) => backlog.push(event.clone()),
                None => subscriber.attachment.editor.show(event),
            }
        }
    }
}
