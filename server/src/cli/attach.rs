//! `omp-acp attach`

use std::collections::VecDeque;
use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use agent_client_protocol::v1::schema as wire;
use agent_client_protocol::{Responder, UntypedMessage};
use anstyle::{AnsiColor, Style};
use futures::StreamExt;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use omp_acp_agents::resources::split_command;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::choices::ConfigChoices;
use super::client::{Daemon, Inbox, Incoming, Transport};
use super::console::Console;
use super::render::{faint, paint};
use super::{Address, Exit, Failure, client, printable, render};
use crate::acp::listing::ThreadRow;
use crate::daemon::stop_signal;

/// Output is gathered for this long, so that a terminal is not redrawn for each word.
const REFRESH: Duration = Duration::from_millis(100);
/// The thread's commands come just after it is loaded. An agent that has none may never say so.
const COMMANDS_WAIT: Duration = Duration::from_secs(2);
const GREETING: &str = "Type a prompt, or /help. Ctrl-D leaves, and the turn goes on.";
const HELP: &str = "\
A line that you type during a turn steers it. If the agent cannot be steered, it is the next prompt.
/cancel  End the turn
/mode, /model, /thinking  Show the choices, or take the one that you name
/quit  Leave, as Ctrl-D does. The turn goes on
";

#[derive(clap::Args)]
pub struct Arguments {
    /// The thread's id, or the start of it [default: this project's latest]
    id: Option<String>,
    #[command(flatten)]
    address: Address,
}

struct PermissionQuestion {
    request: Box<wire::RequestPermissionRequest>,
    responder: Responder<wire::RequestPermissionResponse>,
}

#[derive(Default)]
struct Screen {
    unwritten: String,
    /// Whose words the last line has, while it is unfinished.
    role: Option<Role>,
    /// The first is the one on show.
    questions: VecDeque<PermissionQuestion>,
    settings: ConfigChoices,
    commands: Option<Vec<wire::AvailableCommand>>,
}

/// What a typed line is for.
enum LineAction {
    Leave,
    Cancel,
    Say(String),
    Choose(Value),
    /// It answers a question, steers, or is a prompt.
    Text,
    /// One of the thread's commands, which has a turn of its own.
    Command,
}

/// The result of a request that a typed line has caused.
struct RequestResult {
    result: Result<Value, agent_client_protocol::Error>,
    /// The line, if it was sent as steering.
    steering: Option<String>,
}

struct SentRequests<'a> {
    daemon: &'a Daemon,
    thread: wire::SessionId,
    /// Dropping one would withdraw it.
    unanswered: FuturesUnordered<LocalBoxFuture<'static, RequestResult>>,
}

/// Where the lines come from.
#[derive(Clone, Copy, PartialEq)]
enum LineSource {
    Keyboard,
    /// Its lines come all at once, so each is a prompt and none steers.
    Script,
    EndedScript,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    User,
    Agent,
    Thought,
}

pub async fn run(Arguments { id, address }: Arguments) -> Exit {
    let transport = Transport::bridged(None, address.socket())?;
    client::with_daemon(transport, "attach", async |daemon, mut inbox| {
        let ThreadRow { id, cwd, title, .. } = match &id {
            Some(prefix) => daemon.find(prefix).await?,
            None => daemon.pick(|distance, state| (state, distance)).await?,
        };
        let mut screen = Screen::default();
        screen.lines(&faint(&format!("{id}  {title}\n{GREETING}")));
        screen.settings = daemon
            .ask("session/load", wire::LoadSessionRequest::new(id.clone(), cwd))
            .await?;
        while let Ok(replayed) = inbox.try_recv() {
            screen.take(replayed);
        }
        let deadline = Instant::now() + COMMANDS_WAIT;
        while screen.commands.is_none()
            && let Ok(Some(incoming)) = timeout_at(deadline, inbox.recv()).await
        {
            screen.take(incoming);
        }
        follow(daemon, id.into(), inbox, screen).await
    })
    .await
}

async fn follow(daemon: &Daemon, thread: wire::SessionId, mut inbox: Inbox, mut screen: Screen) -> Exit {
    let mut console = Console::open();
    let mut source = if super::stdin_is_terminal() {
        LineSource::Keyboard
    } else {
        LineSource::Script
    };
    let mut refresh = tokio::time::interval(REFRESH);
    let mut requests = SentRequests {
        daemon,
        thread: thread.clone(),
        unanswered: FuturesUnordered::new(),
    };
    let mut stopped = std::pin::pin!(stop_signal()?);

    // A script's `y` or `n` that has come before its question.
    let mut early_answer: Option<String> = None;

    loop {
        if !screen.questions.is_empty()
            && let Some(line) = early_answer.take()
        {
            screen.answer(&line);
        } else if requests.unanswered.is_empty()
            && let Some(line) = early_answer.take()
        {
            requests.prompt(&line)?;
        }
        // A script's prompts are seen to their end, unless one needs an answer that the script no longer has.
        let awaits_answer = !requests.unanswered.is_empty() && screen.questions.is_empty();
        if source == LineSource::EndedScript && !awaits_answer && inbox.is_empty() {
            break;
        }
        tokio::select! {
            biased;
            () = &mut stopped => break,
            line = console.line(), if source != LineSource::EndedScript && early_answer.is_none() => {
                let Some(line) = line? else {
                    if source == LineSource::Keyboard {
                        break;
                    }
                    source = LineSource::EndedScript;
                    continue;
                };
                let line = line.trim();
                match screen.action(line, &thread) {
                    LineAction::Leave => break,
                    LineAction::Cancel => daemon.engine.send_notification(wire::CancelNotification::new(thread.clone()))?,
                    LineAction::Say(text) => screen.lines(&faint(&text)),
                    LineAction::Choose(params) => requests.send(ConfigChoices::METHOD, params, None)?,
                    LineAction::Text | LineAction::Command if !screen.questions.is_empty() => screen.answer(line),
                    LineAction::Text if line.is_empty() => {}
                    LineAction::Text if source == LineSource::Keyboard => requests.steer(line)?,
                    LineAction::Text if ["y", "yes", "n", "no"].contains(&line) => early_answer = Some(line.to_owned()),
                    LineAction::Text | LineAction::Command => requests.prompt(line)?,
                }
            }
            _ = refresh.tick() => {
                screen.drop_withdrawn();
                console.write(std::mem::take(&mut screen.unwritten))?;
            }
            Some(incoming) = inbox.recv() => screen.take(incoming),
            Some(reply) = requests.unanswered.next() => match reply {
                RequestResult { result, steering: None } => screen.show_result(result),
                RequestResult { result: Ok(reply), .. } if reply["outcome"] == "injected" => {
                    screen.lines(&faint("That steers the running turn."));
                }
                // No turn runs, or the agent cannot be steered.
                RequestResult { steering: Some(line), .. } => requests.prompt(&line)?,
            },
        }
    }
    screen.lines("");
    console.write(screen.unwritten)?;
    drop(console);
    // Returning would answer the open questions and withdraw our prompts.
    std::process::exit(0)
}

impl SentRequests<'_> {
    fn prompt(&mut self, line: &str) -> Result<(), Failure> {
        self.send("session/prompt", self.message(line), None)
    }

    fn steer(&mut self, line: &str) -> Result<(), Failure> {
        self.send("_session/steering", self.message(line), Some(line.to_owned()))
    }

    fn message(&self, line: &str) -> Value {
        json!(wire::PromptRequest::new(
            self.thread.clone(),
            vec![line.to_owned().into()]
        ))
    }

    fn send(&mut self, method: &str, params: Value, steering: Option<String>) -> Result<(), Failure> {
        let sent = self.daemon.engine.send_request(UntypedMessage::new(method, params)?);
        self.unanswered.push(Box::pin(async move {
            let result = sent.block_task().await;
            RequestResult { result, steering }
        }));
        Ok(())
    }
}

/// A prompt may start with a path, or with a comment in pasted code.
fn looks_like_command(name: &str) -> bool {
    let is_word = name
        .chars()
        .all(|letter| letter.is_alphanumeric() || "-_:?".contains(letter));
    is_word && (name.is_empty() || !Path::new("/").join(name).exists())
}

impl Screen {
    fn action(&self, line: &str, thread: &wire::SessionId) -> LineAction {
        let Some((name, argument)) = split_command(line) else {
            return LineAction::Text;
        };
        let is_threads = self.commands.iter().flatten().any(|command| command.name == name);
        match name {
            "cancel" => LineAction::Cancel,
            "quit" | "exit" => LineAction::Leave,
            "help" | "?" => LineAction::Say(self.help()),
            "" if argument.is_empty() => LineAction::Say(self.help()),
            "mode" | "model" | "thinking" if argument.is_empty() => {
                LineAction::Say(self.settings.describe(name).unwrap_or_else(|problem| problem))
            }
            "mode" | "model" | "thinking" => match self.settings.choose(&thread.to_string(), name, argument) {
                Ok(params) => LineAction::Choose(params),
                Err(problem) => LineAction::Say(problem),
            },
            _ if is_threads => LineAction::Command,
            // A sentence may begin with a route, such as `/login`.
            _ if looks_like_command(name) && !argument.contains(char::is_whitespace) => {
                LineAction::Say(format!("/{name} is not a command here. /help lists them."))
            }
            _ => LineAction::Text,
        }
    }

    fn help(&self) -> String {
        let mut help = HELP.to_owned();
        for command in self.commands.iter().flatten() {
            let summary = command.description.lines().next().unwrap_or_default();
            let _ = writeln!(help, "/{}  {summary}", command.name);
        }
        help
    }

    /// Adds text that starts on a line of its own.
    fn lines(&mut self, lines: &str) {
        if self.role.is_some() {
            self.unwritten.push('\n');
            self.role = None;
        }
        self.unwritten.push_str(lines);
    }

    fn words(&mut self, role: Role, chunk: &wire::ContentChunk) {
        let (style, mark) = match role {
            Role::User => (Style::new().bold(), "> "),
            Role::Agent => (Style::new(), ""),
            Role::Thought => (Style::new().dimmed(), ""),
        };
        if self.role != Some(role) {
            self.lines(mark);
        }
        let text = printable(render::text_of(&chunk.content));
        if let Some(line) = text.strip_suffix('\n') {
            let _ = writeln!(self.unwritten, "{style}{line}{style:#}");
            self.role = None;
        } else {
            let _ = write!(self.unwritten, "{style}{text}{style:#}");
            self.role = Some(role);
        }
    }

    fn take(&mut self, incoming: Incoming) {
        match incoming {
            Incoming::Update(params) => self.show_update(params),
            Incoming::Permission(request, responder) => {
                self.questions.push_back(PermissionQuestion { request, responder });
                if self.questions.len() == 1 {
                    self.show_question();
                }
            }
        }
    }

    fn show_update(&mut self, params: Value) {
        use wire::SessionUpdate as Update;
        match serde_json::from_value::<wire::SessionNotification>(params).map(|shown| shown.update) {
            Ok(Update::UserMessageChunk(chunk)) => self.words(Role::User, &chunk),
            Ok(Update::AgentMessageChunk(chunk)) => self.words(Role::Agent, &chunk),
            Ok(Update::AgentThoughtChunk(chunk)) => self.words(Role::Thought, &chunk),
            Ok(Update::ToolCall(call)) => {
                self.lines(&paint(AnsiColor::Cyan.on_default(), &format!("* {}", call.title)));
                self.show_failure(Some(call.status));
            }
            Ok(Update::ToolCallUpdate(wire::ToolCallUpdate { fields, .. }))
                if fields.status != Some(wire::ToolCallStatus::InProgress) =>
            {
                self.lines(&render::output(&fields.content.unwrap_or_default()));
                self.show_failure(fields.status);
            }
            Ok(Update::AvailableCommandsUpdate(update)) => self.commands = Some(update.available_commands),
            Ok(Update::ConfigOptionUpdate(update)) => self.note_settings(json!(update)),
            Ok(Update::CurrentModeUpdate(mode)) => {
                self.lines(&faint(&format!("The mode is {}.", mode.current_mode_id)));
            }
            Ok(Update::Plan(plan)) => self.lines(&render::plan(&plan)),
            _ => {}
        }
    }

    fn show_failure(&mut self, status: Option<wire::ToolCallStatus>) {
        if status == Some(wire::ToolCallStatus::Failed) {
            self.lines(&paint(AnsiColor::Red.on_default(), "  failed"));
        }
    }

    fn note_settings(&mut self, message: Value) {
        if let Ok(settings) = serde_json::from_value(message) {
            self.settings = settings;
        }
    }

    fn show_result(&mut self, result: Result<Value, agent_client_protocol::Error>) {
        let text = match result {
            Ok(response) if response.get("configOptions").is_some() => {
                self.note_settings(response);
                faint(&self.settings.summary())
            }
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
        if let Some(response) = render::answer(&question.request, line) {
            let _ = question.responder.respond(response);
        } else {
            self.lines(&faint("That is no answer, and was not sent. Answer first."));
            self.questions.push_front(question);
        }
    }

    fn drop_withdrawn(&mut self) {
        let is_withdrawn = |question: &PermissionQuestion| question.responder.cancellation().is_cancelled();
        let was_shown = self.questions.front().is_some_and(is_withdrawn);
        self.questions.retain(|question| !is_withdrawn(question));
        if was_shown {
            self.lines(&faint("That question is closed."));
            self.show_question();
        }
    }
}
