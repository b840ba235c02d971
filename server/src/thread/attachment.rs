//! An editor's tie to a thread, and all that belongs to that editor and not to the thread.

use std::path::PathBuf;
use std::sync::Arc;

use agent_client_protocol::v1::schema as wire;
use async_trait::async_trait;
use omp_acp_policy::authority::Caller;
use omp_acp_policy::environment::Environment;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Fault, Message, Thread};
use crate::contract::{Answer, EditorReply, EditorRequest, Event, Question};
use crate::disk::blocking;
use crate::pool::ClientId;
use crate::startup::Services;

/// One connected editor.
pub struct Client {
    pub id: ClientId,
    pub caller: Caller,
    pub name: Option<String>,
    pub environment: Arc<Environment>,
    pub services: Services,
    pub questions: bool,
    pub shows: Shows,
}

/// The kinds of update that an editor takes beyond those that all do.
#[derive(Clone, Copy, Default)]
pub struct Shows {
    pub notices: bool,
    pub compaction: bool,
    pub terminal_output: bool,
}

/// An editor, as a thread sees it.
#[async_trait]
pub trait Editor: Send + Sync {
    /// Never waits: an editor that cannot keep up is dropped.
    fn show(&self, event: &Event);

    /// Waits until the editor has read most of what it was shown. False if it has gone.
    async fn has_room(&self) -> bool;

    /// Whether an answer could still come from it.
    fn is_listening(&self) -> bool;

    async fn ask(&self, question: &Question) -> Reply;

    async fn serve(&self, request: EditorRequest) -> EditorReply;
}

pub enum Reply {
    Answered(Answer),
    /// The editor could not show it, or closed it unanswered.
    Dismissed,
    /// It has no person to ask.
    Unattended,
    Gone,
}

pub struct Attachment {
    pub client: Arc<Client>,
    pub editor: Arc<dyn Editor>,
    pub more_directories: Vec<PathBuf>,
    pub mcp_servers: Vec<wire::McpServer>,
    /// Also fires when the thread is deleted, or rises above what this editor may have.
    pub left: CancellationToken,
}

impl Attachment {
    pub fn is_present(&self) -> bool {
        !self.left.is_cancelled() && self.editor.is_listening()
    }
}

/// Dropping it detaches the editor, and leaves a running turn alone.
pub struct Attached {
    pub thread: Arc<Thread>,
    pub attachment: Arc<Attachment>,
    pub cwd: PathBuf,
}

impl Attached {
    /// Starts to follow the thread. With `replays` it first shows the history and the running turn so far, each piece once.
    pub async fn follow(&self, replays: bool) -> Result<(), Fault> {
        let (thread, attachment) = (&self.thread, &self.attachment);
        let past = thread
            .ask(|reply| Message::Attach {
                attachment: attachment.clone(),
                replays,
                reply,
            })
            .await??;
        if let Some(snapshot) = past {
            let (agent, environment) = (thread.threads.pool.agent.clone(), attachment.client.environment.clone());
            let ((sender, mut events), cwd) = (mpsc::channel(16), self.cwd.clone());
            let read = blocking(move |disk| {
                let mut show = |event| replays && sender.blocking_send(event).is_ok();
                agent.history(&environment, disk).replay(&snapshot, &cwd, &mut show)
            });
            let show = async move {
                while let Some(event) = events.recv().await
                    && attachment.editor.has_room().await
                {
                    attachment.editor.show(&event);
                }
            };
            thread.send(Message::Stored(tokio::join!(read, show).0?));
        }
        // In rounds, until a round has little that is new.
        while let Some(backlog) = thread.ask(|reply| Message::CatchUp(attachment.clone(), reply)).await? {
            for event in backlog.into_events().map_err(Fault::about(&thread.id))? {
                attachment.editor.has_room().await;
                attachment.editor.show(&event);
            }
        }
        Ok(())
    }

    /// Tells the editor the commands, and the title and usage if they are known.
    pub fn introduce(&self, greets: bool) {
        self.thread.send(Message::Introduce {
            attachment: self.attachment.clone(),
            greets,
        });
    }

    pub fn detach(&self) {
        self.attachment.left.cancel();
        self.thread.send(Message::Wake);
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.detach();
    }
}
