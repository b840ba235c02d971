//! The agent's process, with us as its ACP client.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use agent_client_protocol::v1::schema as wire;
use agent_client_protocol::{ConnectionTo, Dispatch, Error, Lines, UntypedMessage, UntypedRole, on_receive_dispatch};
use futures::{SinkExt, StreamExt};
use omp_acp_policy::framing::{Envelope, mend_surrogates};
use omp_acp_policy::limits;
use omp_acp_policy::sandbox::Grants;
use tokio::sync::SetOnce;
use tokio_util::codec::{FramedWrite, LinesCodec};

use super::updates::Call;
use crate::agents::pi_rpc::history::Recorder;
use crate::contract::{Catalog, RuntimeContext, RuntimeError};
use crate::disk::blocking;
use crate::lines::Line;
use crate::process::{GuardSocket, Program};
use crate::startup::Startup;
use crate::util::Locked;
use crate::{lines, process};

pub struct Peer {
    pub context: Arc<RuntimeContext>,
    engine: SetOnce<ConnectionTo<UntypedRole>>,
    pub catalog: Mutex<Arc<Catalog>>,
    /// The agent's id for the thread whose updates are shown. `None` while it replays one.
    pub session: Mutex<Option<wire::SessionId>>,
    pub recorder: Recorder,
    pub calls: Mutex<HashMap<wire::ToolCallId, Call>>,
}

impl Peer {
    pub async fn start(context: Arc<RuntimeContext>) -> Result<(Arc<Self>, wire::AgentCapabilities), RuntimeError> {
        let (
            Startup {
                spec,
                executable,
                empty,
                ..
            },
            launcher,
        ) = (&*context.startup, &context.host.launcher);
        // In the project, Bun would run its `bunfig.toml` before the agent had begun.
        let cwd = if spec.profile.is_sandboxed {
            empty
        } else {
            &spec.place.cwd
        };
        let mut program = Program::new(
            executable.clone(),
            launcher.words.iter().skip(1).cloned().collect(),
            &spec.environment,
            cwd.clone(),
        );
        if spec.profile.is_sandboxed {
            let (grants, context) = (
                Grants {
                    writable_directories: launcher.state_directories.clone(),
                    ..Grants::default()
                },
                context.clone(),
            );
            program = blocking(move |disk| program.confine_ungated(grants, &context, disk).map(|()| program)).await?;
        }
        let pipes = process::spawn(program, GuardSocket::new()?, &context, |_| None)?;
        let (engine, catalog, session, calls) = Default::default();
        let peer = Arc::new(Self {
            context: context.clone(),
            engine,
            catalog,
            session,
            recorder: Recorder::new(context.clone()),
            calls,
        });
        let output =
            SinkExt::<String>::sink_map_err(FramedWrite::new(pipes.input, LinesCodec::new()), std::io::Error::other);
        let input = lines::read(pipes.output, limits::FRAME_BYTES).filter_map(async |line| match line.ok()? {
            Line::Whole(line) if Envelope::parse(&line).is_some() => {
                Some(Ok(mend_surrogates(&String::from_utf8_lossy(&line)).into_owned()))
            }
            _ => None,
        });
        let (dispatcher, holder) = (peer.clone(), peer.clone());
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
        peer.context.spawn(async move { drop(engine.await) });

        // Offering files even where the editor does not has the agent's writes come to us.
        let files = wire::FileSystemCapabilities::new()
            .read_text_file(true)
            .write_text_file(true);
        let hello = wire::InitializeRequest::new(agent_client_protocol::schema::ProtocolVersion::V1)
            .client_capabilities(
                wire::ClientCapabilities::new()
                    .fs(files)
                    .terminal(spec.services.terminal),
            )
            .client_info(wire::Implementation::new("omp-acp", env!("CARGO_PKG_VERSION")));
        let capabilities = peer.call(hello).await?.agent_capabilities;
        Ok((peer, capabilities))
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
                let peer = self.clone();
                self.context
                    .spawn(async move { drop(responder.respond_with_result(peer.answer(message).await)) });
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
        let detail = error.data.as_ref().map(|data| format!(" {data}")).unwrap_or_default();
        Err(match error.code {
            _ if agent_client_protocol::is_incoming_transport_closed(&error) => self.context.exited().await,
            code if code == Error::auth_required().code => RuntimeError::Credentials(error.message + &detail),
            _ => RuntimeError::Failed(error.message + &detail),
        })
    }
}
