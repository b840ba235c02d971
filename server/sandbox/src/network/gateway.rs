//! Joins a port in the sandbox to the process outside that has the keys.

use std::os::fd::AsRawFd;
use std::sync::Arc;

use omp_acp_base::util::Locked;
use omp_acp_policy::loopback::LoopbackHost;
use tokio::net::{TcpStream, UnixStream};

use super::Network;
use super::messages::GATEWAY_PORT;

/// The name of the gateway's socket in its folder.
pub const GATEWAY_SOCKET: &str = "gateway";

/// Where a program in the sandbox finds the gateway.
pub fn gateway_url() -> String {
    format!("http://{}", LoopbackHost::V4.with_port(GATEWAY_PORT))
}

pub async fn relay(network: Arc<Network>, mut client: TcpStream) {
    let Some(folder) = network.gateway.locked().clone() else {
        return;
    };
    // The folder's own path may be too long for the address of a socket.
    let address = format!("/proc/self/fd/{}/{GATEWAY_SOCKET}", folder.as_raw_fd());
    if let Ok(mut server) = UnixStream::connect(address).await
        && client.set_nodelay(true).is_ok()
    {
        let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
    }
}
