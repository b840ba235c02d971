//! One handler for each method of the allowlist.

use std::sync::{Arc, Mutex};

use agent_client_protocol::v1::schema as wire;
use agent_client_protocol::{RequestCancellation, Responder};
use futures::FutureExt;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::surface::Method;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::connection::Connection;
use super::editor::Wire;
use super::initialize::AUTH_METHOD;
use super::order::Position;
use super::params::parse;
use super::{errors, listing, options, params, status};
use crate::contract::RuntimeError;
use crate::pool::ClientId;
use crate::pool::slots::Slot;
use crate::thread::{Client, Fault, Outcome, Setting, Stop, Threads};
use crate::util::Locked;

/// A request that is being served.
pub(super) struct Request {
    pub connection: Arc<Connection>,
    pub client: Arc<Client>,
    pub wire: Wire,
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
        tracing::warn!(connection = connection.0, method = ?responder.method(), cause = ?format!("{:.500}", error.message), "a request failed");
    }
    let _ = responder.respond_with_result(result);
}

impl Request {
    pub fn new(
        connection: Arc<Connection>,
        client: Arc<Client>,
        wire: Wire,
        params: &Value,
        responder: Option<Responder>,
    ) -> Self {
        let thread = params.get("sessionId").and_then(Value::as_str).map(str::to_owned);
        let position = thread.as_ref().map(|id| {
            connection
                .threads
                .locked()
                .order
                .join(id, &connection.server.threads.closing)
        });
        Self {
            connection,
            client,
            wire,
            thread,
            position,
            withdrawal: responder.as_ref().map(Responder::cancellation),
            responder: responder.into(),
        }
    }

    pub async fn serve(mut self, method: Method, params: Value) {
        if let Some(ahead) = self.position.as_ref().and_then(|position| position.ahead.as_ref()) {
            ahead.cancelled().await;
        }
        let server = self.connection.server.clone();
        let handed_back = || Err(RuntimeError::Refused(Refusal::Restarting).into());
        if server.is_handing_over() {
            return self.respond(handed_back());
        }
        match std::panic::AssertUnwindSafe(self.handle(method, params))
            .catch_unwind()
            .await
            .unwrap_or(Err(Fault::Panicked))
        {
            // A prompt has its position until its turn is queued.
            Err(_) if server.is_handing_over() && (method != Method::Prompt || self.position.is_some()) => {
                self.respond(handed_back())
            }
            result => self.respond(result),
        }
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
            Method::Steer => {
                let request: params::Steer = parse(params)?;
                let is_taken = self.attached().await?.steer(params::prompt(request.prompt)?);
                self.position = None;
                Ok(if is_taken.await {
                    json!({"outcome": "injected"})
                } else {
                    json!({"outcome": "promptRequired", "reason": "noRunningTurn"})
                })
            }
            Method::Close => encode(self.close().await?),
            Method::SetConfigOption => encode(self.set_config_option(parse(params)?).await?),
            Method::SetMode => {
                let request: wire::SetSessionModeRequest = parse(params)?;
                self.attached().await?.set(Setting::Mode, &request.mode_id.0).await?;
                encode(wire::SetSessionModeResponse::new())
            }
            Method::SetModel => {
                let request: params::SetModel = parse(params)?;
                self.attached().await?.set(Setting::Model, &request.model_id).await?;
                encode(Map::new())
            }
            Method::List => encode(
                listing::page(
                    &self.connection,
                    &self.client,
                    parse::<Option<_>>(params)?.unwrap_or_default(),
                )
                .await?,
            ),
            Method::Status => encode(status::report(&self.connection.server).await),
            Method::Threads => encode(listing::rows(self.threads(), &self.client, parse(params)?).await?),
            Method::CancelAny => {
                let thread = self.threads().open(&self.client, self.thread_id()?).await?;
                self.position = None;
                encode(thread.interrupt().await?)
            }
            Method::Drain => {
                let announcement = self.connection.server.announce_restart();
                self.connection.threads.locked().restart = Some(announcement);
                encode(Map::new())
            }
            Method::Rejoin => self.attached().await.and(encode(Map::new())),
            Method::SetTitle => {
                let request: wire::SetSessionTitleRequest = parse(params)?;
                let title = self
                    .threads()
                    .rename(&self.client, &request.session_id.0, &request.title)
                    .await?;
                encode(wire::SetSessionTitleResponse::new(
                    self.threads().pool.host.vault.scrub(&title),
                ))
            }
            Method::Delete => {
                self.threads().delete(&self.client, self.thread_id()?).await?;
                self.forget(self.thread_id()?);
                encode(wire::DeleteSessionResponse::new())
            }
            // The login itself has happened in the terminal.
            Method::Authenticate => match parse::<wire::AuthenticateRequest>(params)?.method_id.0 {
                id if &*id == AUTH_METHOD => encode(wire::AuthenticateResponse::new()),
                id => Err(Fault::about(id)(Refusal::UnknownOption)),
            },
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
            if self.wire.is_open() {
                return;
            }
        }
        std::future::pending().await
    }

    async fn prompt(&mut self, request: wire::PromptRequest) -> Result<wire::PromptResponse, Fault> {
        let (attached, prompt) = (self.attached().await?, params::prompt(request.prompt)?);
        self.wait_out_restart().await?;
        let cancel = self.position.take().map(|position| position.cancel).unwrap_or_default();
        let mut turn = std::pin::pin!(attached.prompt(prompt, cancel.clone()));
        drop(attached);
        let Outcome {
            stop,
            tokens,
            refused,
            mode,
            model,
            is_trusted,
        } = tokio::select! {
            outcome = &mut turn => outcome?,
            () = self.withdrawn() => {
                cancel.cancel();
                turn.await?
            }
        };
        let reason = match stop {
            Stop::Done => wire::StopReason::EndTurn,
            Stop::Cut => wire::StopReason::MaxTokens,
            Stop::Cancelled => wire::StopReason::Cancelled,
        };
        let total = [tokens.input, tokens.output, tokens.cache_read, tokens.cache_write]
            .into_iter()
            .fold(0, u64::saturating_add);
        let usage = wire::Usage::new(total, tokens.input, tokens.output)
            .cached_read_tokens(tokens.cache_read)
            .cached_write_tokens(tokens.cache_write);
        Ok(wire::PromptResponse::new(reason)
            .usage(usage)
            .meta(self.connection.meta(mode, model.as_deref(), &refused, is_trusted)))
    }

    async fn wait_out_restart(&self) -> Result<(), Fault> {
        let (server, cancel) = (
            &self.connection.server,
            self.position
                .as_ref()
                .map(|position| position.cancel.clone())
                .unwrap_or_default(),
        );
        tokio::select! {
            biased;
            () = server.no_restart_is_coming() => {}
            () = cancel.cancelled() => {}
            () = self.withdrawn() => cancel.cancel(),
        }
        if server.is_handing_over() {
            Err(RuntimeError::Refused(Refusal::Restarting).into())
        } else {
            Ok(())
        }
    }

    async fn close(&self) -> Result<wire::CloseSessionResponse, Fault> {
        let attached = self.attached().await?;
        self.forget(&attached.thread.id);
        attached.close().await?;
        if !self
            .connection
            .threads
            .locked()
            .attached
            .values()
            .any(|other| other.cwd == attached.cwd)
        {
            let is_own = |slot: &Slot| slot.user().is_some_and(|user| user.client == self.client.id);
            self.threads()
                .pool
                .stop_where(|slot| is_own(slot) && slot.may_be_stopped() && slot.spec.place.cwd == attached.cwd);
        }
        Ok(wire::CloseSessionResponse::new())
    }

    async fn set_config_option(
        &self,
        request: wire::SetSessionConfigOptionRequest,
    ) -> Result<wire::SetSessionConfigOptionResponse, Fault> {
        let (Some(setting), wire::SessionConfigOptionValue::ValueId { value }) =
            (options::setting(&request.config_id.0), request.value)
        else {
            return Err(Fault::about(request.config_id.0)(Refusal::UnknownOption));
        };
        let attached = self.attached().await?;
        attached.set(setting, &value.0).await?;
        let options = attached.thread.view().await?.settings.options();
        Ok(wire::SetSessionConfigOptionResponse::new(options::config_options(
            &options,
            self.client.caller,
        )))
    }
}
