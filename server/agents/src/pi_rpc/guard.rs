//! Answers the guard extension's questions, from `policy` and from the thread.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::Weak;

use futures::StreamExt;
use omp_acp_base::disk::blocking;
use omp_acp_base::lines::{self, Line};
use omp_acp_base::secrets::credentials;
use omp_acp_policy::approval::Ruling;
use omp_acp_policy::framing::{leading_id, mend_surrogates};
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::{instructions, limits, secrets};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncRead;

use super::gate::Skills;
use super::{Pursuits, subagents};
use super::{RpcRuntime, buffers, calls, gate, mentions, request_start};
use crate::contract::{Executable, Signal};
use crate::process::channel::Response;
use omp_acp_base::store::Spent;
use omp_acp_base::util::Locked;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum GuardRequest {
    Response(Response),
    Hello(Executable),
    /// A tool call is about to run.
    Begin(Box<calls::Begin>),
    End(calls::End),
    /// A call of pi's is writing a file.
    CheckWrite {
        path: PathBuf,
    },
    UnsavedText {
        path: PathBuf,
    },
    WriteThroughEditor {
        path: PathBuf,
        content: String,
    },
    /// A background job has ended, and the runtime wants to tell the model.
    AwaitTurn {
        /// When the job was started, in milliseconds since 1970.
        started: Option<i64>,
    },
    /// A run begins that is not the first of its turn.
    FurtherRun,
    SubagentFrame {
        agent: String,
        frame: Value,
    },
    /// A gateway has passed on a request of this runtime's sandbox.
    RelayedCost {
        client: String,
        dollars: f64,
    },
    Secret {
        value: String,
    },
    /// A login, or settings with headers.
    Credentials {
        found: Value,
    },
    RunCredentialCommand {
        index: usize,
    },
    VetInstructions {
        path: PathBuf,
        text: String,
    },
    WithoutMentions {
        texts: Value,
        skills: Skills,
    },
    /// The tools and the system prompt that the main agent is sending.
    KeepRequestStart {
        start: Value,
        digest: String,
    },
    EarlierRequestStart,
    ExplainRefusal {
        tool: String,
    },
    ReviewPlan {
        text: String,
    },
    /// A gateway is about to pass a call from a sandbox to an MCP server.
    RelayedCall {
        client: String,
        tool: String,
        input: Value,
        rule: Option<Ruling>,
    },
    Git {
        input: crate::git::Query,
    },
}

/// An `Err` is thrown in the runtime, where the model reads it.
type Reply = Result<Value, String>;

/// Reads the guard's channel until it closes. Each request is answered in a task of its own.
pub async fn serve(runtime: Arc<RpcRuntime>, channel: impl AsyncRead + Unpin) {
    let mut lines = lines::read(channel, limits::FRAME_BYTES);
    while let Some(Ok(received)) = lines.next().await {
        let bytes = match &received {
            Line::Whole(whole) => &whole[..],
            Line::TooLong(start) => start,
        };
        // The guard writes the id first, so that even what cannot be parsed is answered.
        let id = leading_id(bytes);
        let request = serde_json::from_str(&mend_surrogates(&String::from_utf8_lossy(bytes)));
        if let Ok(GuardRequest::Response(response)) = request {
            runtime.guard.resolve(response);
            continue;
        }
        let answering = runtime.clone();
        runtime.context.spawn(async move {
            let reply = match request {
                Ok(request) if answering.is_sandboxed() => answer_inside(&answering, request).await,
                Ok(request) => answer(&answering, request).await,
                Err(error) => Err(format!("omp-acp could not check this: {error}")),
            };
            let response = match reply {
                Ok(data) => json!({"id": id, "type": "response", "data": data}),
                Err(error) => json!({"id": id, "type": "response", "error": error}),
            };
            answering.guard.send(&response).await;
        });
    }
}

/// Any program in a sandbox could send these, so nothing outside is read, run or kept for one.
async fn answer_inside(runtime: &RpcRuntime, request: GuardRequest) -> Reply {
    match request {
        GuardRequest::Hello(_)
        | GuardRequest::Begin(_)
        | GuardRequest::End(_)
        | GuardRequest::AwaitTurn { .. }
        | GuardRequest::FurtherRun
        | GuardRequest::SubagentFrame { .. } => answer(runtime, request).await,
        // What they can import is all inside.
        GuardRequest::VetInstructions { text, .. } => Ok(text.into()),
        GuardRequest::Secret { .. } | GuardRequest::Credentials { .. } | GuardRequest::KeepRequestStart { .. } => {
            Ok(Value::Null)
        }
        _ => Err("omp-acp does not do that for a sandbox".to_owned()),
    }
}

async fn answer(runtime: &RpcRuntime, request: GuardRequest) -> Reply {
    let context = &runtime.context;
    match request {
        // These have something to reply.
        GuardRequest::Begin(begin) => return Ok(calls::begin(runtime, *begin).await?.into()),
        GuardRequest::UnsavedText { path } => return unsaved_text(runtime, &path).await,
        GuardRequest::WriteThroughEditor { path, content } => {
            return Ok(buffers::write_through_editor(runtime, path, content).await?.into());
        }
        GuardRequest::RunCredentialCommand { index } => return run_credential_command(runtime, index).await,
        GuardRequest::VetInstructions { path, text } => return vet_instructions(runtime, path, text).await,
        GuardRequest::WithoutMentions { mut texts, skills } => {
            let has_changed = mentions::drop_refused(runtime, &mut texts, skills.into_values().collect()).await;
            return Ok(if has_changed { texts } else { Value::Null });
        }
        GuardRequest::ExplainRefusal { tool } => {
            let refusal = runtime.tools.admit_name(&tool).err().unwrap_or(Refusal::Tool);
            return Ok(json!(context.spec().profile.reword(refusal).explained()));
        }
        GuardRequest::EarlierRequestStart => return Ok(request_start::earlier(runtime).into()),
        GuardRequest::Git { input } => {
            let output = crate::git::ask(input, &runtime.startup(), &context.host).await?;
            return Ok(output.into());
        }
        GuardRequest::AwaitTurn { started } => return Ok(await_turn(runtime, started).await.into()),
        GuardRequest::ReviewPlan { text } => return review_plan(runtime, text).await,

        // These only succeed or fail.
        GuardRequest::Response(_) => {}
        GuardRequest::Hello(program) => {
            let _ = runtime.reported.set(program);
        }
        GuardRequest::End(end) => calls::end(runtime, end).await,
        GuardRequest::RelayedCall {
            client,
            tool,
            input,
            rule,
        } => {
            calls::approve_relayed(runtime, &client, &tool, input, rule).await?;
        }
        GuardRequest::CheckWrite { path } => calls::check_write(runtime, &path).await?,
        GuardRequest::Secret { value } => context.host.vault.learn(secrets::spellings(&value)),
        GuardRequest::Credentials { found } => {
            let spellings = secrets::configured(&found).into_iter().flat_map(secrets::spellings);
            context.host.vault.learn(spellings.collect());
        }
        GuardRequest::FurtherRun => begin_round(runtime).await,
        GuardRequest::SubagentFrame { agent, frame } => subagents::show_frame(runtime, &agent, frame).await,
        GuardRequest::RelayedCost { client, dollars } => {
            let inner = runtime.relayed.locked().get(&client).and_then(Weak::upgrade);
            if let Some(inner) = inner {
                inner.signal(Signal::Spent(Spent {
                    from_sandbox: dollars,
                    ..Spent::default()
                }));
            }
        }
        GuardRequest::KeepRequestStart { start, digest } => request_start::keep(runtime, start, digest),
    }
    Ok(Value::Null)
}

async fn await_turn(runtime: &RpcRuntime, job_started: Option<i64>) -> bool {
    let Some(listener) = runtime.context.listener() else {
        return true;
    };
    let job_started = job_started.and_then(|time| jiff::Timestamp::from_millisecond(time).ok());
    listener.await_turn(job_started).await
}

/// Does nothing unless the run is one of a loop or a goal.
async fn begin_round(runtime: &RpcRuntime) {
    let Ok(state) = runtime.rpc.call::<Pursuits>(json!({"type": "get_state"})).await else {
        return;
    };
    if (state.repetition.is_some() || state.has_active_goal())
        && let Some(pursuit) = state.in_words()
        && let Some(listener) = runtime.context.listener()
    {
        runtime.calls.background.begin_prompt().await;
        listener.begin_round(pursuit).await;
    }
}

/// Runs one of the user's commands that print a key, for a runtime whose jail keeps it from doing so.
async fn run_credential_command(runtime: &RpcRuntime, index: usize) -> Reply {
    let startup = &runtime.context.startup;
    let command = match startup.credentials.commands.get(index) {
        Some(command) if runtime.judge.gate().is_some() => command,
        _ => return Err("no such command".to_owned()),
    };
    let startup = startup.clone();
    let environment = blocking(move |disk| startup.files.environment(&startup.spec.environment, disk)).await;
    let (output, code) = credentials::run(command, &environment, &runtime.context.host.vault).await;
    Ok(json!({"output": output, "code": code}))
}

/// Replies with the text that the model may see of a file of instructions, or with null if it may see none.
async fn vet_instructions(runtime: &RpcRuntime, path: PathBuf, text: String) -> Reply {
    if runtime.judge.trusts_project() {
        return Err("this project is trusted".to_owned());
    }
    let startup = runtime.startup();
    let vet = move |disk| {
        let confinement = &startup.confinement;
        if !instructions::admit_file(&path, confinement, &disk) {
            return Value::Null;
        }
        json!(instructions::without_escaping_imports(&text, &path, confinement, &disk))
    };
    Ok(blocking(vet).await)
}

async fn review_plan(runtime: &RpcRuntime, text: String) -> Reply {
    runtime.catch_up().await.map_err(|error| error.to_string())?;
    let listener = runtime.context.listener().ok_or(Refusal::Unattended.explained())?;
    Ok(listener.review_plan(text).await.into())
}

/// Replies with null unless the editor has a newer text than the disk.
async fn unsaved_text(runtime: &RpcRuntime, path: &Path) -> Reply {
    // The editor is outside the kernel's jail, so what it is asked for passes the gate again.
    if runtime.judge.gate().is_some() {
        let mut confinement = runtime.confinement();
        for opened in runtime.calls.opened_paths() {
            Arc::make_mut(&mut confinement).more_directories.push(opened);
        }
        let named = path.to_owned();
        let verdict = blocking(move |disk| gate::admit_open(&named, &[], &confinement, &disk)).await;
        if verdict.is_err() {
            return Ok(Value::Null);
        }
    }
    Ok(buffers::version_to_show(runtime, path).await.unsaved.into())
}

/// Tells the thread of the refusal, and returns the explanation for the model.
pub fn refuse(runtime: &RpcRuntime, refusal: Refusal, action: String) -> String {
    runtime.context.signal(Signal::Refused(refusal, action));
    runtime.context.spec().profile.reword(refusal).explained()
}
