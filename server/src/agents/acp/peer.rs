//! The agent's process, with us as its ACP client.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use agent_client_protocol::{ConnectionTo, Dispatch, Error, Lines, UntypedMessage, UntypedRole, on_receive_dispatch};
use futures::{SinkExt, StreamExt};
use omp_acp_policy::confinement::Confinement;
use omp_acp_policy::framing::{Envelope, mend_surrogates};
use omp_acp_policy::limits;
use omp_acp_policy::sandbox::Grants;
use serde_json::{Value, json};
use tokio::sync::SetOnce;
use tokio_util::codec::{FramedWrite, LinesCodec};

use super::Native;
use super::updates::Call;
use crate::agent::{Agent, Catalog, RuntimeContext, RuntimeError, Spec};
use crate::agents::pi_rpc::history::journal::Journal;
use crate::lines::Line;
use crate::process::{GuardSocket, Program};
use crate::{lines, process};

pub struct Peer {
    pub spec: Arc<Spec>,
    pub context: Arc<RuntimeContext>,
    pub confinement: Confinement,
    engine: SetOnce<ConnectionTo<UntypedRole>>,
    pub catalog: Mutex<Arc<Catalog>>,
    /// The agent's id for the thread whose updates are shown. `None` while it replays one.
    pub session: Mutex<Option<Value>>,
    pub journal: Mutex<Option<Journal>>,
    pub calls: Mutex<HashMap<String, Call>>,
}

impl Peer {
    /// Also returns the agent's capabilities.
    pub async fn start(
        native: &Native,
        spec: Arc<Spec>,
        context: Arc<RuntimeContext>,
    ) -> Result<(Arc<Self>, Value), RuntimeError> {
        let (host, launcher) = (&native.host, &native.host.launcher);
        // In the project, Bun would run its `bunfig.toml` before the agent had begun.
        let cwd = if spec.confined { host.store.folder("empty")? } else { spec.place.cwd.clone() };
        let arguments = launcher.words.iter().skip(1).cloned().collect();
        let mut program = Program::new(native.executable(&spec.environment)?, arguments, &spec.environment, cwd);
        if spec.confined {
            program.confine_ungated(
                Grants { writable_directories: launcher.state_directories.clone(), ..Grants::default() },
                &native.user_files(&spec.environment),
                &spec,
                host,
            )?;
        }
        let pipes = process::spawn(program, GuardSocket::new()?, &context, |_| None)?;
        let peer = Arc::new(Self {
            confinement: native.user_files(&spec.environment).confinement(&spec, host),
            spec,
            context,
            engine: SetOnce::new(),
            catalog: Mutex::default(),
            session: Mutex::default(),
            journal: Mutex::default(),
            calls: Mutex::default(),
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
                async move |dispatch: Dispatch, _| dispatcher.dispatch(dispatch),
                on_receive_dispatch!(),
            )
            .connect_with(Lines::new(output, Box::pin(input)), async move |engine| {
                let _ = holder.engine.set(engine);
                holder.context.exited().await;
                Ok(())
            });
        peer.context.spawn(async move { drop(engine.await) });

        // Offering files even where the editor does not has the agent's writes come to us.
        let can = json!({"fs": {"readTextFile": true, "writeTextFile": true}, "terminal": peer.spec.services.terminal});
        let info = json!({"name": "omp-acp", "version": env!("CARGO_PKG_VERSION")});
        let mut hello = peer
            .call("initialize", json!({"protocolVersion": 1, "clientCapabilities": can, "clientInfo": info}))
            .await?;
        Ok((peer, hello["agentCapabilities"].take()))
    }

    fn dispatch(self: &Arc<Self>, dispatch: Dispatch) -> Result<(), Error> {
        match dispatch {
            Dispatch::Notification(message) if message.method == "session/update" => self.update(&message.params),
            Dispatch::Notification(_) => {}
            Dispatch::Response(result, router) => router.route_with_result(result)?,
            Dispatch::Request(UntypedMessage { method, params }, responder) => {
                let peer = self.clone();
                self.context
                    .spawn(async move { drop(responder.respond_with_result(peer.answer(&method, params).await)) });
            }
        }
        Ok(())
    }

    pub fn notify(&self, method: &str, params: Value) {
        let _ = self
            .engine
            .get()
            .map(|engine| engine.send_notification(UntypedMessage { method: method.to_owned(), params }));
    }

    pub async fn call(&self, method: &str, params: Value) -> Result<Value, RuntimeError> {
        let answered = async {
            self.engine
                .wait()
                .await
                .send_request(UntypedMessage { method: method.to_owned(), params })
                .block_task()
                .await
        };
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
