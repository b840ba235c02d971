//! One handler for each method of the allowlist.

use std::sync::Arc;

use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::surface::Method;
use serde_json::{Value, json};

use super::connection::Request;
use super::initialize::AUTH_METHOD;
use super::{listing, options, params, status};
use crate::thread::{Fault, Outcome, Setting, Stop, Thread, Threads};
use crate::util::Locked;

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

    pub(super) fn threads(&self) -> &Arc<Threads> {
        &self.connection.server.threads
    }

    pub(super) fn thread_id(&self) -> Result<String, Fault> {
        params::text(&self.params, "sessionId")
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
