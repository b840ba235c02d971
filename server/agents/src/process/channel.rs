//! Commands to a runtime as JSON lines, each matched with its response by id.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use omp_acp_base::util::Locked;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};

use super::RuntimeError;
use crate::contract::RuntimeContext;

/// A sender waits when this many lines are unwritten.
const UNWRITTEN: usize = 16;

#[derive(Serialize)]
struct Numbered<T> {
    id: String,
    #[serde(flatten)]
    command: T,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Response {
    id: String,
    pub command: String,
    pub error: Option<String>,
    data: Value,
}

pub struct Channel {
    context: Arc<RuntimeContext>,
    lines: mpsc::Sender<String>,
    next_id: AtomicU64,
    waiting: Mutex<BTreeMap<u64, oneshot::Sender<Response>>>,
}

impl Channel {
    /// A task does the writing, so a caller that gives up never leaves half a line.
    pub fn new(mut output: impl AsyncWrite + Send + Unpin + 'static, context: &Arc<RuntimeContext>) -> Self {
        let (lines, mut unwritten) = mpsc::channel::<String>(UNWRITTEN);
        context.spawn(async move {
            while let Some(line) = unwritten.recv().await {
                if output.write_all(line.as_bytes()).await.is_err() {
                    break;
                }
            }
        });
        Self {
            context: context.clone(),
            lines,
            next_id: AtomicU64::new(1),
            waiting: Mutex::default(),
        }
    }

    pub async fn send(&self, frame: &impl Serialize) {
        if let Ok(line) = serde_json::to_string(frame) {
            let _ = self.lines.send(line + "\n").await;
        }
    }

    /// Sends an object with a `type`, and returns the `data` of its response.
    pub async fn call<T: DeserializeOwned>(&self, command: impl Serialize) -> Result<T, RuntimeError> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (respond, response) = oneshot::channel();
        self.waiting.locked().insert(id, respond);
        let answered = async {
            let numbered = Numbered {
                id: id.to_string(),
                command,
            };
            self.send(&numbered).await;
            response.await
        };
        let Response { error, data, .. } = tokio::select! {
            biased;
            Ok(response) = answered => response,
            cause = self.context.exited() => return Err(cause),
        };
        if let Some(error) = error {
            return Err(RuntimeError::Failed(error));
        }
        serde_json::from_value(data).map_err(|error| {
            RuntimeError::Failed(format!(
                "the agent gave an answer that omp-acp does not understand: {error}"
            ))
        })
    }

    /// For a command whose data says nothing.
    pub async fn run(&self, command: impl Serialize) -> Result<(), RuntimeError> {
        self.call::<serde::de::IgnoredAny>(command).await?;
        Ok(())
    }

    /// Hands a response to its caller. Returns it if no call waits for it, as when that call was answered before.
    pub fn resolve(&self, response: Response) -> Option<Response> {
        let mut waiting = self.waiting.locked();
        // Some releases leave the id out when they do not know a command. They answer in order.
        let is_unknown = response
            .error
            .as_ref()
            .is_some_and(|error| error.starts_with("Unknown command"));
        let caller = match response.id.parse() {
            Ok(id) => waiting.remove(&id),
            Err(_) if is_unknown => waiting.pop_first().map(|(_, caller)| caller),
            Err(_) => None,
        };
        let Some(caller) = caller else {
            return Some(response);
        };
        // The caller may have given up.
        let _ = caller.send(response);
        None
    }
}
