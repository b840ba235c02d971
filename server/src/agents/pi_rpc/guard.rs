//! Answers the guard extension's questions, from `policy` and from the thread.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::StreamExt;
use omp_acp_policy::confinement::Confinement;
use omp_acp_policy::framing::{leading_id, mend_surrogates};
use omp_acp_policy::profile::Loads;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::{instructions, limits, secrets};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncRead;

use super::frames::Message;
use super::tools::Change;
use super::{Link, gate, gated_calls, proposals, request_start, running_calls, tools};
use crate::contract::{Answer, EditorRequest, Executable, Question, Signal};
use crate::disk::{Disk, blocking};
use crate::lines::{self, Line};
use crate::process::calls::Response;
use crate::secrets::credentials;
use crate::util::{Locked, fence};

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Request {
    Response(Response),
    Hello(Executable),
    /// A background job has ended, and the runtime wants to tell the model.
    Report,
    /// A request to the scripted model, which only a trial has.
    Model {
        body: String,
    },
    Secret {
        value: String,
    },
    Headers {
        headers: Value,
    },
    Credential {
        index: usize,
    },
    Context {
        path: PathBuf,
        text: String,
    },
    ToolCall(gated_calls::Call),
    /// In `plan`, a call that needs the user's yes is about to run.
    AskToRead {
        call_id: String,
        call: gated_calls::Call,
    },
    ReadEnded {
        call_id: String,
    },
    /// The tools and the system prompt that the main agent is sending.
    KeepRequestStart {
        start: Value,
        digest: String,
    },
    EarlierRequestStart,
    Open {
        path: PathBuf,
        own: Vec<PathBuf>,
    },
    WhyNot {
        tool: String,
    },
    Parts(proposals::Call),
    Approve(proposals::Proposed),
    /// A call that was allowed is writing a file.
    Writing(proposals::Write),
    Changing(running_calls::Changing),
    /// The agent is about to ask about a call by itself.
    OwnQuestion {
        tool: String,
        is_answered: bool,
    },
    /// The agent's settings want a question about a subagent's call, and a subagent cannot ask.
    Confirm {
        title: String,
        message: String,
    },
    Plan {
        text: String,
    },
    Git {
        input: crate::git::Query,
    },
    Ran(Ran),
    Editor(EditorRequest),
}

/// A call has ended.
#[derive(Deserialize)]
struct Ran {
    /// As in `Changing`.
    run: u64,
    call: String,
    tool: String,
    cwd: PathBuf,
    files: Vec<Change>,
    /// Given only if the runtime will not report the call's end on stdout.
    result: Option<Box<Message>>,
}

/// An `Err` is thrown in the runtime, where the model reads it.
type Reply = Result<Value, String>;

/// Reads the guard's channel until it closes. Each request is answered in a task of its own.
pub async fn serve(link: Arc<Link>, channel: impl AsyncRead + Unpin) {
    let mut lines = lines::read(channel, limits::FRAME_BYTES);
    while let Some(Ok(received)) = lines.next().await {
        let bytes = match &received {
            Line::Whole(whole) => &whole[..],
            Line::TooLong(start) => start,
        };
        // The guard writes the id first, so that even what cannot be parsed is answered.
        let id = leading_id(bytes);
        let request = serde_json::from_str(&mend_surrogates(&String::from_utf8_lossy(bytes)));
        if let Ok(Request::Response(response)) = request {
            link.guard.resolve(response);
            continue;
        }
        let answering = link.clone();
        link.context.spawn(async move {
            let reply = match request {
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

async fn answer(link: &Link, request: Request) -> Reply {
    let context = &link.context;
    match request {
        // These have something to reply.
        Request::Credential { index } => return run_credential_command(link, index).await,
        Request::Model { body } => return ask_scripted_model(link, &body),
        Request::Context { path, text } => return vet_instructions(link, path, text).await,
        Request::WhyNot { tool } => {
            let refusal = link.tools.admit_name(&tool).err().unwrap_or(Refusal::Tool);
            return Ok(json!(context.spec().profile.reword(refusal).explained()));
        }
        Request::AskToRead { call_id, call } => return Ok(gated_calls::ask(link, &call_id, call).await?.into()),
        Request::EarlierRequestStart => return Ok(request_start::earlier(link).into()),
        Request::Git { input } => {
            let output = crate::git::ask(input, &link.startup(), &context.host).await?;
            return Ok(output.into());
        }
        Request::Plan { text } => return review_plan(link, text).await,
        Request::Confirm { title, message } => return confirm(link, title, &message).await,
        Request::Parts(call) => return Ok(json!(proposals::parts(link, call))),
        Request::Approve(proposed) => return Ok(json!(proposals::approve(link, proposed).await?)),
        Request::Editor(request) => return use_editor(link, request).await,

        // These only succeed or fail.
        Request::Response(_) => {}
        Request::Hello(program) => {
            let _ = link.reported.set(program);
        }
        Request::Secret { value } => context.host.vault.learn(secrets::spellings(&value)),
        Request::Headers { headers } => {
            let settings = json!({"headers": headers});
            let spellings = secrets::configured(&settings).into_iter().flat_map(secrets::spellings);
            context.host.vault.learn(spellings.collect());
        }
        Request::Report => {
            if let Some(listener) = context.listener() {
                listener.await_turn().await;
            }
        }
        Request::ToolCall(call) => gated_calls::admit(link, call).await?,
        Request::ReadEnded { call_id } => {
            link.allowed_reads.locked().remove(&call_id);
        }
        Request::KeepRequestStart { start, digest } => request_start::keep(link, start, digest),
        Request::Open { path, own } => admit_open(link, &path, own).await?,
        Request::OwnQuestion { tool, is_answered } => link.own_questions.locked().expect(tool, is_answered),
        Request::Changing(changing) => running_calls::begin(link, changing).await,
        Request::Writing(write) => proposals::check_write(link, write).await?,
        Request::Ran(ran) => end_call(link, ran).await,
    }
    Ok(Value::Null)
}

/// Runs one of the user's commands that print a key, for a runtime whose sandbox keeps it from doing so.
async fn run_credential_command(link: &Link, index: usize) -> Reply {
    let startup = &link.context.startup;
    let command = match startup.credentials.commands.get(index) {
        Some(command) if startup.spec.profile.is_sandboxed => command,
        _ => return Err("no such command".to_owned()),
    };
    let startup = startup.clone();
    let environment = blocking(move |disk| startup.files.environment(&startup.spec.environment, disk)).await;
    let (output, code) = credentials::run(command, &environment, &link.context.host.vault).await;
    Ok(json!({"output": output, "code": code}))
}

fn ask_scripted_model(link: &Link, body: &str) -> Reply {
    let host = &link.context.host;
    let model = host.trial.as_ref().ok_or("this is no trial")?;
    let answer = model.answer(body, &host.vault).map_err(|error| error.to_string())?;
    Ok(answer.into())
}

/// Replies with the text that the model may see of a file of instructions, or with null if it may see none.
async fn vet_instructions(link: &Link, path: PathBuf, text: String) -> Reply {
    let vet = move |confinement: &Confinement, disk| {
        if !instructions::admit_file(&path, confinement, &disk) {
            return Value::Null;
        }
        json!(instructions::without_escaping_imports(&text, &path, confinement, &disk))
    };
    decide(link, vet).await
}

async fn review_plan(link: &Link, text: String) -> Reply {
    link.catch_up().await.map_err(|error| error.to_string())?;
    let listener = link.context.listener().ok_or(Refusal::Unattended.explained())?;
    Ok(listener.review_plan(text).await.into())
}

async fn confirm(link: &Link, title: String, message: &str) -> Reply {
    let listener = link.context.listener().ok_or(Refusal::Unattended.explained())?;
    let fence = fence(message, 3);
    let message = format!("{fence}\n{message}\n{fence}");
    let answer = listener.ask(Question::Confirm { title, message }).await;
    Ok(matches!(answer, Some(Answer::Allow { .. })).into())
}

async fn end_call(link: &Link, ran: Ran) {
    running_calls::end(link, ran.run, &ran.files).await;
    let Some(result) = ran.result else {
        // The stream shows the changes when the call's end comes on stdout.
        if !ran.files.is_empty() {
            link.stream.locked().changes.insert(ran.call, ran.files);
        }
        return;
    };
    let result = Message {
        tool_call_id: ran.call,
        tool_name: ran.tool,
        ..*result
    };
    let events = tools::ended(result, ran.files, &ran.cwd);
    if let Some(end) = events.into_iter().next() {
        link.context.signal(Signal::Show(end));
    }
}

async fn admit_open(link: &Link, path: &Path, own: Vec<PathBuf>) -> Result<(), String> {
    let action = format!("Read {}", path.display());
    let path = path.to_owned();
    let allowed: Vec<PathBuf> = link.allowed_reads.locked().values().flatten().cloned().collect();
    let admit = move |confinement: &Confinement, disk| {
        let mut readable = confinement.with_libraries();
        readable.more_directories.extend(allowed);
        gate::admit_open(&path, &own, &readable, &disk)
    };
    let verdict = decide(link, admit).await?;
    verdict.map_err(|refusal| refuse(link, refusal, action))
}

/// Applies a rule of the gate where it may block on the disk.
pub async fn decide<T: Send + 'static>(
    link: &Link,
    rule: impl FnOnce(&Confinement, Disk) -> T + Send + 'static,
) -> Result<T, String> {
    let startup = link.startup();
    if startup.spec.profile.loads == Loads::Project {
        return Err("this runtime has no gate".to_owned());
    }
    Ok(blocking(move |disk| rule(&startup.confinement, disk)).await)
}

/// Tells the thread of the refusal, and returns the explanation for the model.
pub fn refuse(link: &Link, refusal: Refusal, action: String) -> String {
    link.context.signal(Signal::Refused(refusal, action));
    link.context.spec().profile.reword(refusal).explained()
}

/// Replies with null if there is no editor to do it.
async fn use_editor(link: &Link, request: EditorRequest) -> Reply {
    // The editor is outside the sandbox, so what it is asked to do passes the gate again.
    if link.context.spec().profile.is_sandboxed {
        let EditorRequest::ReadFile(read) = &request else {
            return Err(link.context.spec().profile.reword(Refusal::Write).explained());
        };
        admit_open(link, &read.path, Vec::new()).await?;
    }
    let Some(listener) = link.context.listener() else {
        return Ok(Value::Null);
    };
    match listener.use_editor(request).await {
        Some(Ok(result)) => Ok(json!({"result": result})),
        Some(Err(error)) => Err(error.message),
        None => Ok(Value::Null),
    }
}
