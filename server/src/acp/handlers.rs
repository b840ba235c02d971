//! One handler for each method of the allowlist.

use std::sync::Arc;
use std::time::Duration;

use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::surface::{self, Method};
use omp_acp_policy::{limits, secrets};
use serde_json::{Value, json};

use super::connection::Request;
use super::editor::Editor;
use super::initialize::AUTH_METHOD;
use super::params::{self, Memo, Workspace};
use super::{listing, options, status};
use crate::thread::{Attachment, Fault, Outcome, Setting, Stop, Thread, Threads};
use crate::util::Locked;

/// Zed drops updates for a thread that it has not registered yet, so the commands are sent again after this.
const REGISTRATION: Duration = Duration::from_millis(300);

impl Request {
    /// Settings, prompts and cancels take effect before this returns, so they keep their order.
    pub(super) async fn handle(self, method: Method) {
        let result = match method {
            Method::Prompt => return self.prompt().await,
            Method::Close => return self.close().await,
            Method::New | Method::Load | Method::Resume | Method::Fork => {
                return self.in_task(|request| request.open(method));
            }
            Method::List | Method::Delete | Method::SetTitle | Method::Status => {
                return self.in_task(|request| request.manage(method));
            }
            Method::Cancel => self.cancel(),
            Method::SetConfigOption => self.set_config_option().await,
            Method::SetMode => self.set(Setting::Mode, "modeId").await.map(|_| json!({})),
            Method::SetModel => self.set(Setting::Model, "modelId").await.map(|_| json!({})),
            // The login itself has happened in the terminal.
            Method::Authenticate if self.params["methodId"] == AUTH_METHOD => Ok(json!({})),
            Method::Authenticate => Err(Fault::about(self.params["methodId"].to_string())(Refusal::UnknownOption)),
            // The connection and the engine have dealt with these.
            Method::Initialize | Method::CancelRequest => Ok(json!({})),
        };
        self.respond(result);
    }

    fn threads(&self) -> &Arc<Threads> {
        &self.connection.server.threads
    }

    fn thread_id(&self) -> Result<String, Fault> {
        params::text(&self.params, "sessionId")
    }

    async fn open(self, method: Method) {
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
        if self.client.caller.may_have(omp_acp_policy::authority::Authority::Ask) {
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
    async fn attachment(&self) -> Result<Arc<Attachment>, Fault> {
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

    fn forget(&self, id: &str) -> Option<Arc<Attachment>> {
        self.wire.remember(id, None);
        let mut open = self.connection.threads.locked();
        open.remembered.remove(id);
        open.closed.push_front(id.to_owned());
        open.closed.truncate(limits::THREADS_PER_CONNECTION);
        open.attached.remove(id)
    }

    async fn prompt(mut self) {
        let prompt = params::prompt(self.params.get_mut("prompt").map(Value::take).unwrap_or_default());
        let (cancel, turn) = match self.attachment().await.and_then(|attachment| Ok(attachment.prompt(prompt?))) {
            Ok(queued) => queued,
            Err(fault) => return self.respond(Err(fault)),
        };
        self.in_task(|request| async move {
            let mut turn = std::pin::pin!(turn);
            let outcome = tokio::select! {
                outcome = &mut turn => outcome,
                () = request.withdrawn() => {
                    cancel.cancel();
                    turn.await
                }
            };
            let result = outcome.map(|outcome| request.prompt_result(&outcome));
            request.respond(result);
        });
    }

    fn prompt_result(&self, Outcome { stop, tokens, refused, mode, model }: &Outcome) -> Value {
        json!({
            "stopReason": match stop {
                Stop::Done => "end_turn",
                Stop::Cut => "max_tokens",
                Stop::Cancelled => "cancelled",
            },
            "usage": {
                "totalTokens": tokens.input + tokens.output + tokens.cache_read + tokens.cache_write,
                "inputTokens": tokens.input,
                "outputTokens": tokens.output,
                "cachedReadTokens": tokens.cache_read,
                "cachedWriteTokens": tokens.cache_write,
            },
            "_meta": self.connection.meta(*mode, model.as_deref(), refused),
        })
    }

    fn cancel(&self) -> Result<Value, Fault> {
        let id = self.thread_id()?;
        let attachment =
            self.connection.threads.locked().attached.get(&id).filter(|attachment| attachment.is_attached()).cloned();
        attachment.ok_or(Refusal::UnknownThread).map_err(Fault::about(&id))?.thread.cancel();
        Ok(json!({}))
    }

    async fn close(self) {
        let attachment = match self.attachment().await {
            Ok(attachment) => attachment,
            Err(fault) => return self.respond(Err(fault)),
        };
        self.forget(&attachment.thread.id);
        self.in_task(|request| async move {
            attachment.close().await;
            let cwd = attachment.thread.place().cwd;
            if !request.connection.threads.locked().attached.values().any(|other| other.thread.place().cwd == cwd) {
                request.threads().pool.release(request.client.id, &cwd);
            }
            request.respond(Ok(json!({})));
        });
    }

    async fn set_config_option(&self) -> Result<Value, Fault> {
        let id = params::text(&self.params, "configId")?;
        let thread =
            self.set(options::setting(&id).ok_or(Refusal::UnknownOption).map_err(Fault::about(&id))?, "value").await?;
        Ok(json!({"configOptions": options::config_options(&thread.options(), self.client.caller)}))
    }

    async fn set(&self, setting: Setting, field: &str) -> Result<Arc<Thread>, Fault> {
        let thread = self.attachment().await?.thread.clone();
        thread.set(&self.client, setting, &params::text(&self.params, field)?).await?;
        Ok(thread)
    }

    async fn manage(self, method: Method) {
        let (threads, client) = (self.threads(), &self.client);
        let result = async {
            match method {
                Method::List => return listing::page(threads, client, self.params.clone()).await,
                Method::Status => return Ok(status::report(&self.connection.server).await),
                Method::SetTitle => {
                    let title =
                        threads.rename(client, &self.thread_id()?, &params::text(&self.params, "title")?).await?;
                    return Ok(json!({"title": threads.pool.host.vault.scrub(&title)}));
                }
                _ => {
                    threads.delete(client, &self.thread_id()?).await?;
                    self.forget(&self.thread_id()?);
                }
            }
            Ok(json!({}))
        };
        let result = result.await;
        self.respond(result);
    }
}
