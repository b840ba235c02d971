//! A connection's life: its limits, the engine, and the way from a line to a handler.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use agent_client_protocol::v1::schema as wire;
use agent_client_protocol::{Dispatch, Lines, Responder, UntypedMessage, UntypedRole, on_receive_dispatch};
use futures::StreamExt;
use futures::stream::BoxStream;
use omp_acp_agents::startup::Credentials;
use omp_acp_base::disk::blocking;
use omp_acp_base::lines::Line;
use omp_acp_base::util::Locked;
use omp_acp_policy::authority::{Caller, Peer};
use omp_acp_policy::environment::Environment;
use omp_acp_policy::framing::Envelope;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::surface::{Method, Offers};
use omp_acp_policy::{framing, limits, surface};
use serde_json::{Map, Value, json};
use tokio::io::AsyncWrite;
use tokio::sync::SetOnce;
use tokio_util::task::TaskTracker;

use super::editor::EditorLink;
use super::handlers::{ServedRequest, encode};
use super::listing::KeptListings;
use super::order::RequestOrder;
use super::outbox::Outbox;
use super::params::{SavedState, Workspace};
use super::{Admitted, Server, errors, params};
use crate::pool::ClientId;
use crate::thread::{Attached, Client, Fault};

/// How long a stopping daemon waits for an editor to read its last answers.
const LAST_WRITE: Duration = Duration::from_secs(1);

pub struct Connection {
    pub(super) id: ClientId,
    pub(super) caller: Caller,

    pub(super) server: Arc<Server>,
    pub(super) environment: Arc<Environment>,
    pub(super) offers: Offers,
    /// Set once the secrets that go with its variables are masked.
    pub(super) secrets_learned: SetOnce<()>,
    /// Set by `initialize`.
    pub(super) client: OnceLock<Arc<Client>>,
    pub(super) threads: Mutex<OpenThreads>,
    pub(super) listings: Mutex<KeptListings>,
    pending: TaskTracker,
    outbox: Arc<Outbox>,
}

#[derive(Default)]
pub(super) struct OpenThreads {
    pub attached: HashMap<String, Arc<Attached>>,
    /// Where the editor has each thread, also from before the daemon restarted.
    pub workspaces: HashMap<String, Workspace>,
    /// The threads that the editor closed last. A stray prompt must not reopen them.
    pub closed: VecDeque<String>,
    pub order: RequestOrder,

    pub restart: Option<crate::thread::RestartAnnouncement>,
}

/// Boxed, so that the engine is compiled once for the socket and for stdio.
type Input = BoxStream<'static, io::Result<Line>>;

pub async fn serve(input: Input, output: impl AsyncWrite + Unpin, admitted: Admitted, server: Arc<Server>) {
    let connection = Connection::open(admitted, &server).await;
    let outbox = &connection.outbox;
    let converse = async {
        if run_engine(input, &connection).await.is_err() {
            tracing::warn!(connection = connection.id.0, "the protocol engine gave up");
        }
        let too_late = async {
            server.threads.closing.cancelled().await;
            tokio::time::sleep(LAST_WRITE).await;
        };
        tokio::select! {
            () = outbox.flush() => {}
            () = too_late => {}
        }
    };
    tokio::select! {
        () = converse => {}
        () = outbox.write_to(output) => {}
    }
    connection.end();
}

/// Returns once the input has ended or the server is closing, and every request has been answered.
async fn run_engine(input: Input, connection: &Arc<Connection>) -> Result<(), agent_client_protocol::Error> {
    let server = &connection.server;
    let outbox = &connection.outbox;
    let sink = futures::sink::unfold(outbox.clone(), async |outbox, line: String| {
        outbox.push(&line);
        Ok::<_, io::Error>(outbox)
    });
    let lines = input.take_while(|line| std::future::ready(line.is_ok())).filter_map({
        let outbox = outbox.clone();
        move |line| {
            let accepted = line.ok().and_then(|line| vet(&line, &outbox));
            std::future::ready(accepted.map(Ok))
        }
    });
    let dispatcher = connection.clone();
    UntypedRole
        .builder()
        .on_receive_dispatch(
            async move |dispatch: Dispatch, engine| {
                let link = EditorLink {
                    engine,
                    outbox: dispatcher.outbox.clone(),
                    peer: dispatcher.caller.peer(),
                };
                match dispatch {
                    Dispatch::Request(message, responder) => dispatcher.dispatch(message, Some(responder), link),
                    Dispatch::Notification(message) => dispatcher.dispatch(message, None, link),
                    Dispatch::Response(result, router) => return router.route_with_result(result),
                }
                Ok(())
            },
            on_receive_dispatch!(),
        )
        .connect_with(Lines::new(Box::pin(sink), Box::pin(lines)), async |engine| {
            // After a half-close the editor still gets its answers.
            server
                .threads
                .closing
                .run_until_cancelled(engine.incoming_closed())
                .await;
            if server.threads.is_handing_over() && connection.caller.peer() == Peer::Owner {
                outbox.push(&json!({"jsonrpc": "2.0", "method": surface::RESTART}).to_string());
                // The shim may send more before it reads this. Those requests are handed back to it too.
                let _ = tokio::time::timeout(LAST_WRITE, engine.incoming_closed()).await;
            }
            connection.pending.close();
            connection.pending.wait().await;
            Ok(())
        })
        .await
}

/// Returns the text for the engine. A blank line is skipped, and a bad one is answered here.
fn vet(line: &Line, outbox: &Outbox) -> Option<String> {
    let (bytes, checked) = match line {
        Line::TooLong(start) => (&start[..], Err(Refusal::LineTooLong)),
        Line::Whole(bytes) => (&bytes[..], message_text(bytes)),
    };
    checked.unwrap_or_else(|refusal| {
        outbox.push(&errors::refusal_line(&framing::leading_id(bytes), refusal));
        None
    })
}

/// `None` for a blank line.
fn message_text(line: &[u8]) -> Result<Option<String>, Refusal> {
    let text = str::from_utf8(line).map_err(|_| Refusal::MalformedLine)?;
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() {
        return Ok(None);
    }
    framing::check_shape(text)?;
    if Envelope::parse(text.as_bytes()).is_none() {
        return Err(Refusal::MalformedLine);
    }
    Ok(Some(framing::mend_surrogates(text).into_owned()))
}

impl Connection {
    async fn open(admitted: Admitted, server: &Arc<Server>) -> Arc<Self> {
        let Admitted {
            peer,
            environment,
            saved_states,
        } = admitted;
        let environment = Arc::new(environment);

        let connection = Arc::new(Self {
            offers: server.threads.pool.agent.offers(&environment).await,
            id: server.next_id(),
            caller: server.caller(peer),
            server: server.clone(),
            environment,
            secrets_learned: SetOnce::new(),
            client: OnceLock::new(),
            threads: Mutex::default(),
            listings: Mutex::default(),
            pending: TaskTracker::new(),
            outbox: Arc::default(),
        });
        server.host().tasks.spawn(connection.clone().learn_secrets());
        server.threads.pool.join(connection.id);
        server.connections.locked().push(Arc::downgrade(&connection));
        for state in saved_states
            .into_iter()
            .filter_map(|state| serde_json::from_value(state).ok())
        {
            match state {
                SavedState::Initialize(params) => connection.note_client(&params),
                SavedState::Thread { id, workspace } => {
                    connection.threads.locked().workspaces.insert(id, workspace);
                }
            }
        }
        tracing::info!(connection = connection.id.0, ?peer, "connected");
        connection
    }

    /// In the background, since neither `initialize` nor a new thread shows anything that is stored.
    async fn learn_secrets(self: Arc<Self>) {
        // If the reading panics, nothing may be served.
        let breaks = self.outbox.broken.clone().drop_guard();
        let agent = self.server.threads.pool.agent.clone();
        let environment = self.environment.clone();
        let read = move |disk| Credentials::read(&agent.user_files(&environment, disk), &environment, None, disk);
        self.server.host().vault.learn(blocking(read).await.secrets);
        breaks.disarm();
        let _ = self.secrets_learned.set(());
    }

    fn end(self: &Arc<Self>) {
        self.outbox.broken.cancel();
        let threads = std::mem::take(&mut *self.threads.locked());
        // This detaches from the threads, now that the lock is released.
        drop(threads);
        *self.listings.locked() = KeptListings::default();
        self.server.threads.pool.leave(self.id);
        self.server
            .connections
            .locked()
            .retain(|known| known.as_ptr() != Arc::as_ptr(self));
        tracing::info!(connection = self.id.0, "disconnected");
    }

    /// Nothing here waits: each request is served by a task of its own.
    fn dispatch(self: &Arc<Self>, message: UntypedMessage, responder: Option<Responder>, link: EditorLink) {
        let UntypedMessage { method: name, params } = message;
        let explain = |fault| errors::from_fault(&fault, &self.server.host().vault);
        let result = match (surface::admit(&name, self.caller), self.client.get()) {
            (Err(refusal), _) => Err(errors::method_refused(&name, refusal)),
            (Ok(method), _) if !self.offers.has(method) => Err(errors::method_refused(&name, Refusal::NotSupported)),
            (Ok(Method::Initialize), _) => params::parse(params)
                .and_then(|request| encode(self.initialize(request, &link)))
                .map_err(explain),
            (Ok(_), None) => Err(errors::request_refused(Refusal::NotInitialized)),
            (Ok(Method::Cancel), _) => params::parse(params)
                .and_then(|request| self.cancel(request))
                .map_err(explain),
            (Ok(method), _) if self.pending.len() >= limits::PENDING_REQUESTS && method != Method::Close => {
                Err(errors::request_refused(Refusal::TooManyRequests))
            }
            (Ok(method), Some(client)) => {
                let request = ServedRequest::new(self.clone(), client.clone(), link, &params, responder);
                // The task belongs to the server, so that a turn outlives its connection.
                self.server
                    .host()
                    .tasks
                    .spawn(self.pending.track_future(request.serve(method, params)));
                return;
            }
        };
        super::handlers::respond(responder, self.id, result);
    }

    fn cancel(&self, wire::CancelNotification { session_id, .. }: wire::CancelNotification) -> Result<Value, Fault> {
        let open = self.threads.locked();
        for attached in open.attached.values() {
            if let Some(name) = attached.attachment.editor.subagent_of(&session_id.0) {
                let thread = attached.thread.clone();
                self.server
                    .host()
                    .tasks
                    .spawn(async move { thread.stop_subagent(&name).await.ok() });
                return encode(Map::new());
            }
        }
        open.order.cancel(&session_id.0);
        match open.attached.get(&*session_id.0) {
            Some(attached) if !attached.attachment.left.is_cancelled() => attached.thread.cancel(),
            _ => return Err(Fault::about(&session_id.0)(Refusal::UnknownThread)),
        }
        encode(Map::new())
    }
}
