//! A sandbox's only ways to the network: out through the daemon's proxy and the gateway, and in at forwarded ports.

mod answers;
mod forwards;
mod gateway;
mod http;
pub mod inside;
mod listener;
mod messages;
mod namespace;
mod proxy;
mod route;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, Weak};

use omp_acp_base::util::Locked;
use omp_acp_policy::hosts::{Destination, HostPattern, PROXY_PORT};
use omp_acp_policy::loopback::LoopbackHost;

use self::answers::Answers;
use self::forwards::Forwards;
pub use self::gateway::{GATEWAY_SOCKET, gateway_url};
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
];

/// The daemon's side.
pub struct Network {
    allowed: Vec<HostPattern>,
    own_port: u16,
    /// `None` until a turn begins, and nobody is asked until then.
    answers: Mutex<Option<Arc<Answers>>>,
    /// The folder of the gateway's socket.
    gateway: Mutex<Option<Arc<File>>>,
    /// Of the sandbox that runs now, if one does.
    forwards: Mutex<Weak<Forwards>>,
}

impl Network {
    pub fn new(allowed: Vec<HostPattern>, own_port: u16) -> Arc<Self> {
        Arc::new(Self {
            allowed,
            own_port,
            answers: Mutex::default(),
            gateway: Mutex::default(),
            forwards: Mutex::default(),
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

    pub fn serve_user(&self, user: Arc<dyn User>) {
        *self.answers.locked() = Some(Arc::new(Answers::new(user)));
    }

    pub fn use_gateway(&self, folder: Arc<File>) {
        *self.gateway.locked() = Some(folder);
    }

    fn answers(&self) -> Option<Arc<Answers>> {
        self.answers.locked().clone()
    }

    fn operator_allows(&self, destination: &Destination) -> bool {
        self.allowed.iter().any(|pattern| pattern.covers(destination))
    }

    fn namespace(&self) -> Option<Arc<Namespace>> {
        Some(self.forwards.locked().upgrade()?.namespace.clone())
    }
}

/// The variables that point a program in the sandbox at the proxy.
pub fn variables() -> Vec<(String, String)> {
    let url = format!("http://{}", LoopbackHost::V4.with_port(PROXY_PORT));
    let java =
        ["http", "https"].map(|scheme| format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={PROXY_PORT}"));
    let mut variables = vec![("JAVA_TOOL_OPTIONS".to_owned(), java.join(" "))];
    for name in PROXY_VARIABLES {
        variables.push(((*name).to_owned(), url.clone()));
    }
    for (name, value) in FIXED_VARIABLES {
        variables.push(((*name).to_owned(), (*value).to_owned()));
    }
    variables
}
