//! One `zot rpc`: one directory, one model, one set of tools and one conversation.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use futures::StreamExt;
use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::lines;
use omp_acp_base::lines::Line;
use omp_acp_policy::jail::Grants;
use omp_acp_policy::{instructions, limits};
use serde_json::json;
use tokio::io::AsyncRead;
use tokio::sync::watch;

use super::events::{Data, Events, Frame, TOOLS, Withheld};
use super::{Zot, setting};
use crate::contract::{Agent, Event, Finish, RuntimeContext, RuntimeError, Signal, Tokens};
use crate::pi_rpc::history::Recorder;
use crate::process;
use crate::process::calls::Calls;
use crate::process::{GuardSocket, Program};

/// What cannot change without a new process.
#[derive(Clone, PartialEq, Eq)]
pub struct Purpose {
    pub thread: Option<PathBuf>,
    pub model: Option<String>,
    pub withheld: Option<Withheld>,
}

pub struct Process {
    pub purpose: Purpose,
    pub context: Arc<RuntimeContext>,
    pub rpc: Calls,
    pub recorder: Recorder,
    /// The outcome of the latest `compact`.
    pub compacted: watch::Sender<Result<String, String>>,
}

impl Process {
    pub async fn start(
        zot: &Zot,
        runtime: &Arc<RuntimeContext>,
        purpose: Purpose,
    ) -> Result<(Arc<Self>, Data), RuntimeError> {
        let context = runtime.child();
        let spec = runtime.spec();
        let program = {
            let zot = zot.clone();
            let context = context.clone();
            let purpose = purpose.clone();
            blocking(move |disk| program(&zot, &context, &purpose, disk)).await?
        };
        let pipes = process::spawn(program, GuardSocket::new()?, &context, explain_exit)?;
        let events = Events::new(spec.place.cwd.clone(), purpose.withheld);
        let recorder = Recorder::new(context.clone());
        if let Some(file) = purpose.thread.clone() {
            recorder.switch_to(file).await;
        }
        let process = Arc::new(Self {
            rpc: Calls::new(pipes.input, &context),
            compacted: watch::Sender::new(Ok(String::new())),
            purpose,
            context,
            recorder,
        });
        runtime.spawn(process.clone().read(pipes.output, events));
        let token = spec
            .environment
            .get("ZOTCORE_RPC_TOKEN")
            .map(|token| token.to_string_lossy());
        let hello = process.rpc.call(json!({"type": "hello", "token": token})).await?;
        Ok((process, hello))
    }

    pub fn stop(&self) {
        self.context.stop.cancel();
    }

    pub fn is_alive(&self) -> bool {
        !self.context.stop.is_cancelled()
    }

    async fn read(self: Arc<Self>, output: impl AsyncRead + Unpin, mut events: Events) {
        let mut lines = lines::read(output, limits::FRAME_BYTES);
        let mut is_running = false;
        while let Some(Ok(line)) = lines.next().await {
            let Line::Whole(line) = line else { continue };
            let Ok(frame) = serde_json::from_slice(&line) else {
                continue;
            };
            match frame {
                Frame::Response(response) => {
                    is_running |= response.command == "prompt";
                    self.rpc.resolve(response);
                    continue;
                }
                Frame::CompactDone { ref summary } => {
                    let _ = self.compacted.send_replace(Ok(summary.clone()));
                }
                Frame::Error { ref message } => {
                    let _ = self.compacted.send_replace(Err(message.clone()));
                }
                Frame::Done => is_running = false,
                _ => {}
            }
            for signal in events.translate(frame).await {
                self.recorder.signal(signal).await;
            }
        }
        if is_running {
            let cause = self.context.exited().await;
            for signal in [
                Signal::Show(Event::Pause),
                Signal::Answered(Finish::Failed(cause), Tokens::default()),
                Signal::Ended,
            ] {
                self.recorder.signal(signal).await;
            }
        }
    }
}

fn explain_exit(last_words: &str) -> Option<RuntimeError> {
    if last_words.contains("no credential") {
        Some(RuntimeError::NoModel)
    } else {
        None
    }
}

fn arguments(zot: &Zot, purpose: &Purpose) -> Vec<OsString> {
    let mut arguments = zot.host.launcher.arguments_or(vec!["rpc".into()]);
    if let Some((provider, model)) = purpose.model.as_ref().and_then(|model| model.split_once('/')) {
        arguments.extend(["--provider", provider, "--model", model].map(OsString::from));
    } else {
        for (flag, variable) in [("--provider", "ZOT_ACP_PROVIDER"), ("--model", "ZOT_ACP_MODEL")] {
            if let Some(value) = setting(variable) {
                arguments.extend([flag.into(), value.into()]);
            }
        }
    }
    if purpose.withheld.is_some() {
        arguments.extend(["--tools".into(), TOOLS.names().into()]);
        // An extension could bring tools of its own.
        arguments.push("--no-ext".into());
        arguments.extend(["--append-system-prompt".into(), instructions::READ_ONLY_NOTE.into()]);
    }
    arguments
}

fn program(zot: &Zot, context: &RuntimeContext, purpose: &Purpose, disk: Disk) -> Result<Program, RuntimeError> {
    let spec = context.spec();
    let arguments = arguments(zot, purpose);
    let mut program = Program::new(
        context.startup.executable.clone(),
        arguments,
        &zot.environment(&spec.environment),
        spec.place.cwd.clone(),
    );
    if spec.profile.only_reads() {
        program.confine_ungated(Grants::default(), context, disk)?;
    }
    Ok(program)
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}
