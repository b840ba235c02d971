//! The network's part in a sandbox's first process. It decides nothing, and copies no data.

use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::{io, thread};

use omp_acp_base::platform::{self, PendingConnect};
use omp_acp_base::util::Locked;
use omp_acp_policy::hosts::{Destination, Host, PROXY_PORT};
use omp_acp_policy::limits;
use omp_acp_policy::loopback::LoopbackHost;
use rustix::io::Errno;
use rustix::net::SocketType;
use socket2::{Domain, Socket, Type};

use super::messages::{Bridge, GATEWAY_PORT, NetworkReport, NewSocket, OWN_PORTS, Ready};
use crate::wire;

struct Daemon(Mutex<UnixStream>);

/// A program's `connect` to a port at which nothing listens in the sandbox.
struct Unanswered {
    call: PendingConnect,
    socket: OwnedFd,
    address: SocketAddr,
}

/// Starts threads that serve the channel. The calling thread, and all that it starts afterwards, is then under the
/// filter of system calls.
pub fn start(channel: UnixStream) -> io::Result<()> {
    platform::refuse_ways_out()?;

    let proxy = platform::listen(LoopbackHost::V4, PROXY_PORT)?;
    let gateway = platform::listen(LoopbackHost::V4, GATEWAY_PORT)?;
    let daemons_table = platform::open_socket_table()?;
    let (stream, daemons_stream) = UnixStream::pair()?;
    let descriptors = [
        proxy.as_fd(),
        gateway.as_fd(),
        daemons_table.as_fd(),
        daemons_stream.as_fd(),
    ];
    wire::send_blocking(&channel, &Ready, &descriptors)?;

    let daemon = Arc::new(Daemon(Mutex::new(channel)));
    let kept_open = daemon.clone();
    thread::Builder::new().spawn(move || {
        let _ = make_sockets(&stream);
        drop(kept_open);
    })?;

    // Where the kernel cannot show us these calls, the proxy is the only way out.
    let _ = watch_calls(daemon);
    Ok(())
}

fn make_sockets(stream: &UnixStream) -> io::Result<()> {
    loop {
        let (request, _) = wire::receive_blocking::<NewSocket>(stream)?;
        let family = if request.is_ipv6 { Domain::IPV6 } else { Domain::IPV4 };
        match Socket::new(family, Type::STREAM, None) {
            Ok(socket) => wire::send_blocking(stream, &request, &[socket.as_fd()])?,
            Err(_) => wire::send_blocking(stream, &request, &[])?,
        }
    }
}

fn watch_calls(daemon: Arc<Daemon>) -> io::Result<()> {
    let table = platform::open_socket_table()?;
    let told_of_listeners = daemon.clone();
    let on_listen = move || {
        let _ = told_of_listeners.report(&NetworkReport::Listening, &[]);
    };
    // Each thread that waits for an answer holds a copy.
    let waiting = Arc::new(());
    let on_connect = move |call| {
        let Some(connect) = Unanswered::of(call, &table) else {
            return;
        };
        if Arc::strong_count(&waiting) > limits::SANDBOX_CONNECTIONS {
            return;
        }
        let permit = waiting.clone();
        let daemon = daemon.clone();
        let _ = thread::Builder::new().spawn(move || {
            // After any failure the call goes on, and is refused.
            let _ = connect.offer_to(&daemon);
            drop(permit);
        });
    };
    platform::watch_socket_calls(on_listen, on_connect)
}

impl Daemon {
    fn report(&self, report: &NetworkReport, descriptors: &[BorrowedFd]) -> io::Result<()> {
        wire::send_blocking(&self.0.locked(), report, descriptors)
    }
}

impl Unanswered {
    /// Any other call goes on at once.
    fn of(call: PendingConnect, table: &OwnedFd) -> Option<Self> {
        let address = call.address()?;
        let destination = Destination::at(address.ip(), address.port()).ok()?;
        if *destination.host() != Host::Localhost || OWN_PORTS.contains(&address.port()) {
            return None;
        }
        // A resolver connects a UDP socket to each address, only to sort them.
        let socket = call.socket()?;
        if rustix::net::sockopt::socket_type(&socket) != Ok(SocketType::STREAM) {
            return None;
        }
        // Some programs call `connect` again to learn how the first call has ended.
        if matches!(rustix::net::getpeername(&socket), Ok(Some(_))) {
            return None;
        }
        let listeners = platform::listeners(table);
        if listeners.values().any(|listener| listener.port() == address.port()) {
            return None;
        }
        Some(Self { call, socket, address })
    }

    fn offer_to(self, daemon: &Daemon) -> io::Result<()> {
        let (stream, daemons_stream) = UnixStream::pair()?;
        let report = NetworkReport::Connecting {
            port: self.address.port(),
        };
        daemon.report(&report, &[daemons_stream.as_fd()])?;
        drop(daemons_stream);

        stream.set_read_timeout(Some(limits::WAITING_CLIENT_CHECK))?;
        while self.call.is_waiting() {
            match wire::receive_blocking::<Bridge>(&stream) {
                Ok(_) => return wire::send_blocking(&stream, &Bridge, &[self.connect()?.as_fd()]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Connects the program's socket to a listener that is made for it alone, and returns the far end.
    /// A socket of the machine's network must never get in: a program could connect it to any other address.
    fn connect(self) -> io::Result<TcpStream> {
        let host = LoopbackHost::try_from(self.address.ip().to_canonical()).map_err(io::Error::other)?;
        let listener = platform::listen(host, 0)?;
        socket2::SockRef::from(&listener).set_read_timeout(Some(limits::HOST_CONNECT))?;
        let stand_in = SocketAddr::new(self.address.ip(), listener.local_addr()?.port());

        let result = rustix::net::connect(&self.socket, &stand_in);
        if let Err(error) = result
            && error != Errno::INPROGRESS
        {
            return Err(error.into());
        }
        let own_address = SocketAddr::try_from(rustix::net::getsockname(&self.socket)?)?;
        let accepted = listener.accept();
        drop(listener);
        self.call.finish(result);

        let (far_end, peer) = accepted?;
        if peer.port() != own_address.port() {
            return Err(io::Error::other("another program connected first"));
        }
        Ok(far_end)
    }
}
