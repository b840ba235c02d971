//! One `zot rpc`: one directory, one model, one set of tools and one conversation.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use omp_acp_policy::sandbox::Grants;
use omp_acp_policy::{instructions, limits};
use serde_json::{Value, json};
use tokio::io::AsyncRead;
use tokio::sync::watch;

use super::events::{Events, TOOLS, Withheld};
use super::{Zot, setting};
use crate::agent::{Agent, Event, Finish, RuntimeContext, RuntimeError, Signal, Spec, Tokens};
use crate::agents::pi_rpc::history::journal::Journal;
use crate::lines::Line;
use crate::process::calls::Calls;
use crate::process::{GuardSocket, Program};
use crate::util::Locked;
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
    pub journal: Mutex<Option<Journal>>,
    /// The outcome of the latest `compact`.
    pub compacted: watch::Sender<Result<String, String>>,
}

impl Process {
    pub async fn start(
        zot: &Zot,
        spec: &Spec,
        runtime: &Arc<RuntimeContext>,
        purpose: Purpose,
    ) -> Result<(Arc<Self>, Value), RuntimeError> {
        let context = runtime.child();
        let no_key = |words: &str| words.contains("no credential").then_some(RuntimeError::NoModel);
        let pipes = process::spawn(program(zot, spec, &purpose)?, GuardSocket::new()?, &context, no_key)?;
        let events = Events::new(spec.place.cwd.clone(), purpose.withheld);
        let journal = Mutex::new(purpose.thread.clone().map(Journal::new));
        let process = Arc::new(Self {
            rpc: Calls::new(pipes.input, &context),
            compacted: watch::Sender::new(Ok(String::new())),
            purpose,
            context,
            journal,
        });
        runtime.spawn(process.clone().read(pipes.output, events));
        let token = spec.environment.get("ZOTCORE_RPC_TOKEN").map(|token| token.to_string_lossy());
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
            let Ok(frame) = serde_json::from_slice::<Value>(&line) else { continue };
            let text = |name: &str| frame[name].as_str().unwrap_or_default().to_owned();
            match frame["type"].as_str().unwrap_or_default() {
                "response" => {
                    is_running |= frame["command"] == "prompt";
                    self.rpc.resolve(frame);
                    continue;
                }
                "compact_done" => drop(self.compacted.send_replace(Ok(text("summary")))),
                "error" => drop(self.compacted.send_replace(Err(text("message")))),
                "done" => is_running = false,
                _ => {}
            }
            events.translate(&frame).into_iter().for_each(|signal| self.signal(signal));
        }
        if is_running {
            let cause = self.context.exited().await;
            let last =
                [Signal::Show(Event::Pause), Signal::Answered(Finish::Failed(cause), Tokens::default()), Signal::Ended];
            last.into_iter().for_each(|signal| self.signal(signal));
        }
    }

    fn signal(&self, signal: Signal) {
        self.context.record(&self.journal, signal);
    }
}

fn program(zot: &Zot, spec: &Spec, purpose: &Purpose) -> Result<Program, RuntimeError> {
    let (host, environment) = (&zot.host, zot.environment(&spec.environment));
    let mut arguments = host.launcher.arguments_or(vec!["rpc".into()]);
    let chosen = purpose
        .model
        .as_ref()
        .and_then(|model| model.split_once('/'))
        .map(|(provider, id)| (provider.to_owned(), id.to_owned()))
        .unzip();
    for (flag, value) in
        [("--provider", chosen.0.or(setting("ZOT_ACP_PROVIDER"))), ("--model", chosen.1.or(setting("ZOT_ACP_MODEL")))]
    {
        arguments.extend(value.into_iter().flat_map(|value| [flag.into(), value.into()]));
    }
    if purpose.withheld.is_some() {
        // An extension could bring tools of its own.
        arguments.extend(
            ["--tools", &TOOLS.names(), "--no-ext", "--append-system-prompt", instructions::READ_ONLY_NOTE]
                .map(OsString::from),
        );
    }
    let mut program = Program::new(zot.executable(&environment)?, arguments, &environment, spec.place.cwd.clone());
    if spec.confined {
        program.confine_ungated(Grants::default(), &zot.user_files(&spec.environment), spec, host)?;
    }
    Ok(program)
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
        let _ = self.journal.locked().as_mut().map(|journal| journal.record(&Event::Pause));
    }
}
