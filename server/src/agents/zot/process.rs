//! One `zot rpc`: one directory, one model, one set of tools and one conversation.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use futures::StreamExt;
use omp_acp_policy::sandbox::Grants;
use omp_acp_policy::{instructions, limits};
use serde_json::json;
use tokio::io::AsyncRead;
use tokio::sync::watch;

use super::events::{Data, Events, Frame, TOOLS, Withheld};
use super::{Zot, setting};
use crate::agents::pi_rpc::history::Recorder;
use crate::contract::{Agent, Event, Finish, RuntimeContext, RuntimeError, Signal, Tokens};
use crate::disk::{Disk, blocking};
use crate::lines::Line;
use crate::process::calls::Calls;
use crate::process::{GuardSocket, Program};
use crate::{lines, process};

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
        let (context, spec) = (runtime.child(), runtime.spec());
        let (zot, launched, wanted) = (zot.clone(), context.clone(), purpose.clone());
        let program = blocking(move |disk| program(&zot, &launched, &wanted, disk)).await?;
        let no_key = |words: &str| words.contains("no credential").then_some(RuntimeError::NoModel);
        let pipes = process::spawn(program, GuardSocket::new()?, &context, no_key)?;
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
                Frame::CompactDone { ref summary } => drop(self.compacted.send_replace(Ok(summary.clone()))),
                Frame::Error { ref message } => drop(self.compacted.send_replace(Err(message.clone()))),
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

fn program(zot: &Zot, context: &RuntimeContext, purpose: &Purpose, disk: Disk) -> Result<Program, RuntimeError> {
    let (host, spec) = (&zot.host, context.spec());
    let mut arguments = host.launcher.arguments_or(vec!["rpc".into()]);
    let chosen = purpose
        .model
        .as_ref()
        .and_then(|model| model.split_once('/'))
        .map(|(provider, id)| (provider.to_owned(), id.to_owned()))
        .unzip();
    for (flag, value) in [
        ("--provider", chosen.0.or(setting("ZOT_ACP_PROVIDER"))),
        ("--model", chosen.1.or(setting("ZOT_ACP_MODEL"))),
    ] {
        arguments.extend(value.into_iter().flat_map(|value| [flag.into(), value.into()]));
    }
    if purpose.withheld.is_some() {
        // An extension could bring tools of its own.
        arguments.extend(
            [
                "--tools",
                &TOOLS.names(),
                "--no-ext",
                "--append-system-prompt",
                instructions::READ_ONLY_NOTE,
            ]
            .map(OsString::from),
        );
    }
    let mut program = Program::new(
        context.startup.executable.clone(),
        arguments,
        &zot.environment(&spec.environment),
        spec.place.cwd.clone(),
    );
    if spec.profile.is_sandboxed {
        program.confine_ungated(Grants::default(), context, disk)?;
    }
    Ok(program)
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}
