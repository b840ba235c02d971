//! An editor's tie to a thread.

use std::sync::Arc;

use async_trait::async_trait;
use omp_acp_policy::refusal::Refusal;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::log::Log;
use super::{Client, Fault, Thread};
use crate::agent::{Answer, EditorService, Event, Question, Snapshot};
use crate::util::{Locked, blocking};

/// An editor, as a thread sees it.
#[async_trait]
pub trait Follower: Send + Sync {
    /// Never waits: a follower that cannot keep up drops itself.
    fn show(&self, event: &Event);

    /// Waits until the editor has read most of what it was shown. False if it has gone.
    async fn has_room(&self) -> bool;

    /// Whether an answer could still come from it.
    fn is_listening(&self) -> bool;

    async fn ask(&self, question: &Question) -> Reply;

    async fn serve(&self, service: EditorService, params: Value) -> Option<Result<Value, String>>;
}

pub enum Reply {
    Answered(Answer),
    /// The editor could not show it, or closed it unanswered.
    Dismissed,
    Gone,
}

pub(super) struct Seat {
    pub client: Arc<Client>,
    pub follower: Arc<dyn Follower>,
    pub mcp_servers: Vec<Value>,
    pub left: CancellationToken,
}

pub(super) struct Member {
    pub seat: Arc<Seat>,
    /// What happens while it is being shown the history.
    backlog: Option<Log>,
}

impl Member {
    pub fn show(&mut self, event: &Event) {
        match &mut self.backlog {
            Some(backlog) => backlog.push(event.clone()),
            None => self.seat.follower.show(event),
        }
    }

    pub fn attends(&self) -> bool {
        self.backlog.is_none() && self.seat.follower.is_listening()
    }
}

/// Dropping it detaches the editor, and leaves a running turn alone.
pub struct Attachment {
    pub thread: Arc<Thread>,
    pub(super) seat: Arc<Seat>,
}

impl Thread {
    /// Follows the thread from now on.
    pub fn attach(
        self: &Arc<Self>,
        client: Arc<Client>,
        follower: Arc<dyn Follower>,
        mcp_servers: Vec<Value>,
    ) -> Attachment {
        let seat = Arc::new(Seat { client, follower, mcp_servers, left: CancellationToken::new() });
        self.state.locked().members.push(Member { seat: seat.clone(), backlog: None });
        self.changed.notify_waiters();
        Attachment { thread: self.clone(), seat }
    }
}

impl Attachment {
    /// Shows the history and then the running turn so far, each piece once. To be called straight after attaching.
    pub async fn replay(&self) -> Result<(), Fault> {
        let (snapshot, cwd) = {
            let mut state = self.thread.state.locked();
            let (snapshot, backlog) = match &state.turn {
                Some(turn) => (turn.before.clone(), turn.log.clone()),
                None => (state.file.as_deref().map(Snapshot::take).transpose()?, Log::default()),
            };
            if let Some(member) = state.members.iter_mut().find(|member| Arc::ptr_eq(&member.seat, &self.seat)) {
                member.backlog = Some(backlog);
            }
            (snapshot, state.place.cwd.clone())
        };
        if let Some(snapshot) = snapshot {
            let (sender, events) = mpsc::channel(16);
            let history = self.thread.threads.history(&self.seat.client);
            let read =
                blocking(move || history.replay(&snapshot, &cwd, &mut |event| sender.blocking_send(event).is_ok()));
            let show = async {
                let mut events = events;
                while let Some(event) = events.recv().await
                    && self.seat.follower.has_room().await
                {
                    self.seat.follower.show(&event);
                }
            };
            tokio::join!(read, show).0?;
        }
        // In rounds, until a round ends with nothing new.
        loop {
            let events = {
                let mut state = self.thread.state.locked();
                let member = state.members.iter_mut().find(|member| Arc::ptr_eq(&member.seat, &self.seat));
                let backlog = &mut member.ok_or(Refusal::UnknownThread).map_err(Fault::about(&self.thread.id))?.backlog;
                let events = backlog.take().unwrap_or_default().into_events().map_err(Fault::about(&self.thread.id))?;
                if events.len() < 256 {
                    events.iter().for_each(|event| self.seat.follower.show(event));
                    break;
                }
                *backlog = Some(Log::default());
                events
            };
            for event in events {
                self.seat.follower.has_room().await;
                self.seat.follower.show(&event);
            }
        }
        self.thread.changed.notify_waiters();
        Ok(())
    }

    /// Tells the editor the commands, and the title and usage if they are known.
    pub fn introduce(&self) {
        let state = self.thread.state.locked();
        let known = state.title.clone().map(Event::Title).into_iter().chain(state.usage.map(Event::Usage));
        [Event::Commands(state.settings.commands())]
            .into_iter()
            .chain(known)
            .for_each(|event| self.seat.follower.show(&event));
    }

    /// Shows the agent's opening words, unless the conversation has already begun.
    pub fn greet(&self) {
        let state = self.thread.state.locked();
        if let Some(greeting) =
            state.settings.catalog.greeting.clone().filter(|_| state.file.is_none() && state.turn.is_none())
        {
            [Event::Text(greeting), Event::Pause].iter().for_each(|event| self.seat.follower.show(event));
        }
    }

    /// False once the thread has been deleted, or has risen above what this editor may have.
    pub fn is_attached(&self) -> bool {
        !self.seat.left.is_cancelled()
    }

    /// The editor is done with the thread. If it was the last, so is everyone.
    pub async fn close(&self) {
        self.detach();
        let thread = &self.thread;
        if thread.state.locked().members.is_empty() {
            thread.cancel();
            let is_unwanted = thread.until(|state| {
                (state.queue.is_empty() || !state.members.is_empty()).then_some(state.members.is_empty())
            });
            if is_unwanted.await {
                thread.leave_runtime();
            }
        }
    }

    pub fn detach(&self) {
        self.seat.left.cancel();
        self.thread.state.locked().members.retain(|member| !Arc::ptr_eq(&member.seat, &self.seat));
        self.thread.changed.notify_waiters();
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.detach();
    }
}
