//! `omp-acp ask`

use std::fs::File;
use std::io::{self, BufRead, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use agent_client_protocol::v1::schema as wire;
use omp_acp_agents::contract::Content;
use omp_acp_base::disk::blocking;
use omp_acp_base::util::Locked;
use omp_acp_policy::authority::Authority;
use serde_json::{Value, json};

use super::arguments::{Address, one_of};
use super::choices::ConfigChoices;
use super::client::{Daemon, Inbox, Incoming, Transport};
use super::{Exit, Failure, client, complain, input, printable, render};
use crate::acp::listing::ThreadRow;
use crate::acp::questions::{APPLY, APPLY_PROTECTED};
use crate::daemon::stop_signal;
use crate::thread::TurnState;

/// What a shell reports for Ctrl-C.
const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
pub struct Arguments {
    /// Piped input goes with it
    question: Vec<String>,
    /// Go on with this project's latest thread
    #[arg(long = "continue", short = 'c', conflicts_with = "thread")]
    latest: bool,
    /// Go on with the thread whose id starts so
    #[arg(long, value_name = "ID")]
    thread: Option<String>,
    /// The thread's model, by its provider/id, its name, or a part that only it has
    #[arg(long)]
    model: Option<String>,
    /// How much the model thinks
    #[arg(long, value_name = "LEVEL")]
    thinking: Option<String>,
    /// The thread's mode
    #[arg(long, value_parser = one_of(&Authority::ALL))]
    mode: Option<Authority>,
    /// The most that the thread may spend on its model, in dollars, from its start
    #[arg(long, value_name = "USD", value_parser = omp_acp_policy::cost::parse)]
    max_cost: Option<f64>,
    /// Apply what the turn leaves in its sandbox, but for protected files
    #[arg(long)]
    apply: bool,
    /// Send this text or image too. `-` is stdin, even a terminal. May be repeated
    #[arg(long = "file", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Print each update as a line of JSON. The last has sessionId and stopReason
    #[arg(long)]
    json: bool,
    /// Go through this omp-acp-shim, as an editor does
    #[arg(long, value_name = "PATH")]
    shim: Option<PathBuf>,
    #[command(flatten)]
    address: Address,
}

/// What the command line has said yes to already.
pub enum Consent {
    Nothing,
    PlainChanges,
    /// These very files.
    Protected(Vec<PathBuf>),
}

pub enum Output {
    Json,
    Text {
        /// Whether the answer so far ends without a newline.
        is_mid_line: bool,
    },
}

pub async fn run(arguments: Arguments) -> Exit {
    let mut output = if arguments.json {
        Output::Json
    } else {
        Output::Text { is_mid_line: false }
    };
    let mut thread = None;
    let result = async {
        let parts = input::gather(&arguments.question.join(" "), &arguments.files).await?;
        let transport = Transport::bridged(arguments.shim.as_deref(), arguments.address.socket())?;
        client::with_daemon(transport, "ask", async |daemon, inbox| {
            let thread = thread.insert(open(daemon, &arguments).await?);
            let prompt = wire::PromptRequest::new(thread.clone(), blocks(parts, daemon)?);
            let consent = if arguments.apply {
                Consent::PlainChanges
            } else {
                Consent::Nothing
            };
            turn(daemon, prompt, inbox, &mut output, &consent).await
        })
        .await
    };
    let result = result.await;
    output.end_line()?;
    if arguments.json {
        let mut last = match &result {
            Ok(response) => json!(response),
            Err(error) => json!({"stopReason": "error", "error": error.to_string()}),
        };
        last["sessionId"] = json!(thread);
        writeln!(io::stdout(), "{last}")?;
    }
    Ok(match result?.stop_reason {
        wire::StopReason::EndTurn => ExitCode::SUCCESS,
        wire::StopReason::Cancelled => complain(&"cancelled", INTERRUPTED.into()),
        _ => complain(&"the answer was cut off at the model's limit", ExitCode::FAILURE),
    })
}

async fn open(daemon: &Daemon, arguments: &Arguments) -> Result<wire::SessionId, Failure> {
    let earlier = match &arguments.thread {
        Some(prefix) => Some(daemon.find(prefix).await?),
        None if arguments.latest => Some(daemon.pick(|distance, state| (distance, state)).await?),
        None => None,
    };
    let mut settings: ConfigChoices;
    let thread = if let Some(ThreadRow { id, cwd, state, .. }) = earlier {
        if state != TurnState::Idle {
            return Err(format!("that thread is in a turn. Follow it with `omp-acp attach {id}`").into());
        }
        let request = wire::ResumeSessionRequest::new(id.clone(), cwd);
        settings = daemon.ask("session/resume", request).await?;
        id.into()
    } else {
        let opened = daemon
            .call(wire::NewSessionRequest::new(std::env::current_dir()?))
            .await?;
        settings = serde_json::from_value(json!(opened))?;
        opened.session_id
    };
    if let Some(mode) = arguments.mode {
        let params = json!({"sessionId": thread, "configId": "mode", "value": mode.id()});
        settings = daemon.ask(ConfigChoices::METHOD, params).await?;
    }
    if let Some(dollars) = arguments.max_cost {
        let params = json!({"sessionId": thread, "configId": "maxCost", "value": dollars.to_string()});
        settings = daemon.ask(ConfigChoices::METHOD, params).await?;
    }
    // The levels of thinking depend on the model.
    for (id, typed) in [("model", &arguments.model), ("thinking", &arguments.thinking)] {
        if let Some(typed) = typed {
            let params = settings.choose(&thread.to_string(), id, typed)?;
            settings = daemon.ask(ConfigChoices::METHOD, params).await?;
        }
    }
    Ok(thread)
}

fn blocks(parts: Vec<Content>, daemon: &Daemon) -> Result<Vec<wire::ContentBlock>, Failure> {
    let takes = &daemon.hello.agent_capabilities.prompt_capabilities;
    let block = |part| match part {
        Content::Image { .. } if !takes.image => Err("this agent takes no images".into()),
        Content::Embedded { text, .. } if !takes.embedded_context => Ok(text.into()),
        part => Ok(part.block(str::to_owned)),
    };
    parts.into_iter().map(block).collect()
}

pub async fn turn(
    daemon: &Daemon,
    prompt: wire::PromptRequest,
    mut inbox: Inbox,
    output: &mut Output,
    consent: &Consent,
) -> Result<wire::PromptResponse, Failure> {
    // What the thread has said so far, such as that `--mode` has raised its mode, is no part of the answer.
    let mut earlier = inbox.len();
    let cancel = wire::CancelNotification::new(prompt.session_id.clone());
    let mut answered = std::pin::pin!(daemon.call(prompt));
    let mut interrupted = Box::pin(stop_signal()?);
    let mut is_cancelled = false;
    // Whoever asks the user holds this, so that questions come one at a time.
    let terminal = Arc::new(Mutex::new(()));
    loop {
        tokio::select! {
            biased;
            Some(incoming) = inbox.recv() => {
                let is_answer = earlier == 0;
                earlier = earlier.saturating_sub(1);
                match incoming {
                    Incoming::Update(params) => if let Err(unread) = output.show(params, is_answer) {
                        // Our output is closed. Unless it is cancelled, the turn goes on after we exit.
                        daemon.engine.send_notification(cancel)?;
                        let _ = answered.await;
                        return Err(unread.into());
                    },
                    Incoming::Permission(request, responder) if let Some(given) = consent.answer(&request) => {
                        responder.respond(given)?;
                    }
                    Incoming::Permission(request, responder) => {
                        output.end_line()?;
                        let terminal = terminal.clone();
                        tokio::spawn(blocking(move |_| {
                            let _one_at_a_time = terminal.locked();
                            responder.respond(ask_user(&request))
                        }));
                    }
                }
            }
            result = &mut answered => return result,
            () = &mut interrupted => {
                // A second Ctrl-C does not wait for the daemon.
                if is_cancelled {
                    return Ok(wire::PromptResponse::new(wire::StopReason::Cancelled));
                }
                is_cancelled = true;
                daemon.engine.send_notification(cancel.clone())?;
                interrupted = Box::pin(stop_signal()?);
            }
        }
    }
}

impl Consent {
    /// `None` if the user is to be asked.
    fn answer(&self, request: &wire::RequestPermissionRequest) -> Option<wire::RequestPermissionResponse> {
        let first = request.options.first()?.option_id.clone();
        let mut files = request.tool_call.fields.locations.iter().flatten();
        let is_given = match (self, &*first.0) {
            (Self::PlainChanges, APPLY) => true,
            (Self::Protected(named), APPLY_PROTECTED) => {
                !named.is_empty() && files.all(|file| named.contains(&file.path))
            }
            // The question is an earlier turn's, and the command that follows withdraws it.
            (Self::Protected(_), APPLY) => return Some(unanswered()),
            _ => false,
        };
        let selected = wire::RequestPermissionOutcome::Selected(wire::SelectedPermissionOutcome::new(first));
        is_given.then(|| wire::RequestPermissionResponse::new(selected))
    }
}

/// Fails unless the thread that has just been opened has this command. The model must not get it as a prompt.
pub async fn expect_command(name: &str, inbox: &mut Inbox) -> Result<(), Failure> {
    while let Some(incoming) = inbox.recv().await {
        match incoming {
            Incoming::Permission(_, responder) => responder.respond(unanswered())?,
            Incoming::Update(params) => {
                let update = serde_json::from_value::<wire::SessionNotification>(params).map(|shown| shown.update);
                if let Ok(wire::SessionUpdate::AvailableCommandsUpdate(update)) = update {
                    let has_it = update.available_commands.iter().any(|command| command.name == name);
                    return if has_it {
                        Ok(())
                    } else {
                        Err("that thread has never worked in a sandbox".into())
                    };
                }
            }
        }
    }
    Err("the daemon closed the connection".into())
}

fn unanswered() -> wire::RequestPermissionResponse {
    wire::RequestPermissionResponse::new(wire::RequestPermissionOutcome::Cancelled).meta(crate::acp::unattended())
}

impl Output {
    pub fn end_line(&mut self) -> io::Result<()> {
        if let Self::Text { is_mid_line } = self
            && *is_mid_line
        {
            *is_mid_line = false;
            writeln!(io::stdout())?;
        }
        Ok(())
    }

    fn show(&mut self, params: Value, is_answer: bool) -> io::Result<()> {
        let mut answer = io::stdout();
        let Self::Text { is_mid_line } = self else {
            return writeln!(answer, "{params}");
        };
        match serde_json::from_value::<wire::SessionNotification>(params).map(|shown| shown.update) {
            Ok(wire::SessionUpdate::AgentMessageChunk(chunk)) if !is_answer => {
                write!(io::stderr(), "{}", printable(render::text_of(&chunk.content)))?;
            }
            Ok(wire::SessionUpdate::AgentMessageChunk(chunk)) => {
                let text = render::text_of(&chunk.content);
                *is_mid_line = !text.ends_with('\n');
                let text = if answer.is_terminal() {
                    printable(text)
                } else {
                    text.to_owned()
                };
                write!(answer, "{text}")?;
            }
            Ok(wire::SessionUpdate::ToolCall(call)) => {
                self.end_line()?;
                writeln!(io::stderr(), "> {}", printable(&call.title))?;
            }
            Ok(wire::SessionUpdate::ToolCallUpdate(update))
                if update.fields.status == Some(wire::ToolCallStatus::Failed) =>
            {
                let content = update.fields.content.unwrap_or_default();
                if let Some(reason) = content.iter().find_map(|item| render::plain(item).lines().next()) {
                    writeln!(io::stderr(), "  failed: {}", printable(reason))?;
                }
            }
            _ => {}
        }
        answer.flush()
    }
}

/// Only a person at a terminal can say yes.
fn ask_user(request: &wire::RequestPermissionRequest) -> wire::RequestPermissionResponse {
    let Some(keyboard) = keyboard() else {
        // The thread says by itself what goes on waiting.
        let is_about_applying = request
            .options
            .iter()
            .any(|option| [APPLY, APPLY_PROTECTED].contains(&&*option.option_id.0));
        if !is_about_applying {
            let title = printable(request.tool_call.fields.title.as_deref().unwrap_or_default());
            eprintln!("omp-acp: refused, because there is no terminal to ask on: {title}");
        }
        return unanswered();
    };
    anstream::eprint!("{}Allow? [y/N] ", render::question(request));
    let typed = keyboard.lines().next().and_then(Result::ok).unwrap_or_default();
    render::answer(request, &typed).unwrap_or(wire::RequestPermissionResponse::new(
        wire::RequestPermissionOutcome::Cancelled,
    ))
}

/// `None` if the user could not see a question or type an answer. Stdin itself may be a pipe.
fn keyboard() -> Option<Box<dyn BufRead>> {
    if !io::stderr().is_terminal() {
        return None;
    }
    if super::stdin_is_terminal() {
        return Some(Box::new(io::stdin().lock()));
    }
    let terminal = File::open("/dev/tty").ok()?;
    Some(Box::new(io::BufReader::new(terminal)))
}
