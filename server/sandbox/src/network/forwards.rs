//! Makes the servers in a sandbox reachable at ports of the machine's loopback.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex};

use omp_acp_base::util::Locked;
use omp_acp_policy::limits;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::listener::OwnListener;
use super::namespace::Namespace;
use super::{Network, route};

pub struct Forwards {
    pub namespace: Arc<Namespace>,
    /// By the port in the sandbox.
    open: Mutex<BTreeMap<u16, AbortOnDropHandle<()>>>,
    /// The machine's port that each was given, so that a server that restarts keeps its address.
    announced: Mutex<BTreeMap<u16, u16>>,
    wake: Notify,
}

impl Forwards {
    pub fn new(namespace: Arc<Namespace>) -> Self {
        Self {
            namespace,
            open: Mutex::default(),
            announced: Mutex::default(),
            wake: Notify::new(),
        }
    }

    pub fn look_soon(&self) {
        self.wake.notify_one();
    }

    /// Forwards the servers that last from one look to the next, which those of a test suite seldom do.
    /// It sleeps while nothing listens.
    pub async fn follow(&self, network: &Network) {
        let mut earlier = BTreeMap::new();
        loop {
            if earlier.is_empty() {
                self.wake.notified().await;
            }
            tokio::time::sleep(limits::SERVER_CHECK).await;
            let servers = self.namespace.servers();
            let ports: BTreeSet<u16> = servers.values().map(std::net::SocketAddr::port).collect();
            self.open.locked().retain(|port, _| ports.contains(port));
            for (inode, address) in &servers {
                if earlier.contains_key(inode) {
                    self.forward(address.port(), network);
                }
            }
            earlier = servers;
        }
    }

    fn forward(&self, port: u16, network: &Network) {
        let mut open = self.open.locked();
        if open.contains_key(&port) || open.len() >= limits::FORWARDED_PORTS {
            return;
        }
        let listener = match self.listen_for(port, network) {
            Ok(listener) => listener,
            Err(error) => return tracing::debug!(%error, port, "a sandbox's port cannot be forwarded"),
        };
        let namespace = self.namespace.clone();
        let carry = move |client| carry_in(namespace.clone(), port, client);
        let task = tokio::spawn(listener.serve(carry));
        open.insert(port, AbortOnDropHandle::new(task));
    }

    /// Announces the address, unless it is the one that this port had before.
    fn listen_for(&self, port: u16, network: &Network) -> io::Result<OwnListener> {
        let mut announced = self.announced.locked();
        if let Some(earlier) = announced.get(&port)
            && let Ok(listener) = OwnListener::open(*earlier)
        {
            return Ok(listener);
        }
        let listener = OwnListener::open(0)?;
        if announced.len() >= limits::REMEMBERED_FORWARDS {
            announced.pop_last();
        }
        announced.insert(port, listener.address.port());

        let news = format!("Port {port} in the sandbox is at http://{}", listener.address);
        if let Some(answers) = network.answers() {
            answers.user.tell(news);
        }
        Ok(listener)
    }
}

async fn carry_in(namespace: Arc<Namespace>, port: u16, client: TcpStream) {
    if let Some(address) = namespace.server_at(port)
        && let Ok(server) = namespace.connect(address).await
    {
        let _ = route::join(client, server).await;
    }
}
