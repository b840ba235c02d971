//! The network namespace of one running sandbox, as the daemon reaches it.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use omp_acp_base::platform;
use omp_acp_base::util::Locked;
use omp_acp_policy::hosts::Destination;
use omp_acp_policy::limits;
use omp_acp_policy::loopback::LoopbackHost;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::forwards::Forwards;
use super::messages::{Bridge, NetworkReport, NewSocket, OWN_PORTS, Ready};
use super::{Network, gateway, listener, proxy, route};
use crate::wire;

pub struct Namespace {
    table: Mutex<OwnedFd>,
    requests: mpsc::Sender<SocketRequest>,
}

struct SocketRequest {
    wanted: NewSocket,
    reply: oneshot::Sender<OwnedFd>,
}

impl Namespace {
    /// The servers that the sandbox's programs have started, by the socket's inode.
    pub fn servers(&self) -> BTreeMap<u32, SocketAddr> {
        let mut listeners = platform::listeners(&self.table.locked());
        listeners.retain(|_, address| !OWN_PORTS.contains(&address.port()));
        listeners
    }

    /// The address that leads to the server at this port.
    pub fn server_at(&self, port: u16) -> Option<SocketAddr> {
        let servers = self.servers().into_values();
        let address = servers.filter(|address| address.port() == port).min()?;
        Some(match address {
            SocketAddr::V4(any) if any.ip().is_unspecified() => LoopbackHost::V4.with_port(port),
            SocketAddr::V6(any) if any.ip().is_unspecified() => LoopbackHost::V6.with_port(port),
            exact => exact,
        })
    }

    pub async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let (reply, replied) = oneshot::channel();
        let wanted = NewSocket {
            is_ipv6: address.is_ipv6(),
        };
        // A request that is not taken drops its reply.
        let _ = self.requests.send(SocketRequest { wanted, reply }).await;
        let socket = replied.await.map_err(|_| io::Error::other("the sandbox has ended"))?;
        let socket = std::net::TcpStream::from(socket);
        socket.set_nonblocking(true)?;
        TcpSocket::from_std_stream(socket).connect(address).await
    }
}

/// Serves one sandbox until its first process ends.
pub async fn serve(network: Arc<Network>, channel: UnixStream) -> io::Result<()> {
    let (Ready, descriptors) = wire::receive(&channel).await?;
    let [proxy, gateway, table, stream] = exactly(descriptors)?;
    let proxy = tcp_listener(proxy)?;
    let gateway = tcp_listener(gateway)?;

    let (requests, taken_requests) = mpsc::channel(1);
    let table = Mutex::new(table);
    let namespace = Arc::new(Namespace { table, requests });
    let forwards = Arc::new(Forwards::new(namespace));
    *network.forwards.locked() = Arc::downgrade(&forwards);

    let serve_client = |stream| proxy::serve(network.clone(), stream);
    tokio::select! {
        ended = read_reports(&network, &forwards, &channel) => ended,
        ended = relay_requests(taken_requests, unix_stream(stream)?) => ended,
        () = listener::accept_all(&proxy, serve_client) => Ok(()),
        () = listener::accept_all(&gateway, |stream| gateway::relay(network.clone(), stream)) => Ok(()),
        () = forwards.follow(&network) => Ok(()),
    }
}

async fn relay_requests(mut requests: mpsc::Receiver<SocketRequest>, stream: UnixStream) -> io::Result<()> {
    while let Some(request) = requests.recv().await {
        wire::send(&stream, &request.wanted, &[]).await?;
        let (NewSocket { .. }, mut sockets) = wire::receive(&stream).await?;
        if let Some(socket) = sockets.pop() {
            let _ = request.reply.send(socket);
        }
    }
    Ok(())
}

async fn read_reports(network: &Arc<Network>, forwards: &Forwards, channel: &UnixStream) -> io::Result<()> {
    let mut bridges = JoinSet::new();
    loop {
        let (report, descriptors) = wire::receive(channel).await?;
        while bridges.try_join_next().is_some() {}
        match report {
            NetworkReport::Listening => forwards.look_soon(),
            NetworkReport::Connecting { port } => {
                // The stream is missing when the daemon is out of descriptors.
                if let Ok([stream]) = exactly(descriptors)
                    && bridges.len() < limits::SANDBOX_CONNECTIONS
                {
                    bridges.spawn(bridge(network.clone(), port, stream));
                }
            }
        }
    }
}

/// Joins a program's own socket to a port of the machine. Hanging up makes its `connect` fail as refused.
async fn bridge(network: Arc<Network>, port: u16, stream: OwnedFd) -> io::Result<()> {
    let stream = unix_stream(stream)?;
    let destination = Destination::localhost(port);
    // A program that waits for its own server to start must not bring up a question. An allowed port brings up
    // none, and may answer with no listener to be seen, as Docker's and Windows' do.
    if !network.operator_allows(&destination) && listener::on_localhost(port).is_empty() {
        return Ok(());
    }
    let server = tokio::select! {
        reached = route::reach(&network, &destination) => reached.map_err(io::Error::other)?,
        _ = wire::receive::<Bridge>(&stream) => return Ok(()),
    };
    wire::send(&stream, &Bridge, &[]).await?;
    let (Bridge, descriptors) = wire::receive(&stream).await?;
    drop(stream);
    let [client] = exactly(descriptors)?;
    let client = std::net::TcpStream::from(client);
    client.set_nonblocking(true)?;
    route::join(TcpStream::from_std(client)?, server).await
}

fn tcp_listener(descriptor: OwnedFd) -> io::Result<TcpListener> {
    let listener = std::net::TcpListener::from(descriptor);
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

pub fn unix_stream(descriptor: OwnedFd) -> io::Result<UnixStream> {
    let stream = std::os::unix::net::UnixStream::from(descriptor);
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream)
}

fn exactly<const COUNT: usize>(descriptors: Vec<OwnedFd>) -> io::Result<[OwnedFd; COUNT]> {
    let counted = descriptors.try_into();
    counted.map_err(|_| io::Error::other("a message from the sandbox has the wrong number of descriptors"))
}
