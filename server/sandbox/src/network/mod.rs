//! A sandbox's only ways to the network: out through the daemon's proxy, and in at forwarded ports.

mod command;
mod forwards;
mod http;
pub mod inside;
mod listener;
mod messages;
mod namespace;
mod proxy;
mod route;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, Weak};

use omp_acp_base::util::Locked;
use omp_acp_policy::hosts::{Destination, HostPattern};
use omp_acp_policy::limits;
use omp_acp_policy::loopback::LoopbackHost;

use self::command::{Command, Commands};
use self::forwards::Forwards;
use self::messages::{COMMAND_VARIABLE, PROXY_PORT};
use self::namespace::Namespace;
use super::User;

const PROXY_VARIABLES: &[&str] = &[
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "YARN_HTTP_PROXY",
    "YARN_HTTPS_PROXY",
];
const OWN_LOOPBACK: &str = "localhost,127.0.0.1,::1,0.0.0.0";
const FIXED_VARIABLES: &[(&str, &str)] = &[
    ("NO_PROXY", OWN_LOOPBACK),
    ("no_proxy", OWN_LOOPBACK),
    ("NODE_USE_ENV_PROXY", "1"),
    // Otherwise git shows its credential only to a proxy that demands one.
    ("GIT_HTTP_PROXY_AUTHMETHOD", "basic"),
];

/// The daemon's side.
pub struct Network {
    allowed: Vec<HostPattern>,
    own_port: u16,
    user: Arc<dyn User>,
    commands: Mutex<Commands>,
    /// Of the sandbox that runs now, if one does.
    forwards: Mutex<Weak<Forwards>>,
    notes: Mutex<Vec<String>>,
}

/// Names one program in the questions about its hosts, and holds the answers that were given only for it.
pub struct ProxyLogin {
    network: Arc<Network>,
    command: Arc<Command>,
}

impl Network {
    pub fn new(allowed: Vec<HostPattern>, own_port: u16, user: Arc<dyn User>) -> Arc<Self> {
        Arc::new(Self {
            allowed,
            own_port,
            user,
            commands: Mutex::default(),
            forwards: Mutex::default(),
            notes: Mutex::default(),
        })
    }

    /// Serves a sandbox that has just been made, until the channel closes. Its other end goes to [`inside::start`].
    pub fn serve(self: &Arc<Self>, channel: UnixStream) -> io::Result<()> {
        let served = namespace::serve(self.clone(), namespace::unix_stream(channel.into())?);
        tokio::spawn(async move {
            if let Err(error) = served.await {
                tracing::debug!(%error, "a sandbox's network has ended");
            }
        });
        Ok(())
    }

    pub fn add_login(self: &Arc<Self>, label: &str) -> ProxyLogin {
        ProxyLogin {
            network: self.clone(),
            command: self.commands.locked().add(label),
        }
    }

    /// What has not been told yet, such as the hosts that were refused.
    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.notes.locked())
    }

    fn operator_allows(&self, destination: &Destination) -> bool {
        self.allowed.iter().any(|pattern| pattern.covers(destination))
    }

    fn namespace(&self) -> Option<Arc<Namespace>> {
        Some(self.forwards.locked().upgrade()?.namespace.clone())
    }

    fn note(&self, text: String) {
        let mut notes = self.notes.locked();
        if notes.len() < limits::NETWORK_NOTES && !notes.contains(&text) {
            notes.push(text);
        }
    }
}

impl ProxyLogin {
    /// The variables that point a program in the sandbox at the proxy.
    pub fn variables(&self) -> Vec<(String, String)> {
        let url = proxy::url(LoopbackHost::V4.with_port(PROXY_PORT), &self.command.id);
        let mut variables = vec![(COMMAND_VARIABLE.to_owned(), self.command.id.clone())];
        for name in PROXY_VARIABLES {
            variables.push(((*name).to_owned(), url.clone()));
        }
        for (name, value) in FIXED_VARIABLES {
            variables.push(((*name).to_owned(), (*value).to_owned()));
        }
        variables
    }
}

impl Drop for ProxyLogin {
    fn drop(&mut self) {
        for destination in self.command.open_questions() {
            self.network.note(format!(
                "The command ended before the user said whether it may reach {destination}. \
                 To ask again, run it with a longer timeout."
            ));
        }
        self.command.end();
    }
}
