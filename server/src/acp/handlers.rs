//! One handler for each method of the allowlist.

use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::{Arc, Mutex};

use agent_client_protocol::v1::schema as wire;
use agent_client_protocol::{RequestCancellation, Responder};
use futures::FutureExt;
use omp_acp_agents::contract::RuntimeError;
use omp_acp_base::util::Locked;
use omp_acp_policy::authority::Peer;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::surface::Method;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::connection::Connection;
use super::editor::EditorLink;
use super::initialize::AUTH_METHOD;
use super::order::Position;
use super::params::parse;
use super::{errors, listing, options, params, status};
use crate::pool::{ClientId, Ending};
use crate::thread::{Client, Closing, ConfigOption, Fault, Outcome, RestartAnnouncement, Stop, Threads};

/// A request that is being served.
pub(super) struct ServedRequest {
    pub connection: Arc<Connection>,
    pub client: Arc<Client>,
    pub link: EditorLink,
    /// The thread that it names, and its position among the requests about that one.
    thread: Option<String>,
    position: Option<Position>,
    withdrawal: Option<RequestCancellation>,
    responder: Mutex<Option<Responder>>,
}

pub fn encode(result: impl Serialize) -> Result<Value, Fault> {
    serde_json::to_value(result).map_err(|error| Fault::History(error.into()))
}

pub fn respond(
    responder: Option<Responder>,
    connection: ClientId,
    result: Result<Value, agent_client_protocol::Error>,
) {
    let Some(responder) = responder else { return };
    if let Err(error) = &result {
        let cause = format!("{:.500}", error.message);
        tracing::warn!(connection = connection.0, method = ?responder.method(), ?cause, "a request failed");
    }
    let _ = responder.respond_with_result(result);
}

impl ServedRequest {
    pub fn new(
        connection: Arc<Connection>,
        client: Arc<Client>,
        link: EditorLink,
        params: &Value,
        responder: Option<Responder>,
    ) -> Self {
        let thread = params.get("sessionId").and_then(Value::as_str).map(str::to_owned);
        let mut position = None;
        if let Some(id) = &thread {
            let closing = &connection.server.threads.closing;
            position = Some(connection.threads.locked().order.join(id, closing));
        }
        Self {
            connection,
            client,
            link,
            thread,
            position,
            withdrawal: responder.as_ref().map(Responder::cancellation),
            responder: responder.into(),
        }
    }

    pub async fn serve(mut self, method: Method, params: Value) {
        if let Some(position) = &self.position {
            position.await_turn().await;
        }
        if method != Method::New {
            self.connection.secrets_learned.wait().await;
        }
        let handed_back = Err(RuntimeError::Refused(Refusal::Restarting).into());
        if self.threads().is_handing_over() {
            return self.respond(handed_back);
        }
        let handled = AssertUnwindSafe(self.handle(method, params)).catch_unwind().await;
        let result = handled.unwrap_or(Err(Fault::Panicked));
        // A prompt gives up its position when it is queued. From then on, only its thread knows whether it has begun.
        let is_queued_prompt = method == Method::Prompt && self.position.is_none();
        if result.is_err() && self.threads().is_handing_over() && !is_queued_prompt {
            return self.respond(handed_back);
        }
        self.respond(result);
    }

    /// Only the first answer is sent.
    pub fn respond(&mut self, result: Result<Value, Fault>) {
        let result = result.map_err(|fault| errors::from_fault(&fault, &self.connection.server.host().vault));
        respond(self.responder.locked().take(), self.connection.id, result);
    }

    async fn handle(&mut self, method: Method, params: Value) -> Result<Value, Fault> {
        match method {
            Method::New | Method::Load | Method::Resume | Method::Fork => self.open(method, parse(params)?).await,
            Method::Prompt => encode(self.prompt(parse(params)?).await?),
            Method::Steer => self.steer(parse(params)?).await,
            Method::Close => encode(self.close().await?),
            Method::SetConfigOption => encode(self.set_config_option(parse(params)?).await?),
            Method::SetMode => {
                let request: wire::SetSessionModeRequest = parse(params)?;
                self.attached()
                    .await?
                    .set(ConfigOption::Mode, &request.mode_id.0)
                    .await?;
                encode(wire::SetSessionModeResponse::new())
            }
            Method::SetModel => {
                let request: params::SetModel = parse(params)?;
                self.attached()
                    .await?
                    .set(ConfigOption::Model, &request.model_id)
                    .await?;
                encode(Map::new())
            }
            Method::List => {
                let query = parse::<Option<_>>(params)?.unwrap_or_default();
                encode(listing::page(&self.connection, &self.client, query).await?)
            }
            Method::Status => encode(status::report(&self.connection.server).await),
            Method::Threads => encode(listing::rows(self.threads(), &self.client, parse(params)?).await?),
            Method::CancelAny => {
                let thread = self.threads().open(&self.client, self.thread_id()?).await?;
                self.position = None;
                encode(thread.interrupt().await?)
            }
            Method::HoldPrompts => {
                let announcement = RestartAnnouncement::new(self.threads().clone());
                self.connection.threads.locked().restart = Some(announcement);
                encode(Map::new())
            }
            Method::Rejoin => {
                self.attached().await?;
                encode(Map::new())
            }
            Method::SetTitle => encode(self.set_title(parse(params)?).await?),
            Method::Delete => {
                self.threads().delete(&self.client, self.thread_id()?).await?;
                self.forget(self.thread_id()?);
                encode(wire::DeleteSessionResponse::new())
            }
            Method::UsageLimits => Ok(json!({"reports": self.usage_limits().await?})),
            Method::Authenticate => encode(authenticate(parse(params)?)?),
            // The connection and the engine have dealt with these.
            Method::Initialize | Method::Cancel | Method::CancelRequest => encode(Map::new()),
        }
    }

    pub fn threads(&self) -> &Arc<Threads> {
        &self.connection.server.threads
    }

    pub fn thread_id(&self) -> Result<&str, Fault> {
        self.thread
            .as_deref()
            .ok_or_else(|| Fault::Refused(Refusal::InvalidParams, "`sessionId` must be a string".to_owned()))
    }

    /// Waits for a `$/cancel_request`. The engine also withdraws every request when its connection
    /// ends, and that does not count.
    pub async fn withdrawn(&self) {
        if let Some(withdrawal) = &self.withdrawal {
            withdrawal.cancelled().await;
            if self.link.is_open() {
                return;
            }
        }
        std::future::pending::<()>().await;
    }

    async fn prompt(&mut self, request: wire::PromptRequest) -> Result<wire::PromptResponse, Fault> {
        let attached = self.attached().await?;
        let prompt = params::prompt(request.prompt)?;
        // The editor's next request about the thread need not wait for this turn.
        let cancel = self.position.take().map(|position| position.cancel).unwrap_or_default();
        let mut turn = std::pin::pin!(attached.prompt(prompt, cancel.clone()));
        drop(attached);
        let outcome = tokio::select! {
            outcome = &mut turn => outcome?,
            () = self.withdrawn() => {
                cancel.cancel();
                turn.await?
            }
        };
        Ok(self.prompt_response(&outcome))
    }

    fn prompt_response(&self, outcome: &Outcome) -> wire::PromptResponse {
        let reason = match outcome.stop {
            Stop::Done => wire::StopReason::EndTurn,
            Stop::Cut => wire::StopReason::MaxTokens,
            Stop::Cancelled => wire::StopReason::Cancelled,
        };
        let tokens = outcome.tokens;
        let counts = [tokens.input, tokens.output, tokens.cache_read, tokens.cache_write];
        let total = counts.into_iter().fold(0, u64::saturating_add);
        let usage = wire::Usage::new(total, tokens.input, tokens.output)
            .cached_read_tokens(tokens.cache_read)
            .cached_write_tokens(tokens.cache_write);
        let model = outcome.model.as_deref();
        let meta = self
            .connection
            .meta(outcome.mode, model, &outcome.refused, outcome.is_trusted);
        wire::PromptResponse::new(reason).usage(usage).meta(meta)
    }

    async fn steer(&mut self, request: params::Steer) -> Result<Value, Fault> {
        let attached = self.attached().await?;
        let queue = request.queue();
        let is_taken = attached.steer(params::prompt(request.prompt)?, queue);
        drop(attached);
        self.position = None;
        if is_taken.await {
            Ok(json!({"outcome": "injected"}))
        } else {
            Ok(json!({"outcome": "promptRequired", "reason": "noRunningTurn"}))
        }
    }

    async fn close(&self) -> Result<wire::CloseSessionResponse, Fault> {
        let attached = self.attached().await?;
        self.forget(&attached.thread.id);
        // Zed closes a thread whenever it lets go of it, as when its window closes. Only an owner can come back to one.
        let is_zed = self
            .client
            .name
            .as_ref()
            .is_some_and(|name| name.eq_ignore_ascii_case("zed"));
        let closing = if is_zed && self.client.caller.peer() == Peer::Owner {
            Closing::LeavesWork
        } else {
            Closing::EndsWork
        };
        attached.close(closing).await?;
        if !self.has_thread_in(&attached.cwd) {
            self.threads()
                .pool
                .end(&Ending::DirectoryClosed(self.client.id, &attached.cwd));
        }
        Ok(wire::CloseSessionResponse::new())
    }

    /// From the runtime that the editor has used last. There are none until it has opened a thread.
    async fn usage_limits(&self) -> Result<Vec<Value>, Fault> {
        let environment = &self.client.environment;
        let mut runtimes = self.threads().pool.runtimes(|slot| {
            slot.client() == Some(self.client.id) || (slot.is_spare() && slot.spec.environment.is_like(environment))
        });
        runtimes.sort_by_key(|(slot, _)| (!slot.is_spare(), slot.since));
        match runtimes.pop() {
            Some((_, runtime)) => Ok(runtime.driver().await?.usage_limits().await?),
            None => Ok(Vec::new()),
        }
    }

    fn has_thread_in(&self, cwd: &Path) -> bool {
        let open = self.connection.threads.locked();
        open.attached.values().any(|attached| attached.cwd == cwd)
    }

    async fn set_title(&self, request: wire::SetSessionTitleRequest) -> Result<wire::SetSessionTitleResponse, Fault> {
        let threads = self.threads();
        let title = threads
            .rename(&self.client, &request.session_id.0, &request.title)
            .await?;
        Ok(wire::SetSessionTitleResponse::new(
            threads.pool.host.vault.scrub(&title),
        ))
    }

    async fn set_config_option(
        &self,
        request: wire::SetSessionConfigOptionRequest,
    ) -> Result<wire::SetSessionConfigOptionResponse, Fault> {
        let (Some(option), wire::SessionConfigOptionValue::ValueId { value }) =
            (options::by_id(&request.config_id.0), request.value)
        else {
            return Err(Fault::about(request.config_id.0)(Refusal::UnknownOption));
        };
        let attached = self.attached().await?;
        attached.set(option, &value.0).await?;
        let options = attached.thread.view().await?.settings.options();
        Ok(wire::SetSessionConfigOptionResponse::new(options::config_options(
            &options,
            self.client.caller,
        )))
    }
}

/// The login itself has happened in the terminal.
fn authenticate(request: wire::AuthenticateRequest) -> Result<wire::AuthenticateResponse, Fault> {
    let id = request.method_id.0;
    if &*id != AUTH_METHOD {
        return Err(Fault::about(id)(Refusal::UnknownOption));
    }
    Ok(wire::AuthenticateResponse::new())
}
