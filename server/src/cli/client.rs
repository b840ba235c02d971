//! This program as an ACP client of the daemon.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::Pin;
use std::process::Stdio;

use agent_client_protocol::{ConnectTo, ConnectionTo, Lines, UntypedMessage, UntypedRole};
use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec};

use crate::util::blocking;

pub type Failure = Box<dyn Error + Send + Sync>;

pub struct Transport {
    input: Pin<Box<dyn AsyncRead + Send>>,
    output: Pin<Box<dyn AsyncWrite + Send>>,
}

impl Transport {
    pub async fn dial(address: SocketAddr) -> Result<Self, Failure> {
        let stream = blocking(move || omp_acp_shim::handshake::dial(address, &[])).await?;
        stream.set_nonblocking(true)?;
        let (input, output) = tokio::net::TcpStream::from_std(stream)?.into_split();
        Ok(Self { input: Box::pin(input), output: Box::pin(output) })
    }

    /// The shim exits when its pipes close.
    pub fn through(shim: &Path, address: SocketAddr) -> Result<Self, Failure> {
        let mut command = tokio::process::Command::new(shim);
        command.args([address.ip().to_string(), address.port().to_string()]).process_group(0);
        let shim = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|error| format!("{}: {error}", shim.display()))?;
        let (input, output) = shim.stdout.zip(shim.stdin).ok_or("the shim has no pipes")?;
        Ok(Self { input: Box::pin(input), output: Box::pin(output) })
    }

    pub fn lines(self) -> impl ConnectTo<UntypedRole> + 'static {
        let output =
            SinkExt::<String>::sink_map_err(FramedWrite::new(self.output, LinesCodec::new()), io::Error::other);
        Lines::new(output, FramedRead::new(self.input, LinesCodec::new()).map(|line| line.map_err(io::Error::other)))
    }
}

pub async fn call(
    daemon: &ConnectionTo<UntypedRole>,
    method: &str,
    params: Value,
) -> Result<Value, agent_client_protocol::Error> {
    daemon.send_request(UntypedMessage::new(method, params)?).block_task().await
}

pub async fn initialize(
    daemon: &ConnectionTo<UntypedRole>,
    command: &str,
) -> Result<Value, agent_client_protocol::Error> {
    let info = json!({"name": format!("omp-acp {command}"), "version": env!("CARGO_PKG_VERSION")});
    call(daemon, "initialize", json!({"protocolVersion": 1, "clientInfo": info})).await
}

pub fn explain(error: agent_client_protocol::Error) -> Failure {
    match agent_client_protocol::is_incoming_transport_closed(&error) {
        true => "the daemon closed the connection".into(),
        false => error.message.into(),
    }
}
