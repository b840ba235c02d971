//! This program as an ACP client of the daemon.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::Pin;
use std::process::Stdio;

use agent_client_protocol::v1::schema as wire;
use agent_client_protocol::{
    ConnectTo, ConnectionTo, Dispatch, Lines, Responder, UntypedMessage, UntypedRole, on_receive_dispatch,
};
use futures::future::LocalBoxFuture;
use futures::{SinkExt, StreamExt};
use omp_acp_base::disk::blocking;
use omp_acp_policy::surface;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec};

use super::project::{CurrentProject, Distance};
use super::{Failure, printable};
use crate::acp::listing::{ThreadFilter, ThreadRow};
use crate::thread::TurnState;

pub struct Transport {
    input: Pin<Box<dyn AsyncRead + Send>>,
    output: Pin<Box<dyn AsyncWrite + Send>>,
}

impl Transport {
    pub async fn dial(address: SocketAddr) -> Result<Self, Failure> {
        let stream = blocking(move |_| omp_acp_shim::handshake::dial(address, &[])).await?;
        stream.set_nonblocking(true)?;
        let (input, output) = tokio::net::TcpStream::from_std(stream)?.into_split();
        Ok(Self {
            input: Box::pin(input),
            output: Box::pin(output),
        })
    }

    /// Through a shim, so that the connection outlasts a restart of the daemon. The shim exits when its pipes close.
    /// With no `shim`, this program's own `bridge` command is the shim.
    pub fn bridged(shim: Option<&Path>, address: SocketAddr) -> Result<Self, Failure> {
        let own = omp_acp_base::platform::own_executable()?;
        let program = shim.unwrap_or(&own);
        let host = address.ip().to_string();
        let port = address.port().to_string();
        let mut command = tokio::process::Command::new(program);
        if shim.is_some() {
            command.args([&host, &port]);
        } else {
            command.args(["bridge", "--host", &host, "--port", &port]);
        }
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let child = command
            .spawn()
            .map_err(|error| format!("{}: {error}", program.display()))?;
        let input = child.stdout.ok_or("the shim has no pipes")?;
        let output = child.stdin.ok_or("the shim has no pipes")?;
        Ok(Self {
            input: Box::pin(input),
            output: Box::pin(output),
        })
    }

    fn lines(self) -> impl ConnectTo<UntypedRole> + 'static {
        let input = FramedRead::new(self.input, LinesCodec::new()).map(|line| line.map_err(io::Error::other));
        let output = FramedWrite::new(self.output, LinesCodec::new());
        Lines::new(SinkExt::<String>::sink_map_err(output, io::Error::other), input)
    }
}

pub enum Incoming {
    Update(Value),
    Permission(
        Box<wire::RequestPermissionRequest>,
        Responder<wire::RequestPermissionResponse>,
    ),
}

/// An initialized connection.
pub struct Daemon {
    pub engine: ConnectionTo<UntypedRole>,
    pub hello: wire::InitializeResponse,
}

pub type Inbox = mpsc::UnboundedReceiver<Incoming>;

/// Initializes a connection and runs `work` on it. `omp-acp status` shows `command` as the client's name.
pub async fn with_daemon<T>(
    transport: Transport,
    command: &str,
    work: impl AsyncFnOnce(&Daemon, Inbox) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut outcome = Err("the conversation has not begun".into());
    let slot = &mut outcome;
    let work: BoxedWork = Box::new(move |daemon, inbox| Box::pin(async move { *slot = work(&daemon, inbox).await }));
    run_engine(transport, command, work).await.map_err(explain)?;
    outcome
}

/// Boxed, so that the engine is compiled once and not for every command.
type BoxedWork<'a> = Box<dyn FnOnce(Daemon, Inbox) -> LocalBoxFuture<'a, ()> + 'a>;

async fn run_engine(
    transport: Transport,
    command: &str,
    work: BoxedWork<'_>,
) -> Result<(), agent_client_protocol::Error> {
    let (sender, inbox) = mpsc::unbounded_channel();
    let client = UntypedRole.builder().on_receive_dispatch(
        async move |dispatch: Dispatch, _| {
            match dispatch {
                Dispatch::Notification(message) if message.method == "session/update" => {
                    let _ = sender.send(Incoming::Update(message.params));
                }
                Dispatch::Notification(_) => {}
                Dispatch::Request(message, responder) => {
                    let request = serde_json::from_value(message.params)?;
                    let _ = sender.send(Incoming::Permission(request, responder.cast()));
                }
                Dispatch::Response(result, router) => router.route_with_result(result)?,
            }
            Ok(())
        },
        on_receive_dispatch!(),
    );
    let connected = client.connect_with(transport.lines(), async |engine| {
        let info = wire::Implementation::new(format!("omp-acp {command}"), env!("CARGO_PKG_VERSION"));
        let hello = wire::InitializeRequest::new(agent_client_protocol::schema::ProtocolVersion::V1).client_info(info);
        let hello = engine.send_request(hello).block_task().await?;
        work(Daemon { engine, hello }, inbox).await;
        Ok(())
    });
    connected.await
}

impl Daemon {
    pub async fn call<R: agent_client_protocol::JsonRpcRequest>(&self, request: R) -> Result<R::Response, Failure> {
        self.engine.send_request(request).block_task().await.map_err(explain)
    }

    /// One of our own methods.
    pub async fn ask<T: DeserializeOwned>(&self, method: &str, params: impl Serialize) -> Result<T, Failure> {
        let result = self.call(UntypedMessage::new(method, params)?).await?;
        Ok(serde_json::from_value(result)?)
    }

    pub async fn threads(&self, filter: ThreadFilter) -> Result<Vec<ThreadRow>, Failure> {
        self.ask(surface::THREADS, filter).await
    }

    /// The threads of the project that we are in: the busy ones, and then the newest first.
    pub async fn project_threads(&self) -> Result<Vec<(Distance, ThreadRow)>, Failure> {
        let here = std::env::current_dir()?;
        let all = self.threads(ThreadFilter::default()).await?;
        let near = blocking(move |disk| {
            let project = CurrentProject::around(here, disk);
            let mut distances = HashMap::new();
            let mut near = Vec::new();
            for row in all {
                let known = distances.entry(row.cwd.clone());
                if let Some(distance) = known.or_insert_with_key(|cwd| project.distance(cwd, disk)) {
                    near.push((*distance, row));
                }
            }
            near
        });
        Ok(near.await)
    }

    /// The project's thread that ranks lowest, and of equals the latest. If it is in another directory, stderr says so.
    pub async fn pick<Rank: Ord>(&self, rank: impl Fn(Distance, TurnState) -> Rank) -> Result<ThreadRow, Failure> {
        let threads = self.project_threads().await?;
        let latest = threads.first().map(|(_, row)| (row.id.clone(), row.cwd.clone()));
        let best = threads
            .into_iter()
            .min_by_key(|(distance, row)| rank(*distance, row.state));
        let (distance, row) = best.ok_or("this project has no thread yet")?;
        if distance != Distance::SameDirectory {
            eprintln!("omp-acp: the thread is in {}", printable(&row.cwd.to_string_lossy()));
        }
        if let Some((id, cwd)) = latest
            && cwd != row.cwd
        {
            eprintln!(
                "omp-acp: a later thread, {}, is in {}",
                printable(&id),
                printable(&cwd.to_string_lossy())
            );
        }
        Ok(row)
    }

    /// The thread whose id starts so.
    pub async fn find(&self, prefix: &str) -> Result<ThreadRow, Failure> {
        let anywhere = ThreadFilter {
            cwd: None,
            prefix: prefix.to_owned(),
        };
        let mut found = self.threads(anywhere).await?;
        match found.len() {
            0 => Err(format!("no thread's id starts with {prefix:?}. `omp-acp threads --all` lists them").into()),
            1 if !prefix.is_empty() => Ok(found.remove(0)),
            many => Err(format!("{many} threads have an id that starts with {prefix:?}. Give more of it").into()),
        }
    }
}

/// The daemon's own answer to a request.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub struct DaemonError(pub agent_client_protocol::Error);

fn explain(error: agent_client_protocol::Error) -> Failure {
    if agent_client_protocol::is_incoming_transport_closed(&error) {
        "the daemon closed the connection".into()
    } else {
        DaemonError(error).into()
    }
}
