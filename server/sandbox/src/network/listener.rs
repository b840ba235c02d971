//! Listeners on loopback, and which of the machine's are ours.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::platform;
use omp_acp_base::util::Locked;
use omp_acp_policy::loopback::LoopbackHost;
use omp_acp_policy::{account, limits};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

/// Of all threads, because no sandbox may reach another's server or proxy either.
static OWN_PORTS: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());

/// A listener on the machine's loopback that no sandbox can reach.
pub struct OwnListener {
    socket: TcpListener,
    pub address: SocketAddr,
}

/// Only the user may connect to an [`OwnListener`]. On WSL their browser is a Windows program.
fn is_user(peer: SocketAddr, local: SocketAddr, disk: Disk) -> bool {
    let peer_account = platform::peer_account(peer, local, disk);
    if account::admit(peer_account, rustix::process::geteuid().as_raw()) {
        return true;
    }
    account::may_be_windows(peer_account) && platform::is_wsl(disk)
}

pub fn is_own_port(port: u16) -> bool {
    OWN_PORTS.locked().contains(&port)
}

/// The inodes of the machine's listeners that `localhost:PORT` leads to.
pub fn on_localhost(port: u16) -> BTreeSet<u32> {
    let listeners = match platform::open_socket_table() {
        Ok(table) => platform::listeners(&table),
        Err(_) => BTreeMap::new(),
    };
    let mut inodes = BTreeSet::new();
    for (inode, address) in listeners {
        let is_localhost = address.ip().is_unspecified() || LoopbackHost::try_from(address.ip()).is_ok();
        if is_localhost && address.port() == port {
            inodes.insert(inode);
        }
    }
    inodes
}

impl OwnListener {
    /// Port 0 is any free one.
    pub fn open(port: u16) -> io::Result<Self> {
        let socket = platform::listen(LoopbackHost::V4, port)?;
        socket.set_nonblocking(true)?;
        let socket = TcpListener::from_std(socket)?;
        let address = socket.local_addr()?;
        OWN_PORTS.locked().insert(address.port());
        Ok(Self { socket, address })
    }

    /// Like [`accept_all`], but hangs up on all but the user.
    pub async fn serve<F>(self, serve: impl Fn(TcpStream) -> F + Clone + Send + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let local = self.address;
        accept_all(&self.socket, move |client| {
            let serve = serve.clone();
            async move {
                let Ok(peer) = client.peer_addr() else {
                    return;
                };
                if blocking(move |disk| is_user(peer, local, disk)).await {
                    serve(client).await;
                }
            }
        })
        .await;
    }
}

impl Drop for OwnListener {
    fn drop(&mut self) {
        OWN_PORTS.locked().remove(&self.address.port());
    }
}

/// Serves each connection until this future is dropped. Those above the limit wait in the kernel's queue.
pub async fn accept_all<F>(listener: &TcpListener, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let permits = Arc::new(Semaphore::new(limits::SANDBOX_CONNECTIONS));
    let mut connections = JoinSet::new();
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((client, _)) = listener.accept().await else {
            // The daemon is out of descriptors for now.
            tokio::time::sleep(limits::WAITING_CLIENT_CHECK).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let served = serve(client);
        connections.spawn(async move {
            served.await;
            drop(permit);
        });
    }
}
