//! Attaching a connection to a thread: new, loaded, resumed, forked, or still open from before a restart.

use std::sync::Arc;
use std::time::Duration;

use omp_acp_policy::authority::Authority;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::surface::{self, Method};
use omp_acp_policy::{limits, secrets};

use super::connection::Request;
use super::editor::Editor;
use super::options;
use super::params::{self, Memo, Workspace};
use crate::thread::{Attachment, Fault, Thread};
use crate::util::Locked;

/// Zed drops updates for a thread that it has not registered yet, so the commands are sent again after this.
const REGISTRATION: Duration = Duration::from_millis(300);

impl Request {
    pub(super) async fn open(self, method: Method) {
        let opened = tokio::select! {
            opened = self.open_thread(method) => opened,
            () = self.withdrawn() => {
                // Half a replay is no use to the editor.
                self.thread_id().ok().filter(|_| method == Method::Load).and_then(|id| self.forget(&id));
                return self.respond_raw(Err(agent_client_protocol::Error::request_cancelled()));
            }
        };
        let attachment = match opened {
            Ok(attachment) => attachment,
            Err(fault) => return self.respond(Err(fault)),
        };
        let options = attachment.thread.options();
        let has_servers = self.params["mcpServers"].as_array().is_some_and(|servers| !servers.is_empty());
        let refused = if has_servers && options.mode.is_confined() { &[Refusal::McpServers][..] } else { &[] };
        let mut result = options::opened(&options, self.client.caller);
        result["_meta"] = self.connection.meta(options.mode, options.choice.model.as_deref(), refused);
        if matches!(method, Method::New | Method::Fork) {
            result["sessionId"] = attachment.thread.id.as_str().into();
        }
        self.respond(Ok(result));

        attachment.introduce();
        let (later, closing) = (Arc::downgrade(&attachment), self.threads().closing.clone());
        self.connection.server.host().tasks.spawn(closing.run_until_cancelled_owned(async move {
            tokio::time::sleep(REGISTRATION).await;
            if let Some(attachment) = later.upgrade() {
                attachment.introduce();
                if method == Method::New {
                    attachment.greet();
                }
            }
        }));
    }

    async fn open_thread(&self, method: Method) -> Result<Arc<Attachment>, Fault> {
        let workspace: Workspace = params::parse(self.params.clone())?;
        let (threads, place) = (self.threads(), workspace.place()?);
        let thread = match method {
            Method::New => threads.create(&self.client, place)?,
            Method::Fork => threads.fork(&self.client, &self.thread_id()?, place).await?,
            _ => threads.open(&self.client, &self.thread_id()?, Some(place)).await?,
        };
        thread.prepare(&self.client).await?;
        let attachment = self.attach(&thread, workspace)?;
        if method == Method::Load
            && let Err(fault) = attachment.replay().await
        {
            self.forget(&thread.id);
            return Err(fault);
        }
        Ok(attachment)
    }

    fn attach(&self, thread: &Arc<Thread>, workspace: Workspace) -> Result<Arc<Attachment>, Fault> {
        let host = self.connection.server.host();
        let servers = workspace.mcp_servers.clone().unwrap_or_default();
        if self.client.caller.may_have(Authority::Ask) {
            host.vault.learn(servers.iter().flat_map(secrets::in_mcp_server).collect());
        }
        let mut open = self.connection.threads.locked();
        open.attached.retain(|_, attachment| attachment.is_attached());
        if open.has_ended
            || (open.attached.len() >= limits::THREADS_PER_CONNECTION && !open.attached.contains_key(&thread.id))
        {
            return Err(Fault::about(limits::THREADS_PER_CONNECTION)(Refusal::TooManyThreads));
        }
        self.wire.remember(&thread.id, Some(Memo::Thread { id: thread.id.clone(), workspace: workspace.clone() }));
        let editor = Arc::new(Editor::new(self.wire.clone(), host.clone(), &self.client, thread, workspace));
        let attachment = Arc::new(thread.attach(self.client.clone(), editor, servers));
        open.remembered.remove(&thread.id);
        open.closed.retain(|id| *id != thread.id);
        if let Some(earlier) = open.attached.insert(thread.id.clone(), attachment.clone()) {
            earlier.detach();
        }
        Ok(attachment)
    }

    /// An owner may name a thread that it had open before a restart, and it is opened again.
    pub(super) async fn attachment(&self) -> Result<Arc<Attachment>, Fault> {
        let id = self.thread_id()?;
        let workspace = {
            let open = self.connection.threads.locked();
            match open.attached.get(&id) {
                Some(attachment) if attachment.is_attached() => return Ok(attachment.clone()),
                None if surface::serves(Method::Resume, self.client.caller) && !open.closed.contains(&id) => {
                    open.remembered.get(&id).cloned()
                }
                _ => return Err(Fault::about(&id)(Refusal::UnknownThread)),
            }
        };
        let place = workspace.as_ref().map(Workspace::place).transpose()?;
        let thread = self.threads().open(&self.client, &id, place).await?;
        self.attach(&thread, workspace.unwrap_or_else(|| Workspace::at(thread.place().cwd)))
    }

    pub(super) fn forget(&self, id: &str) -> Option<Arc<Attachment>> {
        self.wire.remember(id, None);
        let mut open = self.connection.threads.locked();
        open.remembered.remove(id);
        open.closed.push_front(id.to_owned());
        open.closed.truncate(limits::THREADS_PER_CONNECTION);
        open.attached.remove(id)
    }
}
