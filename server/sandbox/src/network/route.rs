//! The one decision that every connection out of a sandbox goes through, and the connection itself.

use std::io;
use std::net::{IpAddr, SocketAddr};

use futures::stream::{FuturesUnordered, StreamExt};
use omp_acp_policy::hosts::{Destination, Host, Resolved};
use omp_acp_policy::limits;
use omp_acp_policy::loopback::LoopbackHost;
use omp_acp_policy::refusal::Refusal;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpStream;

use super::{Network, listener};

#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error(transparent)]
    Refused(Refusal),
    #[error("this port is omp-acp's own")]
    OwnPort,
    #[error("this turn has asked for too many hosts")]
    TooManyHosts,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreached {
    #[error("The sandbox denied a connection to {0}: {1}.")]
    Denied(Destination, Denial),
    #[error("{0} is allowed, but cannot be reached: {1}.")]
    Failed(Destination, io::Error),
}

pub async fn reach(network: &Network, wanted: &Destination) -> Result<TcpStream, Unreached> {
    let route = Route { network };
    match wanted.host() {
        Host::Name(name) => route.to_name(name, wanted).await,
        Host::Address(address) => route.to_addresses(&[*address], wanted).await,
        Host::Localhost => route.to_localhost(wanted).await,
    }
}

/// Copies both ways until both have ended.
pub async fn join(mut client: TcpStream, mut server: TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let size = limits::RELAY_BUFFER_BYTES;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, size, size).await?;
    Ok(())
}

struct Route<'a> {
    network: &'a Network,
}

impl Route<'_> {
    /// A lookup can carry data out, so it comes after the answer. It is made once, so the name cannot change sides.
    async fn to_name(&self, name: &str, wanted: &Destination) -> Result<TcpStream, Unreached> {
        let failed = |error| Unreached::Failed(wanted.clone(), error);
        self.allow(wanted).await?;
        let found = tokio::net::lookup_host((name, wanted.port())).await.map_err(failed)?;
        let addresses: Vec<IpAddr> = found
            .take(limits::HOST_ADDRESSES)
            .map(|found| found.ip().to_canonical())
            .collect();
        let mut own = addresses.clone();
        own.retain(|address| is_own_address(*address));

        match Resolved::among(&addresses, &own) {
            Resolved::Public(public) => dial(&public, wanted.port()).await.map_err(failed),
            Resolved::Nothing => Err(failed(io::Error::other("the name has no address"))),
            Resolved::Private(address) => {
                let private = Destination::at(address, wanted.port())
                    .map_err(io::Error::other)
                    .map_err(failed)?;
                if *private.host() == Host::Localhost {
                    return self.to_localhost(&private).await;
                }
                self.to_addresses(&[address], &private).await
            }
        }
    }

    /// A server in the sandbox comes before one of the machine.
    async fn to_localhost(&self, wanted: &Destination) -> Result<TcpStream, Unreached> {
        if let Some(namespace) = self.network.namespace()
            && let Some(address) = namespace.server_at(wanted.port())
        {
            let connected = namespace.connect(address).await;
            return connected.map_err(|error| Unreached::Failed(wanted.clone(), error));
        }
        self.to_addresses(&[LoopbackHost::V4.ip(), LoopbackHost::V6.ip()], wanted)
            .await
    }

    async fn to_addresses(&self, addresses: &[IpAddr], wanted: &Destination) -> Result<TcpStream, Unreached> {
        self.refuse_own_port(addresses, wanted)?;
        self.allow(wanted).await?;
        // We may have taken the port while the question was open.
        self.refuse_own_port(addresses, wanted)?;
        let connected = dial(addresses, wanted.port()).await;
        connected.map_err(|error| Unreached::Failed(wanted.clone(), error))
    }

    fn refuse_own_port(&self, addresses: &[IpAddr], wanted: &Destination) -> Result<(), Unreached> {
        let port = wanted.port();
        let is_own_port = self.network.own_port == port || listener::is_own_port(port);
        if is_own_port && addresses.iter().any(IpAddr::is_loopback) {
            return Err(Unreached::Denied(wanted.clone(), Denial::OwnPort));
        }
        Ok(())
    }

    async fn allow(&self, wanted: &Destination) -> Result<(), Unreached> {
        if self.network.operator_allows(wanted) {
            return Ok(());
        }
        let answer = match self.network.answers() {
            Some(answers) => answers.may_reach(wanted).await,
            None => Err(Denial::Refused(Refusal::Unattended)),
        };
        answer.map_err(|denial| Unreached::Denied(wanted.clone(), denial))
    }
}

/// Only an address of this machine can be bound. In doubt it counts as one.
fn is_own_address(address: IpAddr) -> bool {
    let address = SocketAddr::new(address, 0);
    let Ok(socket) = Socket::new(Domain::for_address(address), Type::STREAM, None) else {
        return true;
    };
    #[expect(clippy::disallowed_methods, reason = "this socket never listens")]
    let bound = socket.bind(&address.into());
    !bound.is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
}

/// Tries the next address when the last has failed or is slow, and takes the first that answers.
async fn dial(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let mut untried = addresses.iter();
    let mut attempts = FuturesUnordered::new();
    let mut first_error = None;
    loop {
        if let Some(address) = untried.next() {
            attempts.push(tokio::time::timeout(
                limits::HOST_CONNECT,
                TcpStream::connect((*address, port)),
            ));
        }
        let Ok(ended) = tokio::time::timeout(limits::NEXT_ADDRESS, attempts.next()).await else {
            continue;
        };
        let error = match ended {
            Some(Ok(Ok(stream))) => return Ok(stream),
            Some(Ok(Err(error))) => error,
            Some(Err(late)) => late.into(),
            None => return Err(first_error.unwrap_or_else(|| io::ErrorKind::AddrNotAvailable.into())),
        };
        first_error.get_or_insert(error);
    }
}
