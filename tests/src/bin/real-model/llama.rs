//! llama.cpp's server, with one model.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use omp_acp_tests::{eventually, repository};

pub const CONTEXT: usize = 8192;

pub struct Llama {
    command: Command,
    process: Child,
    pub port: u16,
}

impl Llama {
    pub fn start(model: &Path, calls_tools: bool) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = Command::new("llama-server");
        command
            .arg("--model")
            .arg(model)
            .args(["--host", "127.0.0.1", "--port", &port.to_string(), "--jinja"]);
        command.args([
            "--ctx-size",
            &CONTEXT.to_string(),
            "--parallel",
            "1",
            "--temp",
            "0",
            "--seed",
            "1",
        ]);
        // On a CPU it is the slower way.
        command.args(["--flash-attn", "off"]);
        if calls_tools {
            command
                .arg("--chat-template-file")
                .arg(repository().join("tests/tools/real-model/tools.jinja"));
        }
        let log = std::fs::File::create(model.with_extension("log")).unwrap();
        let process = command.stdout(Stdio::null()).stderr(log).spawn().unwrap();
        let llama = Self { command, process, port };
        llama.await_health();
        llama
    }

    pub fn kill(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }

    pub fn start_again(&mut self) {
        self.process = self.command.spawn().unwrap();
        self.await_health();
    }

    pub fn is_generating(&self) -> bool {
        self.get("/slots").unwrap().contains("\"is_processing\":true")
    }

    fn await_health(&self) {
        eventually("the model is loaded", || {
            self.get("/health").filter(|answer| answer.contains("\"ok\""))
        });
    }

    fn get(&self, path: &str) -> Option<String> {
        let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", self.port)).ok()?, String::new());
        write!(
            stream,
            "GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n"
        )
        .ok()?;
        stream.read_to_string(&mut answer).ok().map(|_| answer)
    }
}

impl Drop for Llama {
    fn drop(&mut self) {
        self.kill();
    }
}
