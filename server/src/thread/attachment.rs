//! An editor's tie to a thread, and all that belongs to that editor and not to the thread.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use agent_client_protocol::v1::schema as wire;
use async_trait::async_trait;
use omp_acp_agents::contract::{Answer, EditorReply, EditorRequest, Event, Question, Snapshot};
use omp_acp_agents::startup::Services;
use omp_acp_base::store::Choice;
use omp_acp_policy::authority::Caller;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::profile::Profile;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Fault, Message, Thread};
use crate::pool::ClientId;

/// How far the reading of a history gets ahead of the editor.
const EVENTS_AHEAD: usize = 16;

/// One connected editor.
pub struct Client {
    pub id: ClientId,
    pub caller: Caller,
    pub name: Option<String>,
    pub environment: Arc<Environment>,
    pub services: Services,
    /// It has offered its files, but they are on another machine.
    pub has_files_elsewhere: bool,
    pub questions: bool,
    pub optional_updates: OptionalUpdates,
}

/// The kinds of update that an editor takes beyond those that all do.
#[derive(Clone, Copy, Default)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "an editor takes any of them without the others"
)]
pub struct OptionalUpdates {
    pub notices: bool,
    pub compaction: bool,
    pub terminal_output: bool,
    pub subagents: bool,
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

    /// The name of the subagent that it knows as the session of this id.
    fn subagent_of(&self, _session: &str) -> Option<String> {
        None
    }

    async fn ask(&self, question: &Question) -> QuestionOutcome;

    async fn serve(&self, request: EditorRequest) -> EditorReply;
}

/// What an editor means by closing a thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Closing {
    EndsWork,
    /// It closes whatever it stops showing.
    LeavesWork,
}

pub enum QuestionOutcome {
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

    /// Those of the editor's MCP servers that a runtime may start.
    pub fn mcp_servers_for(&self, profile: Profile) -> Vec<wire::McpServer> {
        if profile.only_reads() {
            Vec::new()
        } else {
            self.mcp_servers.clone()
        }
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
        let thread = &self.thread;
        let attachment = &self.attachment;
        let attach = |reply| Message::Attach {
            attachment: attachment.clone(),
            replays,
            reply,
        };
        if let Some(history) = thread.ask(attach).await?? {
            let choice = self.read_history(history, replays).await?;
            thread.send(Message::Stored(choice));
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

    /// Returns the model and the thinking level that the thread was left with. It reads no faster than the editor does.
    async fn read_history(&self, snapshot: Snapshot, replays: bool) -> io::Result<Choice> {
        let cwd = self.cwd.clone();
        let (sender, mut events) = mpsc::channel(EVENTS_AHEAD);
        let read = self.thread.threads.history(&self.attachment.client, move |history, _| {
            let mut show = |event| replays && sender.blocking_send(event).is_ok();
            history.replay(&snapshot, &cwd, &mut show)
        });
        let editor = &self.attachment.editor;
        let show = async move {
            while let Some(event) = events.recv().await
                && editor.has_room().await
            {
                editor.show(&event);
            }
        };
        let (choice, ()) = tokio::join!(read, show);
        choice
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
