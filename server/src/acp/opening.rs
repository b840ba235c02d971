//! Attaching a connection to a thread: new, loaded, resumed, forked, or still open from before a restart.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol::v1::schema as wire;
use omp_acp_agents::contract::Event;
use omp_acp_base::disk::blocking;
use omp_acp_base::util::Locked;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::surface::Method;
use omp_acp_policy::{limits, secrets, surface};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::editor::ThreadEditor;
use super::handlers::{ServedRequest, encode};
use super::options::OpenResponse;
use super::params::{SavedState, Workspace};
use super::presenter::{PathAlias, Presenter};
use crate::thread::{Attached, Attachment, Fault, Thread, ThreadView, Threads};

/// Zed drops updates for a thread that it has not registered yet, so the commands are sent again after this.
const REGISTRATION: Duration = Duration::from_millis(300);

struct OpenedThread {
    attached: Arc<Attached>,
    /// The additional directories that were refused as too broad.
    left_out: Vec<PathBuf>,
}

impl ServedRequest {
    pub(super) async fn open(&mut self, method: Method, workspace: Workspace) -> Result<Value, Fault> {
        let has_servers = !workspace.mcp_servers.is_empty();
        let OpenedThread { attached, left_out } = tokio::select! {
            opened = self.open_thread(method, workspace) => opened?,
            () = self.withdrawn() => {
                // Half a replay is no use to the editor.
                if method == Method::Load && let Ok(id) = self.thread_id() {
                    self.forget(id);
                }
                return Err(Fault::Withdrawn);
            }
        };
        let settings = attached.thread.view().await?.settings;
        let options = settings.options();
        let mut refused = Vec::new();
        if has_servers && settings.mode.only_reads() {
            refused.push(settings.mode.profile().reword(Refusal::McpServers));
        }
        if !left_out.is_empty() {
            refused.push(Refusal::BroadDirectory);
        }
        let is_trusted = self
            .threads()
            .trust(&attached.thread.id, &attached.cwd)
            .await
            .is_trusted();
        let meta = self
            .connection
            .meta(options.mode, options.choice.model.as_deref(), &refused, is_trusted);
        let new_id = match method {
            Method::New | Method::Fork => Some(attached.thread.id.clone()),
            _ => None,
        };
        self.respond(encode(OpenResponse::new(new_id, &options, self.client.caller, meta)));
        attached.introduce(false);
        self.introduce_again(&attached, method, left_out);
        // The answer has been sent above, and a request sends only its first.
        Ok(Value::Null)
    }

    fn introduce_again(&self, attached: &Arc<Attached>, method: Method, left_out: Vec<PathBuf>) {
        let attached = Arc::downgrade(attached);
        let introduce = async move {
            tokio::time::sleep(REGISTRATION).await;
            let Some(attached) = attached.upgrade() else { return };
            attached.introduce(method == Method::New);
            for directory in &left_out {
                attached.attachment.editor.show(&Event::left_out(directory));
            }
        };
        let closing = self.threads().closing.clone();
        let host = self.connection.server.host();
        host.tasks.spawn(closing.run_until_cancelled_owned(introduce));
    }

    async fn open_thread(&self, method: Method, workspace: Workspace) -> Result<OpenedThread, Fault> {
        let threads = self.threads();
        let mut directories = Threads::resolve(workspace.directories()).await?;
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
        // The thread's model is known only now that its history has been read. If the catalog lacks that model,
        // a runtime is asked about it. The thread is open even if that fails.
        let settings = attached.thread.view().await?.settings;
        let model = settings.own_model();
        if settings.catalog.lacks(model) {
            let _ = attached
                .thread
                .prepare(&self.client, &attached.attachment.more_directories, model)
                .await;
        }
        Ok(OpenedThread { attached, left_out })
    }

    async fn attach(
        &self,
        thread: Arc<Thread>,
        workspace: Workspace,
        more_directories: Vec<PathBuf>,
        replays: bool,
    ) -> Result<Arc<Attached>, Fault> {
        let host = self.connection.server.host();
        let id = thread.id.clone();
        let ThreadView { cwd, settings, .. } = thread.view().await?;
        let spelled = workspace.directories();
        let aliases = blocking(|disk| spelled.into_iter().map(|path| PathAlias::of(path, disk)).collect()).await;
        if self.client.caller.may_have(Authority::Ask) {
            host.vault
                .learn(workspace.mcp_servers.iter().flat_map(secrets_of).collect());
        }

        let client = &self.client;
        let presenter = Presenter::new(
            host.clone(),
            client.caller,
            client.optional_updates,
            aliases,
            settings.mode.in_force(),
        );
        let editor = Arc::new(ThreadEditor::new(
            self.link.clone(),
            host.clone(),
            client,
            &id,
            presenter,
        ));
        let attachment = Arc::new(Attachment {
            client: self.client.clone(),
            editor,
            more_directories,
            mcp_servers: workspace.mcp_servers.clone(),
            left: CancellationToken::new(),
        });
        let attached = Arc::new(Attached {
            thread,
            attachment,
            cwd,
        });
        self.register(&attached, workspace)?;
        if let Err(fault) = attached.follow(replays).await {
            self.forget(&id);
            return Err(fault);
        }
        Ok(attached)
    }

    /// Adds the thread to those that the connection has open, in place of an earlier attachment to it.
    fn register(&self, attached: &Arc<Attached>, workspace: Workspace) -> Result<(), Fault> {
        let id = &attached.thread.id;
        let mut open = self.connection.threads.locked();
        open.attached.retain(|_, other| !other.attachment.left.is_cancelled());
        let is_full = open.attached.len() >= limits::THREADS_PER_CONNECTION && !open.attached.contains_key(id);
        if self.link.outbox.broken.is_cancelled() || is_full {
            return Err(Fault::about(limits::THREADS_PER_CONNECTION)(Refusal::TooManyThreads));
        }
        let state = SavedState::Thread {
            id: id.clone(),
            workspace: workspace.clone(),
        };
        self.link.save_in_shim(id, Some(&state));
        open.workspaces.insert(id.clone(), workspace);
        open.closed.retain(|closed| closed != id);
        if let Some(earlier) = open.attached.insert(id.clone(), attached.clone()) {
            earlier.detach();
        }
        Ok(())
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
        self.link.save_in_shim(id, None);
        let mut open = self.connection.threads.locked();
        open.workspaces.remove(id);
        open.closed.push_front(id.to_owned());
        open.closed.truncate(limits::THREADS_PER_CONNECTION);
        open.attached.remove(id);
    }
}

/// The secrets in an MCP server's variables or headers. Other editors that follow the thread must not see them.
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
