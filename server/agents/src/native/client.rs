//! The agent's process, with us as its ACP client.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use agent_client_protocol::v1::schema as wire;
use agent_client_protocol::{ConnectionTo, Dispatch, Error, Lines, UntypedMessage, UntypedRole, on_receive_dispatch};
use futures::{SinkExt, StreamExt};
use omp_acp_base::disk::blocking;
use omp_acp_base::lines;
use omp_acp_base::lines::Line;
use omp_acp_base::util::Locked;
use omp_acp_policy::framing::{Envelope, mend_surrogates};
use omp_acp_policy::jail::Grants;
use omp_acp_policy::limits;
use omp_acp_policy::profile::Profile;
use tokio::sync::SetOnce;
use tokio_util::codec::{FramedWrite, LinesCodec};

use super::updates::ReportedCall;
use crate::contract::{RuntimeContext, RuntimeError};
use crate::pi_rpc::history::Recorder;
use crate::process;
use crate::process::{GuardSocket, Pipes, Program};

/// What the agent may do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// It is in the kernel's jail. Through us it only reads, inside the thread's directories.
    ReadOnly,
    /// Each write and command that comes to us is put to the thread.
    AsThreadAllows,
}

pub struct AcpClient {
    pub access: Access,
    pub context: Arc<RuntimeContext>,
    engine: SetOnce<ConnectionTo<UntypedRole>>,
    /// The agent's id for the thread whose updates are shown. `None` while it replays one.
    pub session: Mutex<Option<wire::SessionId>>,
    pub recorder: Recorder,
    pub calls: Mutex<HashMap<wire::ToolCallId, ReportedCall>>,
}

async fn program(access: Access, context: &Arc<RuntimeContext>) -> Result<Program, RuntimeError> {
    let startup = &context.startup;
    let spec = &startup.spec;
    let launcher = &context.host.launcher;
    let arguments = launcher.words.iter().skip(1).cloned().collect();
    let start_in = |cwd: &PathBuf| Program::new(startup.executable.clone(), arguments, &spec.environment, cwd.clone());
    let mut program = match access {
        Access::AsThreadAllows => return Ok(start_in(&spec.place.cwd)),
        // In the project, Bun would run its `bunfig.toml` before the agent had begun.
        Access::ReadOnly => start_in(&startup.empty),
    };
    let grants = Grants {
        writable_directories: launcher.state_directories.clone(),
        ..Grants::default()
    };
    let context = context.clone();
    blocking(move |disk| {
        program.put_in_jail_without_gate(grants, &context, disk)?;
        Ok(program)
    })
    .await
}

impl AcpClient {
    pub async fn start(context: Arc<RuntimeContext>) -> Result<(Arc<Self>, wire::AgentCapabilities), RuntimeError> {
        let access = match context.spec().profile {
            Profile::ReadOnly | Profile::Plan | Profile::Sandboxed { .. } => Access::ReadOnly,
            Profile::Untrusted | Profile::Trusted => Access::AsThreadAllows,
        };
        let program = program(access, &context).await?;
        let pipes = process::spawn(program, GuardSocket::new()?, &context, |_| None)?;
        let client = Arc::new(Self {
            recorder: Recorder::new(context.clone()),
            access,
            context,
            engine: SetOnce::new(),
            session: Mutex::default(),
            calls: Mutex::default(),
        });
        client.connect(pipes);
        let capabilities = client.initialize().await?;
        Ok((client, capabilities))
    }

    /// Speaks JSON-RPC on the agent's stdio until the agent exits.
    fn connect(self: &Arc<Self>, pipes: Pipes) {
        let output =
            SinkExt::<String>::sink_map_err(FramedWrite::new(pipes.input, LinesCodec::new()), std::io::Error::other);
        let input = lines::read(pipes.output, limits::FRAME_BYTES).filter_map(async |line| match line.ok()? {
            Line::Whole(line) if Envelope::parse(&line).is_some() => {
                Some(Ok(mend_surrogates(&String::from_utf8_lossy(&line)).into_owned()))
            }
            _ => None,
        });
        let dispatcher = self.clone();
        let holder = self.clone();
        let engine = UntypedRole
            .builder()
            .on_receive_dispatch(
                async move |dispatch: Dispatch, _| dispatcher.dispatch(dispatch).await,
                on_receive_dispatch!(),
            )
            .connect_with(Lines::new(output, Box::pin(input)), async move |engine| {
                let _ = holder.engine.set(engine);
                holder.context.exited().await;
                Ok(())
            });
        self.context.spawn(async move {
            let _ = engine.await;
        });
    }

    async fn initialize(&self) -> Result<wire::AgentCapabilities, RuntimeError> {
        // Files are offered even if the editor does not serve them, so that the agent's writes come to us.
        let files = wire::FileSystemCapabilities::new()
            .read_text_file(true)
            .write_text_file(true);
        let capabilities = wire::ClientCapabilities::new()
            .fs(files)
            .terminal(self.context.spec().services.terminal);
        let hello = wire::InitializeRequest::new(agent_client_protocol::schema::ProtocolVersion::V1)
            .client_capabilities(capabilities)
            .client_info(wire::Implementation::new("omp-acp", env!("CARGO_PKG_VERSION")));
        Ok(self.call(hello).await?.agent_capabilities)
    }

    async fn dispatch(self: &Arc<Self>, dispatch: Dispatch) -> Result<(), Error> {
        match dispatch {
            Dispatch::Notification(UntypedMessage { method, params }) => {
                if method == "session/update"
                    && let Ok(notification) = serde_json::from_value(params)
                {
                    self.update(notification).await;
                }
            }
            Dispatch::Response(result, router) => router.route_with_result(result)?,
            Dispatch::Request(message, responder) => {
                let client = self.clone();
                self.context.spawn(async move {
                    let answer = client.answer(message).await;
                    let _ = responder.respond_with_result(answer);
                });
            }
        }
        Ok(())
    }

    pub fn cancel(&self) {
        if let (Some(engine), Some(session)) = (self.engine.get(), self.session.locked().clone()) {
            let _ = engine.send_notification(wire::CancelNotification::new(session));
        }
    }

    pub async fn call<R: agent_client_protocol::JsonRpcRequest>(
        &self,
        request: R,
    ) -> Result<R::Response, RuntimeError> {
        let answered = async { self.engine.wait().await.send_request(request).block_task().await };
        let error = tokio::select! {
            result = answered => match result {
                Ok(result) => return Ok(result),
                Err(error) => error,
            },
            cause = self.context.exited() => return Err(cause),
        };
        if agent_client_protocol::is_incoming_transport_closed(&error) {
            return Err(self.context.exited().await);
        }
        let reason = match &error.data {
            Some(data) => format!("{} {data}", error.message),
            None => error.message,
        };
        if error.code == Error::auth_required().code {
            return Err(RuntimeError::Credentials(reason));
        }
        Err(RuntimeError::Failed(reason))
    }
}
