//! `omp-acp attach`

use std::collections::VecDeque;
use std::fmt::Write;
use std::time::Duration;

use agent_client_protocol::v1::schema as wire;
use agent_client_protocol::{Responder, UntypedMessage};
use anstyle::{AnsiColor, Style};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::client::{Daemon, Inbox, Incoming, Transport};
use super::console::Console;
use super::render::{faint, paint};
use super::{Address, Exit, client, printable, render};
use crate::acp::listing::Row;
use crate::daemon::stop_signal;

/// Output is gathered for this long, so that a terminal is not redrawn for each word.
const REFRESH: Duration = Duration::from_millis(100);
const HELP: &str =
    "Type a prompt. /cancel ends the turn, /mode NAME sets the mode. Ctrl-D leaves, and the turn goes on.";

#[derive(clap::Args)]
pub struct Arguments {
    /// The thread's id, or the start of it [default: this directory's latest]
    id: Option<String>,
    #[command(flatten)]
    address: Address,
}

struct Question {
    request: Box<wire::RequestPermissionRequest>,
    responder: Responder<wire::RequestPermissionResponse>,
}

#[derive(Default)]
struct Screen {
    unwritten: String,
    /// Whose words the last line has, while it is unfinished.
    speaker: Option<Speaker>,
    /// The first is the one on show.
    questions: VecDeque<Question>,
}

#[derive(Clone, Copy, PartialEq)]
enum Speaker {
    User,
    Agent,
    Thought,
}

pub async fn run(Arguments { id, address }: Arguments) -> Exit {
    let transport = Transport::bridged(None, address.socket())?;
    client::converse(transport, "attach", async |daemon, mut inbox| {
        let Row { id, cwd, title, .. } = daemon.find(id.as_deref()).await?;
        let mut screen = Screen::default();
        screen.lines(&faint(&format!("{id}  {title}\n{HELP}")));
        daemon.call(wire::LoadSessionRequest::new(id.clone(), cwd)).await?;
        while let Ok(replayed) = inbox.try_recv() {
            screen.take(replayed);
        }
        follow(daemon, id.into(), inbox, screen).await
    })
    .await
}

async fn follow(daemon: &Daemon, thread: wire::SessionId, mut inbox: Inbox, mut screen: Screen) -> Exit {
    let mut console = Console::open()?;
    let mut refresh = tokio::time::interval(REFRESH);
    let (done, mut results) = mpsc::unbounded_channel();
    let mut stopped = std::pin::pin!(stop_signal()?);
    loop {
        tokio::select! {
            biased;
            () = &mut stopped => break,
            line = console.line() => {
                let Some(line) = line? else { break };
                let line = line.trim();
                if line == "/cancel" {
                    daemon.engine.send_notification(wire::CancelNotification::new(thread.clone()))?;
                } else if !screen.questions.is_empty() {
                    screen.answer(line);
                } else if !line.is_empty() {
                    let sent = daemon.engine.send_request(request_for(line, &thread)?);
                    let done = done.clone();
                    // Dropping a request would withdraw it, so the engine keeps it until its result comes.
                    sent.on_receiving_result(async move |result| done.send(result).or(Ok(())))?;
                }
            }
            _ = refresh.tick() => {
                screen.drop_withdrawn();
                console.write(&std::mem::take(&mut screen.unwritten)).await?;
            }
            Some(incoming) = inbox.recv() => screen.take(incoming),
            Some(result) = results.recv() => screen.show_result(result),
        }
    }
    screen.lines("");
    console.write(&screen.unwritten).await?;
    drop(console);
    // Returning would answer the open questions and withdraw our prompts.
    std::process::exit(0)
}

/// What a typed line asks of the daemon.
fn request_for(line: &str, thread: &wire::SessionId) -> Result<UntypedMessage, agent_client_protocol::Error> {
    if let Some(mode) = line.strip_prefix("/mode ") {
        return UntypedMessage::new("session/set_mode", json!({"sessionId": thread, "modeId": mode.trim()}));
    }
    let prompt = wire::PromptRequest::new(thread.clone(), vec![line.to_owned().into()]);
    UntypedMessage::new("session/prompt", prompt)
}

impl Screen {
    /// Adds text that starts on a line of its own.
    fn lines(&mut self, lines: &str) {
        if self.speaker.is_some() {
            self.unwritten.push('\n');
            self.speaker = None;
        }
        self.unwritten.push_str(lines);
    }

    fn words(&mut self, speaker: Speaker, chunk: &wire::ContentChunk) {
        let (style, mark) = match speaker {
            Speaker::User => (Style::new().bold(), "> "),
            Speaker::Agent => (Style::new(), ""),
            Speaker::Thought => (Style::new().dimmed(), ""),
        };
        if self.speaker != Some(speaker) {
            self.lines(mark);
        }
        let text = printable(render::text_of(&chunk.content));
        if let Some(line) = text.strip_suffix('\n') {
            let _ = writeln!(self.unwritten, "{style}{line}{style:#}");
            self.speaker = None;
        } else {
            let _ = write!(self.unwritten, "{style}{text}{style:#}");
            self.speaker = Some(speaker);
        }
    }

    fn take(&mut self, incoming: Incoming) {
        match incoming {
            Incoming::Update(params) => self.show_update(params),
            Incoming::Permission(request, responder) => {
                self.questions.push_back(Question { request, responder });
                if self.questions.len() == 1 {
                    self.show_question();
                }
            }
        }
    }

    fn show_update(&mut self, params: Value) {
        use wire::SessionUpdate as Update;
        match serde_json::from_value::<wire::SessionNotification>(params).map(|shown| shown.update) {
            Ok(Update::UserMessageChunk(chunk)) => self.words(Speaker::User, &chunk),
            Ok(Update::AgentMessageChunk(chunk)) => self.words(Speaker::Agent, &chunk),
            Ok(Update::AgentThoughtChunk(chunk)) => self.words(Speaker::Thought, &chunk),
            Ok(Update::ToolCall(call)) => {
                self.lines(&paint(AnsiColor::Cyan.on_default(), &format!("* {}", call.title)));
            }
            Ok(Update::ToolCallUpdate(wire::ToolCallUpdate { fields, .. }))
                if fields.status != Some(wire::ToolCallStatus::InProgress) =>
            {
                self.lines(&render::output(&fields.content.unwrap_or_default()));
            }
            Ok(Update::CurrentModeUpdate(mode)) => {
                self.lines(&faint(&format!("The mode is {}.", mode.current_mode_id)));
            }
            Ok(Update::Plan(plan)) => self.lines(&render::plan(&plan)),
            _ => {}
        }
    }

    fn show_result(&mut self, result: Result<Value, agent_client_protocol::Error>) {
        let text = match result {
            Ok(response) => match response["stopReason"].as_str() {
                None | Some("end_turn") => String::new(),
                Some(reason) => faint(reason),
            },
            Err(error) => paint(AnsiColor::Red.on_default(), &error.message),
        };
        self.lines(&text);
    }

    fn show_question(&mut self) {
        if let Some(question) = self.questions.front() {
            let text = render::question(&question.request) + &faint("Allow? Type y, n or a number.");
            self.lines(&text);
        }
    }

    /// Answers the question on show. If the line is no answer, the question is shown again.
    fn answer(&mut self, line: &str) {
        let Some(question) = self.questions.pop_front() else {
            return;
        };
        match render::answer(&question.request, line) {
            Some(response) => {
                let _ = question.responder.respond(response);
            }
            None => self.questions.push_front(question),
        }
        self.show_question();
    }

    fn drop_withdrawn(&mut self) {
        let is_withdrawn = |question: &Question| question.responder.cancellation().is_cancelled();
        let was_shown = self.questions.front().is_some_and(is_withdrawn);
        self.questions.retain(|question| !is_withdrawn(question));
        if was_shown {
            self.lines(&faint("That question is closed."));
            self.show_question();
        }
    }
}
