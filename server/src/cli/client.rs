//! This program as an ACP client of the daemon.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::Pin;
use std::process::Stdio;

use agent_client_protocol::v1::schema as wire;
use agent_client_protocol::{ConnectTo, ConnectionTo, Lines, UntypedRole};
use futures::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec};

use crate::store::blocking;

pub type Failure = Box<dyn Error + Send + Sync>;

pub struct Transport {
    input: Pin<Box<dyn AsyncRead + Send>>,
    output: Pin<Box<dyn AsyncWrite + Send>>,
}

impl Transport {
    pub async fn dial(address: SocketAddr) -> Result<Self, Failure> {
        let stream = blocking(move |_| omp_acp_shim::handshake::dial(address, &[])).await?;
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

pub async fn call<R: agent_client_protocol::JsonRpcRequest>(
    daemon: &ConnectionTo<UntypedRole>,
    request: R,
) -> Result<R::Response, agent_client_protocol::Error> {
    daemon.send_request(request).block_task().await
}

pub async fn initialize(
    daemon: &ConnectionTo<UntypedRole>,
    command: &str,
) -> Result<wire::InitializeResponse, agent_client_protocol::Error> {
    let info = wire::Implementation::new(format!("omp-acp {command}"), env!("CARGO_PKG_VERSION"));
    call(daemon, wire::InitializeRequest::new(agent_client_protocol::schema::ProtocolVersion::V1).client_info(info))
        .await
}

pub fn explain(error: agent_client_protocol::Error) -> Failure {
    match agent_client_protocol::is_incoming_transport_closed(&error) {
        true => "the daemon closed the connection".into(),
        false => error.message.into(),
    }
}
