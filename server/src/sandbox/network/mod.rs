//! A sandbox's only ways to the network: out through the daemon's proxy, and in at forwarded ports.

pub mod inside;

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};

use omp_acp_policy::hosts::HostPattern;

use super::User;

/// The daemon's side.
pub struct Network;

/// Names one program in the questions about its hosts, and holds the answers that were given only for it.
pub struct Pass;

impl Network {
    pub fn new(allowed: Vec<HostPattern>, own_port: Arc<OnceLock<u16>>, user: Arc<dyn User>) -> Arc<Self> {
        Arc::new(Self)
    }

    /// Serves a sandbox that has just been made, until the channel closes. Its other end goes to [`inside::start`].
    pub fn serve(self: &Arc<Self>, channel: UnixStream) -> io::Result<()> {
        Ok(())
    }

    pub fn pass(self: &Arc<Self>, label: &str) -> Pass {
        Pass
    }

    /// Lets the sandbox reach this port of the machine's loopback unasked. It is for a server of the runtime's own.
    pub fn open_port(&self, port: u16) {}

    /// What the model has not been told yet: the hosts that were refused, and the ports that are forwarded.
    pub fn take_notes(&self) -> Vec<String> {
        Vec::new()
    }
}

impl Pass {
    /// The variables that point a program in the sandbox at the proxy.
    pub fn variables(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// The URL of a proxy for a process outside the sandbox, which works while this pass lasts.
    pub async fn proxy_for_runtime(&self) -> io::Result<String> {
        todo!()
    }
}
