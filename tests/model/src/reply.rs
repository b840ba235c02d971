//! One scripted answer.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

type Compute = Arc<dyn Fn(&Value) -> Reply + Send + Sync>;

#[derive(Clone)]
enum Piece {
    /// The JSON of a delta.
    Delta(String),
    Call(String, Value),
    Wait(Gate),
    /// After a pause, the time of sending.
    Clock(Duration),
}

#[derive(Clone, Default)]
pub struct Reply {
    pieces: Vec<Piece>,
    cut: bool,
    failure: Option<(u16, String)>,
    computed: Option<Compute>,
}

/// Holds an answer at one point until it is opened.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    fn wait(&self) {
        drop(self.0.1.wait_while(self.0.0.lock().unwrap(), |is_open| !*is_open));
    }
}

impl Reply {
    pub fn text(text: &str) -> Self {
        Self::default().then(text)
    }

    pub fn thought(text: &str) -> Self {
        Self::default().raw(&json!({"reasoning_content": text}).to_string())
    }

    pub fn call(tool: &str, arguments: Value) -> Self {
        Self::default().and_call(tool, arguments)
    }

    pub fn error(status: u16, reason: &str) -> Self {
        Self {
            failure: Some((status, reason.to_owned())),
            ..Self::default()
        }
    }

    /// A reply that depends on the request.
    pub fn from(compute: impl Fn(&Value) -> Self + Send + Sync + 'static) -> Self {
        Self {
            computed: Some(Arc::new(compute)),
            ..Self::default()
        }
    }

    pub fn then(self, text: &str) -> Self {
        self.raw(&json!({"content": text}).to_string())
    }

    /// A delta as JSON text, which can hold half a surrogate pair.
    pub fn raw(self, delta: &str) -> Self {
        self.with(Piece::Delta(delta.to_owned()))
    }

    pub fn and_call(self, tool: &str, arguments: Value) -> Self {
        self.with(Piece::Call(tool.to_owned(), arguments))
    }

    pub fn wait(self, gate: &Gate) -> Self {
        self.with(Piece::Wait(gate.clone()))
    }

    /// Pauses, then says when it is sent: microseconds since 1970, and a space.
    pub fn then_the_time(self, pause: Duration) -> Self {
        self.with(Piece::Clock(pause))
    }

    /// Ends as an answer does that has reached the token limit.
    pub fn cut(self) -> Self {
        Self { cut: true, ..self }
    }

    fn with(mut self, piece: Piece) -> Self {
        self.pieces.push(piece);
        self
    }

    pub(crate) fn send(self, request: tiny_http::Request, body: &Value) -> io::Result<()> {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        if let Some(compute) = self.computed {
            return compute(body).send(request, body);
        }
        if let Some((status, reason)) = self.failure {
            let error = json!({"error": {"message": reason}}).to_string();
            let soon = tiny_http::Header::from_bytes("retry-after-ms", "1").expect("a valid header");
            return request.respond(
                tiny_http::Response::from_string(error)
                    .with_status_code(status)
                    .with_header(soon),
            );
        }
        let mut output = request.into_writer();
        output.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n")?;
        let mut event = |data: &str| {
            output
                .write_all(format!("{:x}\r\ndata: {data}\n\n\r\n", data.len() + 8).as_bytes())
                .and_then(|()| output.flush())
        };
        let choice = |delta: &str| format!(r#"{{"id":"scripted","choices":[{{"index":0,"delta":{delta}}}]}}"#);
        let mut calls = 0;
        for piece in self.pieces {
            match piece {
                Piece::Delta(delta) => event(&choice(&delta))?,
                Piece::Wait(gate) => gate.wait(),
                Piece::Clock(pause) => {
                    std::thread::sleep(pause);
                    event(&choice(&format!(
                        r#"{{"content":"{} "}}"#,
                        UNIX_EPOCH.elapsed().unwrap_or_default().as_micros()
                    )))?;
                }
                Piece::Call(name, arguments) => {
                    let id = format!("call_{}", CALLS.fetch_add(1, Ordering::Relaxed));
                    let function = json!({"name": name, "arguments": arguments.to_string()});
                    event(&choice(
                        &json!({"tool_calls": [{"index": calls, "id": id, "type": "function", "function": function}]})
                            .to_string(),
                    ))?;
                    calls += 1;
                }
            }
        }
        let reason = match calls {
            _ if self.cut => "length",
            0 => "stop",
            _ => "tool_calls",
        };
        let usage = json!({"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110});
        event(
            &json!({"id": "scripted", "choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage})
                .to_string(),
        )?;
        event("[DONE]")?;
        output.write_all(b"0\r\n\r\n").and_then(|()| output.flush())
    }
}
