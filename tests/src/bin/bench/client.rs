//! The thinnest possible editor, so that the times are the agent's.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use omp_acp_tests::{Asked, Signal, Value, json, signal};

pub struct Client {
    pub process: Child,
    pub spawned: Instant,
    /// How often it has been asked for a permission.
    pub questions: usize,
    output: BufReader<ChildStdout>,
    cwd: PathBuf,
    last_id: u64,
}

impl Client {
    pub fn spawn(mut command: Command, cwd: &Path) -> Self {
        command
            .current_dir(cwd)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let spawned = Instant::now();
        let mut process = command.spawn().unwrap();
        let output = BufReader::with_capacity(1 << 16, process.stdout.take().unwrap());
        let mut client = Self {
            process,
            spawned,
            questions: 0,
            output,
            cwd: cwd.to_owned(),
            last_id: 0,
        };
        client.call(
            "initialize",
            &json!({"protocolVersion": 1, "clientCapabilities": {}}),
            |_| (),
        );
        client
    }

    /// `on_text` gets each line that carries a piece of the answer, unparsed.
    pub fn call(&mut self, method: &str, params: &Value, on_text: impl FnMut(&str)) -> Value {
        self.request(method, params);
        self.response(method, on_text)
    }

    fn request(&mut self, method: &str, params: &Value) {
        self.last_id += 1;
        self.send(&json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
    }

    fn send(&mut self, message: &Value) {
        let input = self.process.stdin.as_mut().unwrap();
        input.write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    fn next_line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.output.read_line(&mut line).unwrap() > 0, "the agent has exited");
        line
    }

    fn response(&mut self, method: &str, mut on_text: impl FnMut(&str)) -> Value {
        loop {
            let line = self.next_line();
            if line.contains("\"agent_message_chunk\"") {
                on_text(&line);
            } else if line.contains("\"session/request_permission\"") {
                let asked: Value = serde_json::from_str(&line).unwrap();
                let answer = json!({"jsonrpc": "2.0", "id": asked["id"], "result": Asked::choice(&asked["params"], "allow_once")});
                self.questions += 1;
                self.send(&answer);
            } else if !line.contains("\"session/update\"") {
                let mut response: Value = serde_json::from_str(&line).unwrap();
                assert!(
                    response["id"] == self.last_id && response["error"].is_null(),
                    "{method}: {line}"
                );
                return response["result"].take();
            }
        }
    }

    pub fn new_thread(&mut self) -> Value {
        self.call("session/new", &json!({"cwd": self.cwd, "mcpServers": []}), |_| ())["sessionId"].take()
    }

    pub fn prompt(&mut self, thread: &Value, text: &str, on_text: impl FnMut(&str)) {
        let result = self.call("session/prompt", &prompt_params(thread, text), on_text);
        assert_eq!(result["stopReason"], "end_turn");
    }

    /// The time from the cancel to the end of the turn.
    pub fn cancel_at_first_text(&mut self, thread: &Value, text: &str) -> Duration {
        self.request("session/prompt", &prompt_params(thread, text));
        while !self.next_line().contains("\"agent_message_chunk\"") {}
        let start = Instant::now();
        self.send(&json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": thread}}));
        assert_eq!(self.response("session/prompt", |_| ())["stopReason"], "cancelled");
        start.elapsed()
    }

    /// When the first piece of the answer came.
    pub fn first_token(&mut self, thread: &Value) -> Instant {
        let mut first = None;
        self.prompt(thread, "hello", |line| {
            first = first.or(line.contains("\"ok\"").then(Instant::now));
        });
        first.expect("an answer")
    }
}

fn prompt_params(thread: &Value, text: &str) -> Value {
    json!({"sessionId": thread, "prompt": [{"type": "text", "text": text}]})
}

impl Drop for Client {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        signal(self.process.id(), Signal::TERM);
        self.process.wait().unwrap();
    }
}
