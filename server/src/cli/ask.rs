//! `omp-acp ask`

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use agent_client_protocol::{Dispatch, Responder, UntypedMessage, UntypedRole, on_receive_dispatch};
use serde_json::{Value, json};

use super::arguments::Address;
use super::client::{self, Transport, call};
use super::{Exit, complain, printable, stdin_is_terminal};
use crate::daemon::stop_signal;
use crate::util::blocking;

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
                    Dispatch::Notification(message) => show(&message.params["update"], &mid_line)?,
                    Dispatch::Request(message, responder) => drop(tokio::spawn(permit(message.params, responder))),
                    Dispatch::Response(result, router) => router.route_with_result(result)?,
                }
                Ok(())
            },
            on_receive_dispatch!(),
        )
        .connect_with(transport.lines(), async |daemon| {
            let open = async {
                client::initialize(&daemon, "ask").await?;
                call(&daemon, "session/new", json!({"cwd": cwd, "mcpServers": []})).await
            };
            let thread = tokio::select! {
                opened = open => opened?["sessionId"].take(),
                () = &mut interrupted => return Ok(json!({"stopReason": "cancelled"})),
            };
            let prompt = json!({"sessionId": thread, "prompt": [{"type": "text", "text": question.join(" ")}]});
            let mut answered = std::pin::pin!(call(&daemon, "session/prompt", prompt));
            tokio::select! {
                biased;
                result = &mut answered => return result,
                () = interrupted => daemon.send_notification(UntypedMessage::new("session/cancel", json!({"sessionId": thread}))?)?,
            }
            // A second Ctrl-C does not wait for the daemon.
            tokio::select! {
                result = answered => result,
                () = stop_signal().map_err(agent_client_protocol::Error::into_internal_error)? => Ok(json!({"stopReason": "cancelled"})),
            }
        });
    let result = turn.await;
    if mid_line.load(Ordering::Relaxed) {
        let _ = writeln!(std::io::stdout());
    }
    Ok(match result.map_err(client::explain)?["stopReason"].as_str() {
        Some("end_turn") => ExitCode::SUCCESS,
        Some("cancelled") => complain(&"cancelled", INTERRUPTED.into()),
        _ => complain(&"the answer was cut off at the model's limit", ExitCode::FAILURE),
    })
}

fn show(update: &Value, mid_line: &AtomicBool) -> Result<(), agent_client_protocol::Error> {
    let mut answer = std::io::stdout();
    let text = |value: &Value| printable(value.as_str().unwrap_or_default());
    let piece = match update["sessionUpdate"].as_str().unwrap_or_default() {
        "agent_message_chunk" if answer.is_terminal() => text(&update["content"]["text"]),
        "agent_message_chunk" => update["content"]["text"].as_str().unwrap_or_default().to_owned(),
        "tool_call" if mid_line.load(Ordering::Relaxed) => "\n".to_owned(),
        _ => String::new(),
    };
    if !piece.is_empty() {
        mid_line.store(!piece.ends_with('\n'), Ordering::Relaxed);
        answer
            .write_all(piece.as_bytes())
            .and_then(|()| answer.flush())
            .map_err(agent_client_protocol::Error::into_internal_error)?;
    }
    if update["sessionUpdate"] == "tool_call" {
        eprintln!("> {}", text(&update["title"]));
    } else if update["status"] == "failed" {
        let reason = text(&update["content"][0]["content"]["text"]);
        eprintln!("  failed: {}", reason.lines().find(|line| !line.starts_with("```")).unwrap_or_default());
    }
    Ok(())
}

/// Only a person at a terminal can say yes.
async fn permit(request: Value, responder: Responder) {
    let mut answer = String::new();
    if stdin_is_terminal() {
        for shown in request["toolCall"]["content"].as_array().into_iter().flatten() {
            eprintln!(
                "{}",
                printable(shown["newText"].as_str().or(shown["content"]["text"].as_str()).unwrap_or_default())
            );
        }
        eprint!("Allow? [y/N] ");
        answer = blocking(|| std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default()).await;
    }
    let option = if ["y", "yes"].contains(&&*answer.trim().to_lowercase()) { "allow_once" } else { "reject_once" };
    let _ = responder.respond(json!({"outcome": {"outcome": "selected", "optionId": option}}));
}
