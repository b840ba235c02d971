//! One editor's view of one thread: what it is sent, and what it is asked.

use std::sync::{Arc, Mutex};

use agent_client_protocol::v1::schema as wire;
use agent_client_protocol::{ConnectionTo, Error, UntypedMessage, UntypedRole};
use async_trait::async_trait;
use omp_acp_agents::contract::{EditorReply, EditorRequest, Event, Host, Question};
use omp_acp_base::util::Locked;
use omp_acp_policy::authority::{Caller, Peer};
use omp_acp_policy::proof;
use serde::Serialize;
use serde_json::json;

use super::outbox::Outbox;
use super::params::SavedState;
use super::presenter::{Presenter, Update};
use crate::thread::{Client, Editor, QuestionOutcome};

/// The error codes for "resource not found" and "method not found".
const UNSERVED: [i32; 2] = [-32002, -32601];

/// The way out to an editor.
#[derive(Clone)]
pub struct EditorLink {
    pub engine: ConnectionTo<UntypedRole>,
    pub outbox: Arc<Outbox>,
    pub peer: Peer,
}

impl EditorLink {
    pub fn notify(&self, method: &str, params: impl Serialize) {
        let _ = UntypedMessage::new(method, params).and_then(|message| self.engine.send_notification(message));
    }

    /// Has the shim keep the state for the next daemon. With `None` it forgets the key.
    pub fn save_in_shim(&self, key: &str, state: Option<&SavedState>) {
        if self.peer == Peer::Owner {
            self.notify(proof::SAVE_STATE, json!({"key": key, "memo": state}));
        }
    }

    pub fn is_open(&self) -> bool {
        !self.engine.is_incoming_closed() && !self.outbox.broken.is_cancelled()
    }
}

pub struct ThreadEditor {
    link: EditorLink,
    pub(super) host: Arc<Host>,
    pub(super) thread: wire::SessionId,
    pub(super) has_forms: bool,
    pub(super) caller: Caller,
    pub(super) presenter: Mutex<Presenter>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Notification<'a> {
    session_id: &'a wire::SessionId,
    update: Update,
}

impl ThreadEditor {
    pub fn new(link: EditorLink, host: Arc<Host>, client: &Client, thread: &str, presenter: Presenter) -> Self {
        Self {
            link,
            host,
            thread: thread.to_owned().into(),
            has_forms: client.questions,
            caller: client.caller,
            presenter: Mutex::new(presenter),
        }
    }

    pub(super) fn update(&self, update: Update) {
        self.update_session(&self.thread, update);
    }

    fn update_session(&self, session_id: &wire::SessionId, update: Update) {
        self.link.notify("session/update", Notification { session_id, update });
    }

    /// `None` when the editor has gone. Dropping the future withdraws the request.
    pub(super) async fn request<R: agent_client_protocol::JsonRpcRequest>(
        &self,
        request: R,
    ) -> Option<Result<R::Response, Error>> {
        let sent = self.link.engine.send_request(request);
        match self.link.outbox.broken.run_until_cancelled(sent.block_task()).await? {
            Err(error) if agent_client_protocol::is_incoming_transport_closed(&error) || !self.link.is_open() => None,
            response => Some(response),
        }
    }
}

#[async_trait]
impl Editor for ThreadEditor {
    fn show(&self, event: &Event) {
        let mut presenter = self.presenter.locked();
        let Event::OfSubagent(name, event) = event else {
            for update in presenter.present(event) {
                self.update(update);
            }
            return;
        };
        if let Some(child) = presenter.child_named(name) {
            for update in child.presenter.present(event) {
                self.update_session(&child.session, update);
            }
        }
    }

    fn subagent_of(&self, session: &str) -> Option<String> {
        self.presenter.locked().name_of_child(session)
    }

    async fn has_room(&self) -> bool {
        self.link.outbox.has_room().await
    }

    fn is_listening(&self) -> bool {
        self.link.is_open()
    }

    async fn ask(&self, question: &Question) -> QuestionOutcome {
        self.put_question(question).await
    }

    /// Nothing here is redacted: it is on its way into a file or a command.
    async fn serve(&self, mut request: EditorRequest) -> EditorReply {
        let is_about_file = matches!(request, EditorRequest::ReadFile(_) | EditorRequest::WriteFile(_));
        let makes_terminal = matches!(request, EditorRequest::CreateTerminal(_));
        let (thread, path) = match &mut request {
            EditorRequest::ReadFile(request) => (&mut request.session_id, Some(&mut request.path)),
            EditorRequest::WriteFile(request) => (&mut request.session_id, Some(&mut request.path)),
            EditorRequest::CreateTerminal(request) => (&mut request.session_id, request.cwd.as_mut()),
            EditorRequest::TerminalOutput(request) => (&mut request.session_id, None),
            EditorRequest::AwaitTerminal(request) => (&mut request.session_id, None),
            EditorRequest::KillTerminal(request) => (&mut request.session_id, None),
            EditorRequest::ReleaseTerminal(request) => {
                self.presenter.locked().terminals.remove(&*request.terminal_id.0);
                (&mut request.session_id, None)
            }
        };
        thread.clone_from(&self.thread);
        if let Some(path) = path {
            *path = self.presenter.locked().editors_path(path).into();
        }
        let message: UntypedMessage = serde_json::to_value(request).and_then(serde_json::from_value).ok()?;
        let response = self.request(message).await?;
        match &response {
            // Zed answers so for any file outside its project.
            Err(error) if is_about_file && UNSERVED.contains(&error.code.into()) => return None,
            Ok(result) if makes_terminal => {
                if let Ok(made) = serde_json::from_value::<wire::CreateTerminalResponse>(result.clone()) {
                    self.presenter.locked().terminals.insert(made.terminal_id.to_string());
                }
            }
            _ => {}
        }
        Some(response)
    }
}
