//! OMP in a thread's sandbox. All of it runs inside, with no credential, and nothing that it says is believed.

mod files;
mod gateway;
mod history;
mod hosts;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use agent_client_protocol::v1::schema as wire;
use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::util::Locked;
use omp_acp_sandbox::Sandbox;

use self::files::InnerFiles;
use self::gateway::Gateway;
pub use self::gateway::Gateways;
use self::history::Mirror;
use self::hosts::HostQuestions;
use super::Omp;
use super::launch::{self, GUARD};
use super::launch_options::LaunchOptions;
use super::paths::OmpPaths;
use super::services::ServiceCli;
use crate::contract::{Opening, RuntimeContext, RuntimeError};
use crate::pi_rpc::RpcRuntime;
use crate::process::{self, GuardSocket, Pipes};

/// What a runtime in a sandbox has beyond any other.
pub struct Sandboxed {
    context: Arc<RuntimeContext>,
    /// The task that supervises the runtime keeps it.
    gateway: Weak<Gateway>,
    /// Its name at the gateway.
    client: String,
    mirror: Arc<Mutex<Mirror>>,
    /// The user's folder of all histories, or the one that they have chosen.
    sessions: PathBuf,
    pub chosen_folder: Option<PathBuf>,
    pub blank_history: PathBuf,
    pub services: ServiceCli,
}

/// Makes the sandbox if need be, and starts OMP in it.
pub async fn spawn(
    omp: &Omp,
    options: &LaunchOptions,
    context: &Arc<RuntimeContext>,
) -> Result<(Sandboxed, Pipes), RuntimeError> {
    let gateway = omp.gateways.get(omp, &context.startup).await?;
    let description = gateway.describe().await?;
    let socket = GuardSocket::new()?;
    let inode = socket.inode()?;
    let prepared = blocking({
        let (context, executable) = (context.clone(), gateway.executable.clone());
        move |disk| {
            let (host, startup) = (&context.host, &context.startup);
            let paths = OmpPaths::new(&startup.spec.environment, &host.launcher, disk);
            let installed = host.store.install(GUARD, disk)?;
            let mut shown = files::shown(&executable, &description, &paths, disk);
            shown.push(installed.clone());
            let wanted = startup.spec.for_sandbox(&startup.confinement, shown);
            let sandbox = host.sandboxes.open(startup.spec.copy.as_ref(), wanted.clone(), disk)?;
            let inner = InnerFiles::write(&sandbox, &description, &wanted.agents_files, &paths, &host.vault, disk)?;
            io::Result::Ok((sandbox, inner, installed, paths))
        }
    });
    let failed = |error: io::Error| RuntimeError::Start(format!("its sandbox cannot be made: {error}"));
    let (sandbox, inner, installed, paths) = prepared.await.map_err(failed)?;
    gateway.connect(&sandbox).await?;

    let cli = inner.program(&gateway.executable, &paths);
    let program = launch::inside(cli.clone(), options, &installed, context, inode);
    let mirror = Arc::new(Mutex::new(Mirror::new(
        inner.stored,
        inner.folder.clone(),
        paths.blobs(),
    )));
    let sandboxed = Sandboxed {
        context: context.clone(),
        gateway: Arc::downgrade(&gateway),
        client: uuid::Uuid::now_v7().to_string(),
        mirror: mirror.clone(),
        sessions: paths.sessions(),
        chosen_folder: paths.chosen_sessions(),
        blank_history: inner.folder.join("parked.jsonl"),
        services: ServiceCli::Inside(context.clone(), cli),
    };
    let (pipes, running) = process::inside::spawn(program, socket, sandbox, context).await?;
    let (context, client) = (context.clone(), sandboxed.client.clone());
    omp.host.tasks.spawn(async move {
        let exit = tokio::select! {
            never = gateway.end_with_it(&context) => match never {},
            exit = running => exit,
        };
        blocking(move |disk| mirror.locked().close(disk)).await;
        gateway.drop_client(&client).await;
        context.leave_sandbox();
        process::report_exit(exit, &context, |_| None);
    });
    Ok((sandboxed, pipes))
}

impl Sandboxed {
    fn sandbox(&self) -> Result<Arc<Sandbox>, RuntimeError> {
        self.context
            .sandbox()
            .ok_or(RuntimeError::Died("its sandbox has ended".to_owned()))
    }

    fn gateway(&self) -> Result<Arc<Gateway>, RuntimeError> {
        self.gateway
            .upgrade()
            .ok_or(RuntimeError::Died("its gateway has ended".to_owned()))
    }

    /// The OMP that has the logins.
    pub fn outside(&self) -> Result<Arc<RpcRuntime>, RuntimeError> {
        Ok(self.gateway()?.runtime.clone())
    }

    /// The user's folder for what OMP, inside, has named so. Only the name of a project's folder is taken from that.
    pub fn history_folder(&self, named_inside: &Path) -> PathBuf {
        let name = named_inside
            .file_name()
            .filter(|name| name.as_encoded_bytes().starts_with(b"-"));
        self.sessions.join(name.unwrap_or("-".as_ref()))
    }

    async fn with_mirror<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Mirror, Disk) -> io::Result<T> + Send + 'static,
    ) -> Result<T, RuntimeError> {
        let mirror = self.mirror.clone();
        let done = blocking(move |disk| work(&mut mirror.locked(), disk)).await;
        done.map_err(|error| RuntimeError::Failed(format!("the thread's history cannot be used: {error}")))
    }

    async fn set_in_turn(&self, is_in_turn: bool) {
        let mirror = self.mirror.clone();
        blocking(move |_| mirror.locked().set_in_turn(is_in_turn)).await;
    }

    /// Gives the sandbox a copy of the thread's file, and returns its path inside.
    pub async fn copy_history_in(&self, file: PathBuf) -> Result<PathBuf, RuntimeError> {
        self.with_mirror(move |mirror, disk| mirror.copy_in(file, disk)).await
    }

    /// During a turn, adds to the thread's file what OMP has added to its copy.
    pub async fn carry_history_out(&self, title: Option<String>) -> Result<(), RuntimeError> {
        self.with_mirror(move |mirror, disk| mirror.carry_out(title, disk))
            .await
    }

    /// Returns the MCP servers as OMP reaches them from inside, and a line for each that is not available.
    pub async fn begin_turn(
        &self,
        runtime: &Arc<RpcRuntime>,
        opening: &Opening,
    ) -> Result<Vec<wire::McpServer>, RuntimeError> {
        let (sandbox, gateway) = (self.sandbox()?, self.gateway()?);
        let socket = gateway.connect(&sandbox).await?;
        gateway.cap_cost(&socket, &self.client, opening).await?;
        sandbox.serve(HostQuestions::of(runtime));
        self.set_in_turn(true).await;
        gateway
            .serve_client(&self.client, &self.context, &opening.mcp_servers)
            .await
    }

    /// A plain yes to a host ends with its turn.
    pub async fn end_turn(&self, runtime: &Arc<RpcRuntime>) {
        if let Ok(sandbox) = self.sandbox() {
            sandbox.serve(HostQuestions::of(runtime));
        }
        self.set_in_turn(false).await;
    }
}
