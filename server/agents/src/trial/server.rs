//! The loopback address at which a trial's model answers.

use std::io;
use std::sync::Arc;

use omp_acp_base::platform;
use omp_acp_policy::limits;
use omp_acp_policy::loopback::LoopbackHost;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::ScriptedModel;

const MOST_HEADERS: usize = 64;
/// A trial has two runtimes and a subagent.
const MOST_CONNECTIONS: usize = 16;
const HEAD: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n";

pub struct ModelServer {
    listener: TcpListener,
    /// Starts each path. Other programs on the machine do not know it.
    prefix: String,
}

impl ModelServer {
    pub fn bind() -> io::Result<Self> {
        let listener = platform::listen(LoopbackHost::V4, 0)?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener: TcpListener::from_std(listener)?,
            prefix: format!("/{}", uuid::Uuid::now_v7().simple()),
        })
    }

    pub fn base_url(&self) -> io::Result<String> {
        Ok(format!("http://{}{}", self.listener.local_addr()?, self.prefix))
    }

    /// Answers until it is dropped.
    pub async fn serve(&self, model: &Arc<ScriptedModel>) -> io::Error {
        let mut answering = JoinSet::new();
        loop {
            let connection = match self.listener.accept().await {
                Ok((connection, _)) => connection,
                Err(error) => return error,
            };
            while answering.try_join_next().is_some() {}
            if answering.len() < MOST_CONNECTIONS {
                answering.spawn(answer(connection, self.prefix.clone(), model.clone()));
            }
        }
    }
}

async fn answer(mut connection: TcpStream, prefix: String, model: Arc<ScriptedModel>) -> io::Result<()> {
    let mut received = Vec::new();
    let body = loop {
        if let Some(body) = body_of(&received, &prefix)? {
            break body;
        }
        if connection.read_buf(&mut received).await? == 0 || received.len() > limits::FRAME_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
    };
    let events = model.answer(&String::from_utf8_lossy(body))?;
    connection.write_all(format!("{HEAD}{events}").as_bytes()).await
}

/// `None` until the whole request has come.
fn body_of<'a>(received: &'a [u8], prefix: &str) -> io::Result<Option<&'a [u8]>> {
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(start) = request.parse(received).map_err(io::Error::other)? else {
        return Ok(None);
    };
    let is_length = |header: &&httparse::Header| header.name.eq_ignore_ascii_case("content-length");
    let length = request.headers.iter().find(is_length);
    let length = length.and_then(|header| str::from_utf8(header.value).ok()?.parse::<usize>().ok());
    match (request.path, length) {
        (Some(path), Some(length)) if path.starts_with(prefix) => Ok(received[start..].get(..length)),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
