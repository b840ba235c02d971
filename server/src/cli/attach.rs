//! `omp-acp attach`

use std::collections::VecDeque;
use std::time::Duration;

use agent_client_protocol::v1::schema as wire;
use agent_client_protocol::{Responder, UntypedMessage};
use anstyle::{AnsiColor, Style};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::client::{Daemon, Failure, Inbox, Incoming, Transport};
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

type Asked = (
    Box<wire::RequestPermissionRequest>,
    Responder<wire::RequestPermissionResponse>,
);

#[derive(Default)]
struct Screen {
    unwritten: String,
    /// Whose words the last line has, while it is unfinished.
    speaker: Option<Speaker>,
    /// The first is the one on show.
    questions: VecDeque<Asked>,
}

#[derive(Clone, Copy, PartialEq)]
enum Speaker {
    User,
    Agent,
    Thought,
}

pub async fn run(Arguments { id, address }: Arguments) -> Exit {
    client::converse(
        Transport::bridged(None, address.socket())?,
        "attach",
        async |daemon, mut inbox| {
            let (Row { id, cwd, title, .. }, mut screen) = (daemon.find(id.as_deref()).await?, Screen::default());
            screen.lines(&faint(&format!("{id}  {title}\n{HELP}")));
            daemon.call(wire::LoadSessionRequest::new(id.clone(), cwd)).await?;
            std::iter::from_fn(|| inbox.try_recv().ok()).for_each(|incoming| screen.take(incoming));
            follow(daemon, id.into(), inbox, screen).await
        },
    )
    .await
}

async fn follow(daemon: &Daemon, thread: wire::SessionId, mut inbox: Inbox, mut screen: Screen) -> Exit {
    let (mut console, mut refresh, (done, mut results)) = (
        Console::open()?,
        tokio::time::interval(REFRESH),
        mpsc::unbounded_channel(),
    );
    let mut stopped = std::pin::pin!(stop_signal()?);
    // A request that is dropped is withdrawn, so each is left to the engine.
    let send = |method: &str, params: Value| -> Result<(), Failure> {
        let done = done.clone();
        let sent = daemon.engine.send_request(UntypedMessage::new(method, params)?);
        Ok(sent.on_receiving_result(async move |result| done.send(result).or(Ok(())))?)
    };
    loop {
        tokio::select! {
            biased;
            () = &mut stopped => break,
            line = console.line() => match line?.as_deref().map(str::trim) {
                None => break,
                Some(line) if screen.answer(line) || line.is_empty() => {}
                Some("/cancel") => daemon.engine.send_notification(wire::CancelNotification::new(thread.clone()))?,
                Some(line) => match line.strip_prefix("/mode ") {
                    Some(mode) => send("session/set_mode", json!({"sessionId": thread, "modeId": mode.trim()}))?,
                    None => send("session/prompt", json!(wire::PromptRequest::new(thread.clone(), vec![line.to_owned().into()])))?,
                },
            },
            _ = refresh.tick() => {
                screen.drop_withdrawn();
                console.write(&std::mem::take(&mut screen.unwritten)).await?;
            }
            Some(incoming) = inbox.recv() => screen.take(incoming),
            Some(result) = results.recv() => screen.lines(&match result {
                Ok(result) => result.get("stopReason").and_then(Value::as_str).filter(|reason| *reason != "end_turn").map(faint).unwrap_or_default(),
                Err(error) => paint(AnsiColor::Red.on_default(), &error.message),
            }),
        }
    }
    screen.lines("");
    console.write(&screen.unwritten).await?;
    drop(console);
    // Returning would answer the open questions and withdraw our prompts.
    std::process::exit(0)
}

impl Screen {
    fn lines(&mut self, lines: &str) {
        self.unwritten
            .extend(self.speaker.take().map(|_| "\n").into_iter().chain([lines]));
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
        let line = text.strip_suffix('\n');
        self.unwritten += &format!("{style}{}{style:#}{}", line.unwrap_or(&text), line.map_or("", |_| "\n"));
        self.speaker = line.is_none().then_some(speaker);
    }

    fn take(&mut self, incoming: Incoming) {
        use wire::SessionUpdate as Update;
        let params = match incoming {
            Incoming::Update(params) => params,
            Incoming::Permission(request, responder) => {
                self.questions.push_back((request, responder));
                return if self.questions.len() == 1 {
                    self.show_question()
                };
            }
        };
        match serde_json::from_value::<wire::SessionNotification>(params).map(|shown| shown.update) {
            Ok(Update::UserMessageChunk(chunk)) => self.words(Speaker::User, &chunk),
            Ok(Update::AgentMessageChunk(chunk)) => self.words(Speaker::Agent, &chunk),
            Ok(Update::AgentThoughtChunk(chunk)) => self.words(Speaker::Thought, &chunk),
            Ok(Update::ToolCall(call)) => {
                self.lines(&paint(AnsiColor::Cyan.on_default(), &format!("* {}", call.title)))
            }
            Ok(Update::ToolCallUpdate(wire::ToolCallUpdate { fields, .. }))
                if fields.status != Some(wire::ToolCallStatus::InProgress) =>
            {
                self.lines(&render::content(&fields.content.unwrap_or_default(), false));
            }
            Ok(Update::CurrentModeUpdate(mode)) => {
                self.lines(&faint(&format!("The mode is {}.", mode.current_mode_id)))
            }
            Ok(Update::Plan(plan)) => {
                let mark = |entry: &wire::PlanEntry| {
                    if entry.status == wire::PlanEntryStatus::Completed {
                        'x'
                    } else {
                        ' '
                    }
                };
                self.lines(
                    &plan
                        .entries
                        .iter()
                        .map(|entry| faint(&format!("  [{}] {}", mark(entry), entry.content)))
                        .collect::<String>(),
                );
            }
            _ => {}
        }
    }

    fn show_question(&mut self) {
        if let Some(question) = self.questions.front().map(|(request, _)| render::question(request)) {
            self.lines(&(question + &faint("Allow? Type y, n or a number.")));
        }
    }

    /// Whether the line was taken for an answer.
    fn answer(&mut self, line: &str) -> bool {
        let Some((request, _)) = self.questions.front().filter(|_| line != "/cancel") else {
            return false;
        };
        if let Some(response) = render::answer(request, line) {
            self.questions
                .pop_front()
                .map(|(_, responder)| responder.respond(response));
        }
        self.show_question();
        true
    }

    fn drop_withdrawn(&mut self) {
        let is_withdrawn = |(_, responder): &Asked| responder.cancellation().is_cancelled();
        let was_shown = self.questions.front().is_some_and(is_withdrawn);
        self.questions.retain(|asked| !is_withdrawn(asked));
        if was_shown {
            self.lines(&faint("That question is closed."));
            self.show_question();
        }
    }
}
