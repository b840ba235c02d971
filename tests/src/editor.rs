//! An editor made of the `agent-client-protocol` client. It checks all that it is sent against the schema.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Condvar, LazyLock, Mutex, mpsc};

use agent_client_protocol::{
    ConnectionTo, Dispatch, Lines, Responder, SentRequest, UntypedMessage, UntypedRole, on_receive_dispatch,
};
use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Runtime;
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec};

use crate::{PATIENCE, Signal, Transcript, items, schema, signal};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

type Handler = Box<dyn FnMut(&str, &Value) -> Option<Value> + Send>;

#[derive(Default)]
struct Inbox {
    messages: Vec<Value>,
    asked: VecDeque<Asked>,
    handler: Option<Handler>,
}

/// A request from the agent that the test has yet to answer.
pub struct Asked {
    pub method: String,
    pub params: Value,
    responder: Responder,
}

impl Asked {
    pub fn answer(self, result: Value) {
        let _ = self.responder.respond(result);
    }

    pub fn choose(self, kind: &str) {
        let result = Self::choice(&self.params, kind);
        self.answer(result);
    }

    pub fn choice(params: &Value, kind: &str) -> Value {
        let option = items(&params["options"])
            .iter()
            .find(|option| option["kind"] == kind)
            .expect("the option is offered");
        json!({"outcome": {"outcome": "selected", "optionId": option["optionId"]}})
    }
}

#[derive(Debug)]
pub struct Failure {
    pub code: i64,
    pub message: String,
    pub refusal: String,
}

pub struct Editor {
    engine: ConnectionTo<UntypedRole>,
    inbox: Arc<(Mutex<Inbox>, Condvar)>,
    task: tokio::task::AbortHandle,
    process: Option<tokio::process::Child>,
    cwd: PathBuf,
    /// The result of `initialize`.
    pub hello: Value,
    /// How long it waits for anything.
    pub patience: std::time::Duration,
}

/// A request that has been sent.
pub struct Pending<'a> {
    editor: &'a Editor,
    sent: SentRequest<Value>,
    thread: Value,
    start: usize,
}

impl Editor {
    pub fn spawn(command: &mut Command, cwd: &Path) -> Self {
        let _context = RUNTIME.enter();
        let mut command = tokio::process::Command::from(std::mem::replace(command, Command::new("")));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut editor = Self::over(process.stdout.take().unwrap(), process.stdin.take().unwrap(), cwd);
        editor.process = Some(process);
        editor
    }

    pub fn dial(port: u16, cwd: &Path) -> Self {
        let (input, output) = RUNTIME
            .block_on(tokio::net::TcpStream::connect(("127.0.0.1", port)))
            .unwrap()
            .into_split();
        Self::over(input, output, cwd)
    }

    fn over(input: impl AsyncRead + Send + 'static, output: impl AsyncWrite + Send + 'static, cwd: &Path) -> Self {
        let inbox = Arc::new((Mutex::new(Inbox::default()), Condvar::new()));
        let (recorder, asked) = (inbox.clone(), inbox.clone());
        let input = FramedRead::new(input, LinesCodec::new()).map(move |line| {
            let line = line.map_err(io::Error::other)?;
            recorder.0.lock().unwrap().messages.push(serde_json::from_str(&line)?);
            recorder.1.notify_all();
            Ok(line)
        });
        let output = SinkExt::<String>::sink_map_err(FramedWrite::new(output, LinesCodec::new()), io::Error::other);
        let (connected, engine) = mpsc::channel();
        let client = UntypedRole.builder().on_receive_dispatch(
            async move |dispatch: Dispatch, _| match dispatch {
                Dispatch::Notification(_) => Ok(()),
                Dispatch::Response(result, router) => router.route_with_result(result),
                Dispatch::Request(UntypedMessage { method, params }, responder) => {
                    let mut inbox = asked.0.lock().unwrap();
                    match inbox.handler.as_mut().and_then(|handler| handler(&method, &params)) {
                        Some(result) => match result["errorCode"].as_i64() {
                            Some(code) => responder.respond_with_error(agent_client_protocol::Error::new(
                                i32::try_from(code).unwrap(),
                                "the editor says no",
                            ))?,
                            None => responder.respond(result)?,
                        },
                        None => inbox.asked.push_back(Asked {
                            method,
                            params,
                            responder,
                        }),
                    }
                    asked.1.notify_all();
                    Ok(())
                }
            },
            on_receive_dispatch!(),
        );
        let task = RUNTIME.spawn(client.connect_with(Lines::new(output, input), async move |engine| {
            connected.send(engine).unwrap();
            std::future::pending::<Result<(), _>>().await
        }));
        Self {
            engine: engine.recv().unwrap(),
            inbox,
            task: task.abort_handle(),
            process: None,
            cwd: cwd.to_owned(),
            hello: Value::Null,
            patience: PATIENCE,
        }
    }

    #[track_caller]
    pub fn initialized(mut self, capabilities: Value) -> Self {
        let mut params = json!({"protocolVersion": 1, "clientInfo": {"name": "test", "version": "1"}});
        params["clientCapabilities"] = capabilities;
        self.hello = self.call("initialize", params).unwrap();
        self
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().and_then(tokio::process::Child::id).unwrap()
    }

    /// Answers the agent's requests as they come. What it leaves goes to [`Self::asked`], and `errorCode` is an error.
    pub fn handle(&self, handler: impl FnMut(&str, &Value) -> Option<Value> + Send + 'static) {
        self.inbox.0.lock().unwrap().handler = Some(Box::new(handler));
    }

    pub fn always_choose(&self, kind: &'static str) {
        self.handle(move |method, params| {
            (method == "session/request_permission").then(|| Asked::choice(params, kind))
        });
    }

    pub fn send(&self, method: &str, params: Value) -> Pending<'_> {
        let (thread, start) = (params["sessionId"].clone(), self.inbox.0.lock().unwrap().messages.len());
        Pending {
            editor: self,
            sent: self.engine.send_request(UntypedMessage {
                method: method.to_owned(),
                params,
            }),
            thread,
            start,
        }
    }

    #[track_caller]
    pub fn call(&self, method: &str, params: Value) -> Result<Value, Failure> {
        self.send(method, params).result().map(|transcript| transcript.result)
    }

    /// The token of a request that must be refused.
    #[track_caller]
    pub fn refusal(&self, method: &str, params: Value) -> String {
        self.call(method, params).unwrap_err().refusal
    }

    #[track_caller]
    pub fn new_thread(&self) -> String {
        self.new_thread_with(json!({"cwd": self.cwd, "mcpServers": []}))
    }

    #[track_caller]
    pub fn new_thread_with(&self, params: Value) -> String {
        self.call("session/new", params).unwrap()["sessionId"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    #[track_caller]
    pub fn new_thread_in_mode(&self, mode: &str) -> String {
        let thread = self.new_thread();
        self.set(&thread, "mode", mode).unwrap();
        thread
    }

    /// `session/load`, `session/resume` or `session/fork`.
    #[track_caller]
    pub fn open(&self, method: &str, thread: &str) -> Result<Transcript, Failure> {
        self.send(method, json!({"sessionId": thread, "cwd": self.cwd, "mcpServers": []}))
            .result()
    }

    #[track_caller]
    pub fn load(&self, thread: &str) -> Transcript {
        self.open("session/load", thread).unwrap()
    }

    #[track_caller]
    pub fn set(&self, thread: &str, option: &str, value: &str) -> Result<Value, Failure> {
        self.call(
            "session/set_config_option",
            json!({"sessionId": thread, "configId": option, "value": value}),
        )
    }

    pub fn start(&self, thread: &str, text: &str) -> Pending<'_> {
        self.send(
            "session/prompt",
            json!({"sessionId": thread, "prompt": [{"type": "text", "text": text}]}),
        )
    }

    #[track_caller]
    pub fn prompt(&self, thread: &str, text: &str) -> Transcript {
        self.start(thread, text).wait()
    }

    pub fn cancel(&self, thread: &str) {
        self.engine
            .send_notification(UntypedMessage::new("session/cancel", json!({"sessionId": thread})).unwrap())
            .unwrap();
    }

    #[track_caller]
    pub fn asked(&self) -> Asked {
        self.until("the agent asks something", |inbox| inbox.asked.pop_front())
    }

    /// Waits until all that this thread has been sent satisfies `is_enough`.
    #[track_caller]
    pub fn sees(&self, thread: &str, is_enough: impl Fn(&Transcript) -> bool) -> Transcript {
        self.until("the editor sees it", |inbox| {
            Some(transcript(&inbox.messages, &json!(thread))).filter(&is_enough)
        })
    }

    #[track_caller]
    pub fn sees_text(&self, thread: &str, text: &str) -> Transcript {
        self.sees(thread, |seen| seen.text().contains(text))
    }

    pub fn messages(&self) -> Vec<Value> {
        self.inbox.0.lock().unwrap().messages.clone()
    }

    pub fn requests(&self, method: &str) -> Vec<Value> {
        self.messages()
            .into_iter()
            .filter(|message| message["method"] == method)
            .map(|mut message| message["params"].take())
            .collect()
    }

    /// Everything that it has been sent, as text.
    pub fn wire(&self) -> String {
        Value::from(self.messages()).to_string()
    }

    pub fn kill(mut self) {
        signal(self.pid(), Signal::KILL);
        RUNTIME.block_on(self.process.take().unwrap().wait()).unwrap();
    }

    /// Closes its pipes, as an editor that exits does, and waits for the process.
    pub fn quit(mut self) -> std::process::ExitStatus {
        self.task.abort();
        let mut process = self.process.take().unwrap();
        RUNTIME
            .block_on(async { tokio::time::timeout(PATIENCE, process.wait()).await })
            .expect("it exits with its editor")
            .unwrap()
    }

    #[track_caller]
    fn until<T>(&self, what: &str, mut look: impl FnMut(&mut Inbox) -> Option<T>) -> T {
        let mut found = None;
        let is_missing = |inbox: &mut Inbox| {
            found = look(inbox);
            found.is_none()
        };
        drop(
            self.inbox
                .1
                .wait_timeout_while(self.inbox.0.lock().unwrap(), self.patience, is_missing),
        );
        let Some(found) = found else {
            panic!("gave up waiting until {what}. It was sent:\n{:.9000}", self.wire())
        };
        found
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        self.task.abort();
        if let Some(mut process) = self.process.take() {
            process.id().into_iter().for_each(|pid| signal(pid, Signal::CONT));
            let _ = RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, process.wait()).await });
        }
        if !std::thread::panicking() {
            for message in &self.inbox.0.lock().unwrap().messages {
                message["method"]
                    .as_str()
                    .into_iter()
                    .for_each(|method| schema::check(method, false, &message["params"]).unwrap());
            }
        }
    }
}

fn transcript(messages: &[Value], thread: &Value) -> Transcript {
    let updates = messages
        .iter()
        .filter(|message| message["method"] == "session/update" && message["params"]["sessionId"] == *thread);
    Transcript {
        updates: updates.map(|message| message["params"]["update"].clone()).collect(),
        result: Value::Null,
    }
}

impl Pending<'_> {
    /// Sends `$/cancel_request`.
    pub fn withdraw(&self) {
        self.sent.cancel().unwrap();
    }

    #[track_caller]
    pub fn wait(self) -> Transcript {
        self.result().unwrap()
    }

    /// With the thread's updates from between the request and its response.
    #[track_caller]
    pub fn result(self) -> Result<Transcript, Failure> {
        let (id, method) = (json!(self.sent.id()), self.sent.method().to_owned());
        self.sent.detach();
        let mut searched = self.start;
        let (mut seen, response) = self.editor.until(&format!("{method} is answered"), |inbox| {
            let from = std::mem::replace(&mut searched, inbox.messages.len());
            let end = from
                + inbox.messages[from..]
                    .iter()
                    .position(|message| message["id"] == id && message["method"].is_null())?;
            Some((
                transcript(&inbox.messages[self.start..end], &self.thread),
                inbox.messages[end].clone(),
            ))
        });
        if let Some(error) = response.get("error") {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            return Err(Failure {
                code: error["code"].as_i64().unwrap(),
                message: text(&error["message"]),
                refusal: text(&error["data"]["refusal"]),
            });
        }
        schema::check(&method, true, &response["result"]).unwrap();
        seen.result = response["result"].clone();
        Ok(seen)
    }
}
