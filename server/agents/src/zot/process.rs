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

use super::events::{READ_TOOL, ToolAccess, Translator, ZotFrame, ZotReply};
use super::{Zot, setting};
use crate::contract::{Agent, Finish, RuntimeContext, RuntimeError, Tokens};
use crate::pi_rpc::history::Recorder;
use crate::process;
use crate::process::channel::Channel;
use crate::process::{GuardSocket, Program};

/// What cannot change without a new process.
#[derive(Clone, PartialEq, Eq)]
pub struct ProcessSpec {
    pub thread: Option<PathBuf>,
    pub model: Option<String>,
    pub access: ToolAccess,
}

pub struct ZotProcess {
    pub spec: ProcessSpec,
    pub context: Arc<RuntimeContext>,
    pub rpc: Channel,
    pub recorder: Recorder,
    /// The outcome of the latest `compact`.
    pub compacted: watch::Sender<Result<String, String>>,
}

impl ZotProcess {
    pub async fn start(
        zot: &Zot,
        runtime: &Arc<RuntimeContext>,
        spec: ProcessSpec,
    ) -> Result<(Arc<Self>, ZotReply), RuntimeError> {
        let context = runtime.child();
        let program = {
            let zot = zot.clone();
            let context = context.clone();
            let spec = spec.clone();
            blocking(move |disk| program(&zot, &context, &spec, disk)).await?
        };
        let explain_exit = |stderr: &str| stderr.contains("no credential").then_some(RuntimeError::NoModel);
        let pipes = process::spawn(program, GuardSocket::new()?, &context, explain_exit)?;
        let events = Translator::new(runtime.spec().place.cwd.clone(), spec.access);
        let recorder = Recorder::new(context.clone());
        if let Some(file) = spec.thread.clone() {
            recorder.switch_to(file).await;
        }
        let process = Arc::new(Self {
            rpc: Channel::new(pipes.input, &context),
            compacted: watch::Sender::new(Ok(String::new())),
            spec,
            context,
            recorder,
        });
        runtime.spawn(process.clone().read(pipes.output, events));
        let token = runtime
            .spec()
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

    async fn read(self: Arc<Self>, output: impl AsyncRead + Unpin, mut events: Translator) {
        let mut lines = lines::read(output, limits::FRAME_BYTES);
        let mut is_running = false;
        while let Some(Ok(line)) = lines.next().await {
            let Line::Whole(line) = line else { continue };
            let Ok(frame) = serde_json::from_slice(&line) else {
                continue;
            };
            match frame {
                ZotFrame::Response(response) => {
                    is_running |= response.command == "prompt";
                    self.rpc.resolve(response);
                    continue;
                }
                ZotFrame::CompactDone { ref summary } => {
                    let _ = self.compacted.send_replace(Ok(summary.clone()));
                }
                ZotFrame::Error { ref message } => {
                    let _ = self.compacted.send_replace(Err(message.clone()));
                }
                ZotFrame::Done => is_running = false,
                _ => {}
            }
            for signal in events.translate(frame).await {
                self.recorder.signal(signal).await;
            }
        }
        if is_running {
            let cause = self.context.exited().await;
            self.recorder.end_turn(Finish::Failed(cause), Tokens::default()).await;
        }
    }
}

fn arguments(zot: &Zot, spec: &ProcessSpec) -> Vec<OsString> {
    let mut arguments = zot.host.launcher.arguments_or(vec!["rpc".into()]);
    if let Some((provider, model)) = spec.model.as_ref().and_then(|model| model.split_once('/')) {
        arguments.extend(["--provider", provider, "--model", model].map(OsString::from));
    } else {
        for (flag, variable) in [("--provider", "ZOT_ACP_PROVIDER"), ("--model", "ZOT_ACP_MODEL")] {
            if let Some(value) = setting(variable) {
                arguments.extend([flag.into(), value.into()]);
            }
        }
    }
    if spec.access != ToolAccess::All {
        arguments.extend(["--tools".into(), READ_TOOL.into()]);
        // An extension could bring tools of its own.
        arguments.push("--no-ext".into());
        arguments.extend(["--append-system-prompt".into(), instructions::READ_ONLY_NOTE.into()]);
    }
    arguments
}

fn program(zot: &Zot, context: &RuntimeContext, spec: &ProcessSpec, disk: Disk) -> Result<Program, RuntimeError> {
    let arguments = arguments(zot, spec);
    let mut program = Program::new(
        context.startup.executable.clone(),
        arguments,
        &zot.environment(&context.spec().environment),
        context.spec().place.cwd.clone(),
    );
    if spec.access == ToolAccess::ReadOnly {
        program.put_in_jail_without_gate(Grants::default(), context, disk)?;
    }
    Ok(program)
}

impl Drop for ZotProcess {
    fn drop(&mut self) {
        self.stop();
    }
}
