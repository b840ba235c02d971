//! Reads a runtime's stdout. Responses go to their callers, requests are answered, and the rest goes to the thread.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use omp_acp_base::lines::{self, Line};
use omp_acp_base::util::Locked;
use omp_acp_policy::limits;
use serde_json::Value;
use tokio::io::AsyncRead;
use tokio_util::sync::CancellationToken;

use super::decoder::Decoder;
use super::dialogs::{self, Dialog, Wanted};
use super::frames::{Frame, UiRequest};
use super::{RpcRuntime, messages};

pub async fn read(runtime: Arc<RpcRuntime>, output: impl AsyncRead + Unpin) {
    let mut reader = OutputReader {
        runtime,
        decoder: Decoder::default(),
        open_dialogs: Arc::default(),
    };
    let mut lines = lines::read(output, limits::FRAME_BYTES);
    while let Some(Ok(received)) = lines.next().await {
        let Line::Whole(bytes) = received else {
            tracing::warn!("skipped a runtime's frame that is over the limit");
            continue;
        };
        reader.take_line(&String::from_utf8_lossy(&bytes));
        reader.runtime.context.keep_pace().await;
    }
}

struct OutputReader {
    runtime: Arc<RpcRuntime>,
    decoder: Decoder,
    /// Questions that the runtime may still withdraw, by the id of their request.
    open_dialogs: Arc<Mutex<HashMap<String, CancellationToken>>>,
}

impl OutputReader {
    fn take_line(&mut self, line: &str) {
        let context = &self.runtime.context;
        let (frame, noise) = self.decoder.decode(line);
        if !noise.trim().is_empty() {
            tracing::info!(
                bytes = noise.len(),
                "skipped text on a runtime's stdout that is no frame"
            );
            tracing::debug!(text = ?context.host.vault.scrub(noise));
        }
        let Some(frame) = frame else { return };
        let Some(frame) = self.intercept(frame) else { return };
        let signals = self.runtime.stream.locked().translate(frame);
        for signal in signals {
            context.signal(signal);
        }
    }

    /// Deals with the frames that are for the driver, and hands back those for the thread.
    fn intercept(&self, mut frame: Frame) -> Option<Frame> {
        let runtime = &self.runtime;
        match frame {
            Frame::Ready => {
                let _ = runtime.ready.set(());
            }
            Frame::Response(response) => return runtime.rpc.resolve(response).map(Frame::Response),
            Frame::AvailableCommandsUpdate { commands } => {
                let mut commands = messages::slash_commands(commands, runtime.tools.commands);
                let mut more = (runtime.tools.more_commands)();
                more.retain(|own| commands.iter().all(|listed| listed.name != own.name));
                commands.append(&mut more);
                runtime.context.change_catalog(|catalog| catalog.commands = commands);
                return None;
            }
            Frame::MessageEnd { ref mut signatures, .. } => {
                runtime.context.host.vault.learn_signatures(std::mem::take(signatures));
            }
            Frame::BtwRecord { record } => {
                runtime.side_answer.send_replace(record);
                return None;
            }
            Frame::CommandOutput { .. } => runtime.command_spoke.notify_waiters(),
            Frame::Notice { ref level, .. } if level == "error" => runtime.command_spoke.notify_waiters(),
            Frame::AutoRetryStart { .. } => runtime.retrying.store(true, Ordering::Relaxed),
            Frame::AutoRetryEnd => runtime.retrying.store(false, Ordering::Relaxed),
            Frame::UnservedRequest { kind, id } => {
                self.send(dialogs::declined(&kind, &id));
                return self.report_declined(kind, id);
            }
            Frame::ExtensionUiRequest(request) => return self.take_request(request),
            _ => {}
        }
        Some(frame)
    }

    /// Returns the frame for the thread, if the thread has something to show.
    fn take_request(&self, request: UiRequest) -> Option<Frame> {
        if request.method == "cancel" {
            self.open_dialogs.locked().get(&request.target_id.to_string())?.cancel();
            return Some(Frame::ExtensionUiRequest(request));
        }
        match dialogs::wanted(&request) {
            Wanted::Nothing => Some(Frame::ExtensionUiRequest(request)),
            Wanted::Unknown => {
                self.send(dialogs::cancelled(&request.id));
                self.report_declined(request.method, request.id)
            }
            Wanted::Dialog(dialog) => {
                self.answer(request, dialog);
                None
            }
        }
    }

    /// Asks the user in the background.
    fn answer(&self, request: UiRequest, dialog: Dialog) {
        let id = request.id.to_string();
        let withdrawn = self.open_dialogs.locked().entry(id.clone()).or_default().clone();
        let runtime = self.runtime.clone();
        let open_dialogs = self.open_dialogs.clone();
        self.runtime.context.spawn(async move {
            let listener = runtime.context.listener();
            let response = dialogs::respond(&request, dialog, listener.as_deref());
            if let Some(response) = withdrawn.run_until_cancelled(response).await {
                runtime.rpc.send(&response).await;
            }
            open_dialogs.locked().remove(&id);
        });
    }

    /// The stream warns of a declined request only once, so it is not told while no thread would hear the warning.
    fn report_declined(&self, kind: String, id: Value) -> Option<Frame> {
        self.runtime.context.listener()?;
        Some(Frame::UnservedRequest { kind, id })
    }

    /// Sends in the background, so that reading never waits for the runtime's stdin.
    fn send(&self, response: Value) {
        let runtime = self.runtime.clone();
        self.runtime
            .context
            .spawn(async move { runtime.rpc.send(&response).await });
    }
}
