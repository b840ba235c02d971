//! The one OMP outside, which has the keys. It makes the model's requests, and runs the MCP servers.
//!
//! It starts in an empty directory, and is never given a prompt.

use std::convert::Infallible;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use agent_client_protocol::v1::schema as wire;
use omp_acp_base::disk::blocking;
use omp_acp_base::store::create_private;
use omp_acp_base::util::Locked;
use omp_acp_policy::limits;
use omp_acp_policy::profile::{Loads, Profile};
use omp_acp_sandbox::{GATEWAY_SOCKET, Sandbox, gateway_url};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio_util::sync::DropGuard;

use crate::contract::{Agent, Executable, Opening, RuntimeContext, RuntimeError};
use crate::omp::launch_options::LaunchOptions;
use crate::omp::{Omp, TRIAL, start};
use crate::pi_rpc::RpcRuntime;
use crate::startup::{Place, Spec, Startup};

/// Each lasts as long as a runtime uses it.
#[derive(Default)]
pub struct Gateways(Mutex<Vec<Weak<Gateway>>>);

pub struct Gateway {
    pub runtime: Arc<RpcRuntime>,
    pub executable: Executable,
    scratch: PathBuf,
    sockets: Mutex<Vec<SandboxSocket>>,
    _ends_runtime: DropGuard,
}

/// Each sandbox has a socket of its own, so it is known whose a request is.
struct SandboxSocket {
    sandbox: Weak<Sandbox>,
    path: PathBuf,
    folder: Arc<File>,
}

/// What an OMP inside needs in order to work as the user's would.
#[derive(Deserialize)]
pub struct Description {
    /// The user's settings that are no credentials, each with the parts of its name.
    pub settings: Vec<(Vec<String>, Value)>,
    pub providers: Vec<String>,
    /// The other providers. OMP would ask some of them for their models, even with no key.
    pub unused: Vec<String>,
    /// The provider and the definition of the model that a thread starts with.
    pub first: (String, Value),
}

impl Gateways {
    /// One that has the variables and the files of the user's that this start has.
    pub async fn get(&self, omp: &Omp, startup: &Startup) -> Result<Arc<Gateway>, RuntimeError> {
        let mut known = self.0.lock().await;
        known.retain(|gateway| gateway.strong_count() > 0);
        if let Some(gateway) = known
            .iter()
            .filter_map(Weak::upgrade)
            .find(|gateway| gateway.fits(startup))
        {
            return Ok(gateway);
        }
        let gateway = Arc::new(Gateway::start(omp, startup).await?);
        known.push(Arc::downgrade(&gateway));
        Ok(gateway)
    }
}

impl Gateway {
    async fn start(omp: &Omp, like: &Startup) -> Result<Self, RuntimeError> {
        let (agent, empty, environment) = (omp.clone(), like.empty.clone(), like.spec.environment.clone());
        let startup = blocking(move |disk| {
            let spec = Spec {
                place: Place::new(empty, Vec::new(), disk),
                profile: Profile::Untrusted,
                environment,
                ..Spec::default()
            };
            agent.startup(Arc::new(spec), disk)
        });
        let context = Arc::new(RuntimeContext::new(omp.host.clone(), Arc::new(startup.await?)));
        let ends_runtime = context.stop.clone().drop_guard();
        let outside = start::outside(omp, &LaunchOptions::GATEWAY, &context).await?;
        let executable = outside.runtime.await_hello(&TRIAL).await?.clone();

        outside.runtime.guard.run(json!({"type": "serveGateway"})).await?;
        Ok(Self {
            runtime: outside.runtime,
            executable,
            scratch: outside.scratch,
            sockets: Mutex::default(),
            _ends_runtime: ends_runtime,
        })
    }

    fn fits(&self, startup: &Startup) -> bool {
        let context = &self.runtime.context;
        let own = &context.startup;
        let is_like = own.digest.user == startup.digest.user && own.spec.environment.is_like(&startup.spec.environment);
        is_like && !context.stop.is_cancelled()
    }

    /// Has the sandbox's requests come here. Returns the path of its socket.
    pub async fn connect(&self, sandbox: &Arc<Sandbox>) -> Result<PathBuf, RuntimeError> {
        let mut sockets = self.sockets.lock().await;
        let is_its = |socket: &&SandboxSocket| socket.sandbox.as_ptr() == Arc::as_ptr(sandbox);
        if let Some(socket) = sockets.iter().find(is_its) {
            sandbox.use_gateway(socket.folder.clone());
            return Ok(socket.path.clone());
        }
        // One whose sandbox has gone is served anew.
        let unused = sockets.iter().position(|socket| socket.sandbox.strong_count() == 0);
        let path = match unused {
            Some(index) => sockets.remove(index).path,
            None => self.scratch.join(sockets.len().to_string()).join(GATEWAY_SOCKET),
        };
        let place = path.with_file_name("");
        #[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
        let folder = blocking(move |disk| create_private(&place, disk).and_then(|()| File::open(&place))).await?;
        self.runtime
            .guard
            .run(json!({"type": "serveSandbox", "socket": path}))
            .await?;
        let folder = Arc::new(folder);
        sandbox.use_gateway(folder.clone());
        sockets.push(SandboxSocket {
            sandbox: Arc::downgrade(sandbox),
            path: path.clone(),
            folder,
        });
        Ok(path)
    }

    /// Holds the requests on this socket to the thread's cap. `client` is told what they cost.
    pub async fn cap_cost(&self, socket: &Path, client: &str, opening: &Opening) -> Result<(), RuntimeError> {
        let command = json!({
            "type": "capSandbox",
            "socket": socket,
            "client": client,
            "cap": opening.max_cost,
            "spent": opening.spent.from_sandbox,
        });
        self.runtime.guard.run(command).await
    }

    pub async fn describe(&self) -> Result<Description, RuntimeError> {
        self.runtime.guard.call(json!({"type": "describe"})).await
    }

    /// Stops a runtime when this ends, since it could reach no model.
    pub async fn end_with_it(&self, inner: &RuntimeContext) -> Infallible {
        self.runtime.context.exited().await;
        inner.stop.cancel();
        std::future::pending().await
    }

    /// Starts the MCP servers of one runtime, unless that has been done. Returns them as it reaches them from inside.
    pub async fn serve_client(
        &self,
        client: &str,
        inner: &Arc<RuntimeContext>,
        editors_servers: &[wire::McpServer],
    ) -> Result<Vec<wire::McpServer>, RuntimeError> {
        self.runtime
            .relayed
            .locked()
            .insert(client.to_owned(), Arc::downgrade(inner));
        let command = json!({
            "type": "addClient",
            "client": client,
            "cwd": inner.spec().place.cwd,
            "isTrusted": inner.spec().profile.loads() == Loads::Project,
            "servers": editors_servers,
        });
        let names: Vec<String> = self.runtime.guard.call(command).await?;
        let relayed = |(number, name)| {
            let url = format!("{}/mcp/{client}/{number}", gateway_url());
            wire::McpServer::Http(wire::McpServerHttp::new(name, url))
        };
        Ok(names.into_iter().enumerate().map(relayed).collect())
    }

    pub async fn drop_client(&self, client: &str) {
        if self.runtime.relayed.locked().remove(client).is_some() {
            let dropped = self.runtime.guard.run(json!({"type": "dropClient", "client": client}));
            let _ = tokio::time::timeout(limits::CANCEL_GRACE, dropped).await;
        }
    }
}
