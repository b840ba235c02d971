//! Attaching a connection to a thread: new, loaded, resumed, forked, or still open from before a restart.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol::v1::schema as wire;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::profile::Profile;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::surface::Method;
use omp_acp_policy::{limits, secrets, surface};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::editor::ThreadEditor;
use super::handlers::{Request, encode};
use super::options::Opened;
use super::params::{Memo, Workspace};
use crate::contract::Event;
use crate::disk::blocking;
use crate::thread::{Attached, Attachment, Fault, Thread, Threads, View};
use crate::util::Locked;

/// Zed drops updates for a thread that it has not registered yet, so the commands are sent again after this.
const REGISTRATION: Duration = Duration::from_millis(300);

impl Request {
    pub(super) async fn open(&mut self, method: Method, workspace: Workspace) -> Result<Value, Fault> {
        let has_servers = !workspace.mcp_servers.is_empty();
        let (attached, left_out) = tokio::select! {
            attached = self.open_thread(method, workspace) => attached?,
            () = self.withdrawn() => {
                // Half a replay is no use to the editor.
                self.thread_id().ok().filter(|_| method == Method::Load).inspect(|id| self.forget(id));
                return Err(Fault::Withdrawn);
            }
        };
        let options = attached.thread.view().await?.settings.options();
        let refused = [
            (
                has_servers && !Profile::of_mode(options.mode).starts_mcp_servers,
                Refusal::McpServers,
            ),
            (!left_out.is_empty(), Refusal::BroadDirectory),
        ];
        let refused: Vec<Refusal> = refused
            .into_iter()
            .filter_map(|(applies, refusal)| applies.then_some(refusal))
            .collect();
        let is_trusted = self
            .threads()
            .trust(&attached.thread.id, &attached.cwd)
            .await
            .is_trusted();
        let meta = self
            .connection
            .meta(options.mode, options.choice.model.as_deref(), &refused, is_trusted);
        let id = matches!(method, Method::New | Method::Fork).then(|| attached.thread.id.clone());
        self.respond(encode(Opened::new(id, &options, self.client.caller, meta)));
        attached.introduce(false);
        let (later, closing) = (Arc::downgrade(&attached), self.threads().closing.clone());
        self.connection
            .server
            .host()
            .tasks
            .spawn(closing.run_until_cancelled_owned(async move {
                tokio::time::sleep(REGISTRATION).await;
                let Some(attached) = later.upgrade() else { return };
                attached.introduce(method == Method::New);
                left_out
                    .iter()
                    .for_each(|directory| attached.attachment.editor.show(&Event::left_out(directory)));
            }));
        Ok(Value::Null)
    }

    async fn open_thread(&self, method: Method, workspace: Workspace) -> Result<(Arc<Attached>, Vec<PathBuf>), Fault> {
        let (threads, mut directories) = (self.threads(), Threads::resolve(workspace.directories()).await?);
        let cwd = directories.remove(0);
        let thread = match method {
            Method::New => threads.create(&self.client, cwd.clone()).await?,
            Method::Fork => threads.fork(&self.client, self.thread_id()?, cwd.clone()).await?,
            _ => threads.open(&self.client, self.thread_id()?).await?,
        };
        thread.expect_in(&self.client, &cwd).await?;
        let left_out = thread.prepare(&self.client, &directories, None).await?;
        let attached = self
            .attach(thread, workspace, directories, method == Method::Load)
            .await?;
        // Only the history says which model it has. If that cannot be found out, the thread is open all the same.
        let settings = attached.thread.view().await?.settings;
        let model = settings.own_model();
        if settings.catalog.lacks(model) {
            let _ = attached
                .thread
                .prepare(&self.client, &attached.attachment.more_directories, model)
                .await;
        }
        Ok((attached, left_out))
    }

    async fn attach(
        &self,
        thread: Arc<Thread>,
        workspace: Workspace,
        more_directories: Vec<PathBuf>,
        replays: bool,
    ) -> Result<Arc<Attached>, Fault> {
        let (host, id, View { cwd, settings, .. }) =
            (self.connection.server.host(), thread.id.clone(), thread.view().await?);
        let spelled = workspace.directories();
        let spellings = blocking(|disk| spelled.into_iter().map(|path| (disk.resolve(&path), path)).collect()).await;
        if self.client.caller.may_have(Authority::Ask) {
            host.vault
                .learn(workspace.mcp_servers.iter().flat_map(secrets_of).collect());
        }

        let editor = Arc::new(ThreadEditor::new(
            self.wire.clone(),
            host.clone(),
            &self.client,
            &id,
            spellings,
            settings.mode,
        ));
        let (client, mcp_servers, left) = (
            self.client.clone(),
            workspace.mcp_servers.clone(),
            CancellationToken::new(),
        );
        let attachment = Arc::new(Attachment {
            client,
            editor,
            more_directories,
            mcp_servers,
            left,
        });
        let attached = Arc::new(Attached {
            thread,
            attachment,
            cwd,
        });
        {
            let mut open = self.connection.threads.locked();
            open.attached
                .retain(|_, attached| !attached.attachment.left.is_cancelled());
            if open.has_ended
                || (open.attached.len() >= limits::THREADS_PER_CONNECTION && !open.attached.contains_key(&id))
            {
                return Err(Fault::about(limits::THREADS_PER_CONNECTION)(Refusal::TooManyThreads));
            }
            self.wire.remember(
                &id,
                Some(Memo::Thread {
                    id: id.clone(),
                    workspace: workspace.clone(),
                }),
            );
            open.workspaces.insert(id.clone(), workspace);
            open.closed.retain(|closed| *closed != id);
            open.attached
                .insert(id.clone(), attached.clone())
                .inspect(|earlier| earlier.detach());
        }
        attached.follow(replays).await.inspect_err(|_| self.forget(&id))?;
        Ok(attached)
    }

    /// An owner may name a thread that it had open before a restart, and it is opened again.
    pub(super) async fn attached(&self) -> Result<Arc<Attached>, Fault> {
        let id = self.thread_id()?;
        let workspace = {
            let open = self.connection.threads.locked();
            let may_reopen =
                surface::serves(Method::Resume, self.client.caller) && !open.closed.iter().any(|closed| closed == id);
            match open.attached.get(id).filter(|attached| !attached.thread.has_panicked()) {
                Some(attached) if !attached.attachment.left.is_cancelled() => return Ok(attached.clone()),
                None if may_reopen => open.workspaces.get(id).cloned(),
                _ => return Err(Fault::about(id)(Refusal::UnknownThread)),
            }
        };
        let thread = self.threads().open(&self.client, id).await?;
        let cwd = thread.view().await?.cwd;
        let workspace = workspace.unwrap_or_else(|| Workspace::at(cwd));
        let more = Threads::resolve(workspace.directories().split_off(1)).await?;
        self.attach(thread, workspace, more, false).await
    }

    pub(super) fn forget(&self, id: &str) {
        self.wire.remember(id, None);
        let mut open = self.connection.threads.locked();
        open.workspaces.remove(id);
        open.closed.push_front(id.to_owned());
        open.closed.truncate(limits::THREADS_PER_CONNECTION);
        open.attached.remove(id);
    }
}

/// They belong to the editor that named the server, not to those that follow it.
fn secrets_of(server: &wire::McpServer) -> Vec<String> {
    match server {
        wire::McpServer::Stdio(server) => server
            .env
            .iter()
            .flat_map(|pair| secrets::in_variable(&pair.name, &pair.value))
            .collect(),
        wire::McpServer::Http(wire::McpServerHttp { headers, .. })
        | wire::McpServer::Sse(wire::McpServerSse { headers, .. }) => headers
            .iter()
            .flat_map(|pair| secrets::in_variable(&pair.name, &pair.value))
            .collect(),
        _ => Vec::new(),
    }
}
