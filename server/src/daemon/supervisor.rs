//! The socket on which ACP is served.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use omp_acp_base::disk::blocking;
use omp_acp_base::platform;
use omp_acp_policy::loopback::{LoopbackHost, NotLoopback};
use omp_acp_policy::proof::Secret;
use omp_acp_policy::switch::ServerEnabled;
use omp_acp_policy::{account, limits};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::admission;
use crate::acp::Server;

/// How many connections over the limit are told so at once. Any more are only closed.
const TURNED_AWAY: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error(
        "{0} is already in use. If that is omp-acp, `omp-acp status` shows it. \
         Otherwise stop that program, or choose another port with --port or OMP_ACP_SERVER_PORT"
    )]
    InUse(SocketAddr),
    #[error("the socket from the service manager is not served: {0}")]
    Inherited(#[from] NotLoopback),
    #[error("cannot listen: {0}")]
    Other(#[from] io::Error),
}

pub struct DaemonSocket {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl DaemonSocket {
    /// Takes the service manager's socket if there is one.
    pub fn open(_: ServerEnabled, host: LoopbackHost, port: u16) -> Result<Self, BindError> {
        let socket = match platform::inherited_listener()? {
            Some(inherited) => inherited,
            None => bind(host.with_port(port))?,
        };
        let address = socket.local_addr()?;
        LoopbackHost::try_from(address.ip())?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket: TcpListener::from_std(socket)?,
            address,
        })
    }

    /// Accepts until the server is closing, then waits for every connection.
    pub async fn serve(self, server: Arc<Server>, secret: Secret) {
        let secret = Arc::new(secret);
        let connections = TaskTracker::new();
        let served_permits = Arc::new(Semaphore::new(limits::CONNECTIONS));
        let refusal_permits = Arc::new(Semaphore::new(TURNED_AWAY));
        while let Some(accepted) = server.threads.closing.run_until_cancelled(self.socket.accept()).await {
            let (stream, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            if !self.is_own_account(&stream, peer).await {
                tracing::warn!(%peer, "closed a connection that is not from this account");
            } else if let Ok(permit) = served_permits.clone().try_acquire_owned() {
                let connection = admission::serve(stream, self.address, secret.clone(), server.clone());
                connections.spawn(async move {
                    connection.await;
                    drop(permit);
                });
            } else if let Ok(permit) = refusal_permits.clone().try_acquire_owned() {
                connections.spawn(async move {
                    admission::turn_away(stream).await;
                    drop(permit);
                });
            }
        }
        drop(self.socket);
        connections.close();
        connections.wait().await;
    }

    async fn is_own_account(&self, stream: &TcpStream, peer: SocketAddr) -> bool {
        let local = stream.local_addr().unwrap_or(self.address);
        let peer_account = blocking(move |disk| platform::peer_account(peer, local, disk)).await;
        account::admit(peer_account, rustix::process::geteuid().as_raw())
    }
}

/// For a daemon that will not start. While a connection waits, the service manager would start it again and again.
pub fn close_waiting_connections() {
    if let Ok(Some(socket)) = platform::inherited_listener()
        && socket.set_nonblocking(true).is_ok()
    {
        while let Ok((connection, _)) = socket.accept() {
            drop(connection);
        }
    }
}

#[expect(clippy::disallowed_methods, reason = "the one place that binds")]
fn bind(address: SocketAddr) -> Result<std::net::TcpListener, BindError> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // A restart must not wait for the old connections to time out.
    socket.set_reuse_address(true)?;
    match socket.bind(&address.into()).and_then(|()| socket.listen(1024)) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(BindError::InUse(address)),
        Err(error) => Err(error.into()),
        Ok(()) => Ok(socket.into()),
    }
}
