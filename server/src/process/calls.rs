//! Commands to a runtime as JSON lines, each matched with its response by id.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};

use super::RuntimeError;
use crate::agent::RuntimeContext;
use crate::util::Locked;

/// A sender waits when this many lines are unwritten.
const UNWRITTEN: usize = 16;

pub struct Calls {
    context: Arc<RuntimeContext>,
    lines: mpsc::Sender<String>,
    next_id: AtomicU64,
    waiting: Mutex<HashMap<String, oneshot::Sender<Value>>>,
}

impl Calls {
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
        Self { context: context.clone(), lines, next_id: AtomicU64::new(1), waiting: Mutex::default() }
    }

    pub async fn send(&self, frame: Value) {
        let _ = self.lines.send(format!("{frame}\n")).await;
    }

    /// Sends an object with a `type`, and returns the `data` of its response.
    pub async fn call(&self, mut command: Value) -> Result<Value, RuntimeError> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed).to_string();
        command["id"] = json!(id);
        let (respond, response) = oneshot::channel();
        self.waiting.locked().insert(id, respond);
        let answered = async {
            self.send(command).await;
            response.await
        };
        let mut response = tokio::select! {
            biased;
            Ok(response) = answered => response,
            cause = self.context.exited() => return Err(cause),
        };
        match response["error"].as_str() {
            Some(error) => Err(RuntimeError::Failed(error.to_owned())),
            None => Ok(response["data"].take()),
        }
    }

    /// Hands a response to its caller, or back if that call was answered before.
    pub fn resolve(&self, response: Value) -> Option<Value> {
        match response["id"].as_str().and_then(|id| self.waiting.locked().remove(id)) {
            Some(caller) => caller.send(response).ok().and(None),
            None => Some(response),
        }
    }
}
