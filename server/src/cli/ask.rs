//! `omp-acp ask`

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use agent_client_protocol::v1::schema as wire;
use agent_client_protocol::{Dispatch, Responder, UntypedRole, on_receive_dispatch};

use super::arguments::Address;
use super::client::{Transport, call};
use super::{Exit, client, complain, printable, stdin_is_terminal};
use crate::daemon::stop_signal;
use crate::store::blocking;

/// What a shell reports for Ctrl-C.
const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(required = true)]
    question: Vec<String>,
    /// Go through this omp-acp-shim, as an editor does
    #[arg(long, value_name = "PATH")]
    shim: Option<PathBuf>,
    #[command(flatten)]
    address: Address,
}

pub async fn run(Arguments { question, shim, address }: Arguments) -> Exit {
    let cwd = std::env::current_dir()?
        .into_os_string()
        .into_string()
        .map_err(|_| "the current directory's name is not UTF-8")?;
    let transport = match &shim {
        Some(shim) => Transport::through(shim, address.socket())?,
        None => Transport::dial(address.socket()).await?,
    };
    let mut interrupted = std::pin::pin!(stop_signal()?);
    let mid_line = AtomicBool::new(false);
    let turn = UntypedRole
        .builder()
        .on_receive_dispatch(
            async |dispatch: Dispatch, _| {
                match dispatch {
                    Dispatch::Notification(message) => if let Ok(shown) = serde_json::from_value::<wire::SessionNotification>(message.params) { show(shown.update, &mid_line)? },
                    Dispatch::Request(message, responder) => drop(tokio::spawn(permit(serde_json::from_value(message.params)?, responder.cast()))),
                    Dispatch::Response(result, router) => router.route_with_result(result)?,
                }
                Ok(())
            },
            on_receive_dispatch!(),
        )
        .connect_with(transport.lines(), async |daemon| {
            let open = async {
                client::initialize(&daemon, "ask").await?;
                call(&daemon, wire::NewSessionRequest::new(cwd)).await
            };
            let thread = tokio::select! {
                opened = open => opened?.session_id,
                () = &mut interrupted => return Ok(wire::PromptResponse::new(wire::StopReason::Cancelled)),
            };
            let prompt = wire::PromptRequest::new(thread.clone(), vec![question.join(" ").into()]);
            let mut answered = std::pin::pin!(call(&daemon, prompt));
            tokio::select! {
                biased;
                result = &mut answered => return result,
                () = interrupted => daemon.send_notification(wire::CancelNotification::new(thread))?,
            }
            // A second Ctrl-C does not wait for the daemon.
            tokio::select! {
                result = answered => result,
                () = stop_signal().map_err(agent_client_protocol::Error::into_internal_error)? => Ok(wire::PromptResponse::new(wire::StopReason::Cancelled)),
            }
        });
    let result = turn.await;
    if mid_line.load(Ordering::Relaxed) {
        let _ = writeln!(std::io::stdout());
    }
    Ok(match result.map_err(client::explain)?.stop_reason {
        wire::StopReason::EndTurn => ExitCode::SUCCESS,
        wire::StopReason::Cancelled => complain(&"cancelled", INTERRUPTED.into()),
        _ => complain(&"the answer was cut off at the model's limit", ExitCode::FAILURE),
    })
}

fn text_of(content: &wire::ToolCallContent) -> String {
    match content {
        wire::ToolCallContent::Diff(diff) => printable(&diff.new_text),
        wire::ToolCallContent::Content(wire::Content { content: wire::ContentBlock::Text(block), .. }) => {
            printable(&block.text)
        }
        _ => String::new(),
    }
}

fn show(update: wire::SessionUpdate, mid_line: &AtomicBool) -> Result<(), agent_client_protocol::Error> {
    let mut answer = std::io::stdout();
    let (piece, remark) = match update {
        wire::SessionUpdate::AgentMessageChunk(wire::ContentChunk {
            content: wire::ContentBlock::Text(block), ..
        }) => (if answer.is_terminal() { printable(&block.text) } else { block.text }, None),
        wire::SessionUpdate::ToolCall(call) => {
            ("\n".repeat(mid_line.load(Ordering::Relaxed).into()), Some(format!("> {}", printable(&call.title))))
        }
        wire::SessionUpdate::ToolCallUpdate(update) if update.fields.status == Some(wire::ToolCallStatus::Failed) => {
            let reason: String = update.fields.content.iter().flatten().take(1).map(text_of).collect();
            (
                String::new(),
                Some(format!("  failed: {}", reason.lines().find(|line| !line.starts_with("```")).unwrap_or_default())),
            )
        }
        _ => return Ok(()),
    };
    if !piece.is_empty() {
        mid_line.store(!piece.ends_with('\n'), Ordering::Relaxed);
        answer
            .write_all(piece.as_bytes())
            .and_then(|()| answer.flush())
            .map_err(agent_client_protocol::Error::into_internal_error)?;
    }
    remark.inspect(|remark| eprintln!("{remark}"));
    Ok(())
}

/// Only a person at a terminal can say yes.
async fn permit(request: wire::RequestPermissionRequest, responder: Responder<wire::RequestPermissionResponse>) {
    let mut answer = String::new();
    if stdin_is_terminal() {
        request.tool_call.fields.content.iter().flatten().for_each(|shown| eprintln!("{}", text_of(shown)));
        eprint!("Allow? [y/N] ");
        answer = blocking(|_| std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default()).await;
    }
    let option = if ["y", "yes"].contains(&&*answer.trim().to_lowercase()) { "allow_once" } else { "reject_once" };
    let outcome = wire::RequestPermissionOutcome::Selected(wire::SelectedPermissionOutcome::new(option));
    let _ = responder.respond(wire::RequestPermissionResponse::new(outcome));
}
