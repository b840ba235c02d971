//! The thinnest possible editor, so that the times are the agent's.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use omp_acp_tests::{Asked, Signal, Value, json, signal};

pub struct Client {
    pub process: Child,
    pub spawned: Instant,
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
    pub fn call(&mut self, method: &str, params: &Value, mut on_text: impl FnMut(&str)) -> Value {
        self.last_id += 1;
        let request = json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params});
        self.process
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{request}\n").as_bytes())
            .unwrap();
        let mut line = String::new();
        loop {
            line.clear();
            assert!(
                self.output.read_line(&mut line).unwrap() > 0,
                "the agent exited during {method}"
            );
            if line.contains("\"agent_message_chunk\"") {
                on_text(&line);
            } else if line.contains("\"session/request_permission\"") {
                let asked: Value = serde_json::from_str(&line).unwrap();
                let answer = json!({"jsonrpc": "2.0", "id": asked["id"], "result": Asked::choice(&asked["params"], "allow_once")});
                writeln!(self.process.stdin.as_mut().unwrap(), "{answer}").unwrap();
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
        let result = self.call(
            "session/prompt",
            &json!({"sessionId": thread, "prompt": [{"type": "text", "text": text}]}),
            on_text,
        );
        assert_eq!(result["stopReason"], "end_turn");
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

impl Drop for Client {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        signal(self.process.id(), Signal::TERM);
        self.process.wait().unwrap();
    }
}
