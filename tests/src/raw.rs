//! A bare socket, for what no well-behaved client would send.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::PATIENCE;

pub struct Raw(pub BufReader<TcpStream>);

impl Raw {
    pub fn dial(port: u16) -> Self {
        Self::over(TcpStream::connect(("127.0.0.1", port)).unwrap())
    }

    pub fn over(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let _ = self.0.get_mut().write_all(bytes.as_ref());
        self
    }

    #[expect(
        clippy::needless_pass_by_value,
        reason = "callers write `json!` in place, as for `Editor::send`"
    )]
    pub fn request(&mut self, id: u64, method: &str, params: Value) -> &mut Self {
        self.send(format!(
            "{{\"jsonrpc\":\"2.0\",\"id\":{id},\"method\":\"{method}\",\"params\":{params}}}\n"
        ))
    }

    /// `None` once the other end has closed.
    pub fn message(&mut self) -> Option<Value> {
        let mut line = String::new();
        match self.0.read_line(&mut line) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("neither an answer nor a close"),
            Ok(0) | Err(_) => None,
            Ok(_) => Some(serde_json::from_str(&line).unwrap()),
        }
    }

    pub fn response(&mut self) -> Value {
        std::iter::from_fn(|| self.message())
            .find(|message| message["method"].is_null())
            .expect("a response")
    }

    pub fn initialized(mut self) -> Self {
        assert_eq!(
            self.request(0, "initialize", json!({"protocolVersion": 1})).response()["result"]["protocolVersion"],
            1
        );
        self
    }
}
