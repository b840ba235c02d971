//! The daemon's hold on the network inside one running sandbox.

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

use super::command::Command;
use super::forwards::Forwards;
use super::messages::{Bridge, NewSocket, PROXY_PORT, Ready, Report};
use super::{Network, listener, proxy, route};
use crate::wire;

pub struct Interior {
    table: Mutex<OwnedFd>,
    orders: mpsc::Sender<Order>,
}

struct Order {
    wanted: NewSocket,
    reply: oneshot::Sender<OwnedFd>,
}

impl Interior {
    /// The servers that the sandbox's programs have started, by the socket's inode.
    pub fn servers(&self) -> BTreeMap<u32, SocketAddr> {
        let mut listeners = platform::listeners(&self.table.locked());
        listeners.retain(|_, address| address.port() != PROXY_PORT);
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
        // An order that is not taken drops its reply.
        let _ = self.orders.send(Order { wanted, reply }).await;
        let socket = replied.await.map_err(|_| io::Error::other("the sandbox has ended"))?;
        let socket = std::net::TcpStream::from(socket);
        socket.set_nonblocking(true)?;
        TcpSocket::from_std_stream(socket).connect(address).await
    }
}

/// Serves one sandbox until its first process ends.
pub async fn serve(network: Arc<Network>, channel: UnixStream) -> io::Result<()> {
    let (Ready, descriptors) = wire::receive(&channel).await?;
    let [proxy, table, line] = exactly(descriptors)?;
    let proxy = std::net::TcpListener::from(proxy);
    proxy.set_nonblocking(true)?;
    let proxy = TcpListener::from_std(proxy)?;

    let (orders, taken_orders) = mpsc::channel(1);
    let table = Mutex::new(table);
    let interior = Arc::new(Interior { table, orders });
    let forwards = Arc::new(Forwards::new(interior));
    *network.forwards.locked() = Arc::downgrade(&forwards);

    let serve_client = |stream| proxy::serve(network.clone(), stream);
    tokio::select! {
        ended = read_reports(&network, &forwards, &channel) => ended,
        ended = pass_orders(taken_orders, unix_stream(line)?) => ended,
        () = listener::accept_all(&proxy, serve_client) => Ok(()),
        () = forwards.follow(&network) => Ok(()),
    }
}

async fn pass_orders(mut orders: mpsc::Receiver<Order>, line: UnixStream) -> io::Result<()> {
    while let Some(order) = orders.recv().await {
        wire::send(&line, &order.wanted, &[]).await?;
        let (NewSocket { .. }, mut sockets) = wire::receive(&line).await?;
        if let Some(socket) = sockets.pop() {
            let _ = order.reply.send(socket);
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
            Report::Listening => forwards.look_soon(),
            Report::Connecting { port, command } => {
                // The line is missing when the daemon is out of descriptors.
                if let Ok([line]) = exactly(descriptors)
                    && bridges.len() < limits::SANDBOX_CONNECTIONS
                {
                    let command = network.commands.locked().find(command.as_deref());
                    bridges.spawn(bridge(network.clone(), command, port, line));
                }
            }
        }
    }
}

/// Joins a program's own socket to a port of the machine. Hanging up makes its `connect` fail as refused.
async fn bridge(network: Arc<Network>, command: Arc<Command>, port: u16, line: OwnedFd) -> io::Result<()> {
    let line = unix_stream(line)?;
    let destination = Destination::localhost(port);
    // A program that waits for its own server to start must not bring up a question. An allowed port brings up
    // none, and may answer with no listener to be seen, as Docker's and Windows' do.
    if !network.operator_allows(&destination) && listener::on_localhost(port).is_empty() {
        return Ok(());
    }
    let server = tokio::select! {
        reached = route::reach(&network, &command, &destination) => reached.map_err(io::Error::other)?,
        _ = wire::receive::<Bridge>(&line) => return Ok(()),
    };
    wire::send(&line, &Bridge, &[]).await?;
    let (Bridge, descriptors) = wire::receive(&line).await?;
    drop(line);
    let [client] = exactly(descriptors)?;
    let client = std::net::TcpStream::from(client);
    client.set_nonblocking(true)?;
    route::join(TcpStream::from_std(client)?, server).await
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
