//! Answers the guard extension's questions, from `policy` and from the thread.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::StreamExt;
use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::lines::{
    Line, {self},
};
use omp_acp_base::secrets::credentials;
use omp_acp_policy::confinement::Confinement;
use omp_acp_policy::framing::{leading_id, mend_surrogates};
use omp_acp_policy::profile::Profile;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::{instructions, limits, secrets};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncRead;

use super::frames::Message;
use super::gate::Skills;
use super::{Link, buffers, calls, gate, mentions, request_start};
use crate::contract::{Executable, Signal};
use crate::process::calls::Response;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Request {
    Response(Response),
    Hello(Executable),
    /// A tool call is about to run.
    Begin(Box<calls::Begin>),
    End {
        key: String,
        result: Option<Box<Message>>,
    },
    /// A call of pi's is writing a file.
    Writing {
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
    Report,
    Secret {
        value: String,
    },
    /// A login, or settings with headers.
    Credentials {
        found: Value,
    },
    Credential {
        index: usize,
    },
    Context {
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
    WhyNot {
        tool: String,
    },
    Plan {
        text: String,
    },
    Git {
        input: crate::git::Query,
    },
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
        Request::Begin(begin) => return Ok(calls::begin(link, *begin).await?.into()),
        Request::UnsavedText { path } => return unsaved_text(link, &path).await,
        Request::WriteThroughEditor { path, content } => {
            return Ok(buffers::write_through_editor(link, path, content).await?.into());
        }
        Request::Credential { index } => return run_credential_command(link, index).await,
        Request::Context { path, text } => return vet_instructions(link, path, text).await,
        Request::WithoutMentions { mut texts, skills } => {
            let has_changed = mentions::drop_refused(link, &mut texts, skills.into_values().collect()).await;
            return Ok(if has_changed { texts } else { Value::Null });
        }
        Request::WhyNot { tool } => {
            let refusal = link.tools.admit_name(&tool).err().unwrap_or(Refusal::Tool);
            return Ok(json!(context.spec().profile.reword(refusal).explained()));
        }
        Request::EarlierRequestStart => return Ok(request_start::earlier(link).into()),
        Request::Git { input } => {
            let output = crate::git::ask(input, &link.startup(), &context.host).await?;
            return Ok(output.into());
        }
        Request::Plan { text } => return review_plan(link, text).await,

        // These only succeed or fail.
        Request::Response(_) => {}
        Request::Hello(program) => {
            let _ = link.reported.set(program);
        }
        Request::End { key, result } => calls::end(link, &key, result).await,
        Request::Writing { path } => calls::check_write(link, &path).await?,
        Request::Secret { value } => context.host.vault.learn(secrets::spellings(&value)),
        Request::Credentials { found } => {
            let spellings = secrets::configured(&found).into_iter().flat_map(secrets::spellings);
            context.host.vault.learn(spellings.collect());
        }
        Request::Report => {
            if let Some(listener) = context.listener() {
                listener.await_turn().await;
            }
        }
        Request::KeepRequestStart { start, digest } => request_start::keep(link, start, digest),
    }
    Ok(Value::Null)
}

/// Runs one of the user's commands that print a key, for a runtime whose jail keeps it from doing so.
async fn run_credential_command(link: &Link, index: usize) -> Reply {
    let startup = &link.context.startup;
    let command = match startup.credentials.commands.get(index) {
        Some(command) if startup.spec.profile.only_reads() => command,
        _ => return Err("no such command".to_owned()),
    };
    let startup = startup.clone();
    let environment = blocking(move |disk| startup.files.environment(&startup.spec.environment, disk)).await;
    let (output, code) = credentials::run(command, &environment, &link.context.host.vault).await;
    Ok(json!({"output": output, "code": code}))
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

/// Replies with null unless the editor has a newer text than the disk.
async fn unsaved_text(link: &Link, path: &Path) -> Reply {
    // The editor is outside the kernel's jail, so what it is asked for passes the gate again.
    if link.context.spec().profile.only_reads() {
        let opened = link.calls.opened_paths();
        let named = path.to_owned();
        let admit = move |confinement: &Confinement, disk| {
            let mut readable = confinement.with_libraries();
            readable.more_directories.extend(opened);
            gate::admit_open(&named, &[], &readable, &disk)
        };
        if decide(link, admit).await?.is_err() {
            return Ok(Value::Null);
        }
    }
    Ok(buffers::version_to_show(link, path).await.unsaved.into())
}

/// Applies a rule of the gate where it may block on the disk.
pub async fn decide<T: Send + 'static>(
    link: &Link,
    rule: impl FnOnce(&Confinement, Disk) -> T + Send + 'static,
) -> Result<T, String> {
    let startup = link.startup();
    if startup.spec.profile == Profile::Trusted {
        return Err("this runtime has no gate".to_owned());
    }
    Ok(blocking(move |disk| rule(&startup.confinement, disk)).await)
}

/// Tells the thread of the refusal, and returns the explanation for the model.
pub fn refuse(link: &Link, refusal: Refusal, action: String) -> String {
    link.context.signal(Signal::Refused(refusal, action));
    link.context.spec().profile.reword(refusal).explained()
}
