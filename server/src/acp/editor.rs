//! One editor's view of one thread: what it is sent, and what it is asked.

use std::path::Path;
use std::sync::{Arc, Mutex};

use agent_client_protocol::{ConnectionTo, Error, UntypedMessage, UntypedRole};
use async_trait::async_trait;
use omp_acp_policy::authority::Peer;
use omp_acp_policy::proof;
use serde_json::{Value, json};

use super::outbox::Outbox;
use super::params::{Memo, Workspace};
use super::presenter::Presenter;
use super::questions;
use crate::agent::{Answer, EditorService, Event, Host, Question};
use crate::thread::{Client, Follower, Reply, Thread};
use crate::util::Locked;

/// The way out to an editor.
#[derive(Clone)]
pub struct Wire {
    pub engine: ConnectionTo<UntypedRole>,
    pub outbox: Arc<Outbox>,
    pub peer: Peer,
}

impl Wire {
    pub fn notify(&self, method: &str, params: Value) {
        let _ = self.engine.send_notification(UntypedMessage { method: method.to_owned(), params });
    }

    /// `None` has the shim forget.
    pub fn remember(&self, key: &str, memo: Option<Memo>) {
        if self.peer == Peer::Owner {
            self.notify(proof::MEMO, json!({"key": key, "memo": memo}));
        }
    }

    pub fn is_open(&self) -> bool {
        !self.engine.is_incoming_closed() && !self.outbox.broken.is_cancelled()
    }
}

pub struct Editor {
    wire: Wire,
    host: Arc<Host>,
    thread: String,
    has_forms: bool,
    presenter: Mutex<Presenter>,
}

impl Editor {
    pub fn new(wire: Wire, host: Arc<Host>, client: &Client, thread: &Thread, workspace: Workspace) -> Self {
        let place = thread.place();
        let spelled = [workspace.cwd].into_iter().chain(workspace.additional_directories.unwrap_or_default());
        let spellings = [place.cwd].into_iter().chain(place.more).zip(spelled).collect();
        let presenter = Mutex::new(Presenter::new(host.clone(), client.caller, spellings, thread.options().mode));
        Self { wire, host, thread: thread.id.clone(), has_forms: client.questions, presenter }
    }

    fn update(&self, update: Value) {
        let params = [("sessionId".to_owned(), self.thread.as_str().into()), ("update".to_owned(), update)];
        self.wire.notify("session/update", params.into_iter().collect());
    }

    /// `None` when the editor has gone. Dropping the future withdraws the request.
    async fn request(&self, method: &str, mut params: Value) -> Option<Result<Value, Error>> {
        params.as_object_mut()?.insert("sessionId".to_owned(), self.thread.as_str().into());
        let sent = self.wire.engine.send_request(UntypedMessage { method: method.to_owned(), params });
        match self.wire.outbox.broken.run_until_cancelled(sent.block_task()).await? {
            Err(error) if agent_client_protocol::is_incoming_transport_closed(&error) || !self.wire.is_open() => None,
            response => Some(response),
        }
    }
}

/// Gives an extension's confirmation, which editors show as a tool call, its final status however it ends.
struct Confirmation<'a> {
    editor: &'a Editor,
    id: Value,
    confirmed: bool,
}

impl Drop for Confirmation<'_> {
    fn drop(&mut self) {
        let status = if self.confirmed { "completed" } else { "failed" };
        self.editor.update(json!({"sessionUpdate": "tool_call_update", "toolCallId": self.id, "status": status}));
    }
}

#[async_trait]
impl Follower for Editor {
    fn show(&self, event: &Event) {
        self.presenter.locked().present(event).into_iter().for_each(|update| self.update(update));
    }

    async fn has_room(&self) -> bool {
        self.wire.outbox.has_room().await
    }

    fn is_listening(&self) -> bool {
        self.wire.is_open()
    }

    async fn ask(&self, question: &Question) -> Reply {
        let request = questions::request(question, &self.presenter.locked(), &self.host.vault, self.has_forms);
        let Some((method, params)) = request else { return Reply::Dismissed };
        let mut confirmation = matches!(question, Question::Confirm { .. }).then(|| {
            let mut call = params["toolCall"].clone();
            call["sessionUpdate"] = "tool_call".into();
            self.update(call);
            Confirmation { editor: self, id: params["toolCall"]["toolCallId"].clone(), confirmed: false }
        });
        let reply = match self.request(method, params).await {
            Some(Ok(response)) => questions::reply(question, &response, &self.host.vault),
            Some(Err(_)) => Reply::Dismissed,
            None => Reply::Gone,
        };
        if let Some(confirmation) = &mut confirmation {
            confirmation.confirmed = matches!(reply, Reply::Answered(Answer::Allow { .. }));
        }
        reply
    }

    /// Nothing here is redacted: it is on its way into a file or a command.
    async fn serve(&self, service: EditorService, mut params: Value) -> Option<Result<Value, String>> {
        for name in ["path", "cwd"] {
            if let Some(Value::String(path)) = params.get_mut(name) {
                *path = self.presenter.locked().spell(Path::new(path));
            }
        }
        if let Some(released) = params["terminalId"].as_str().filter(|_| service == EditorService::ReleaseTerminal) {
            self.presenter.locked().terminals.remove(released);
        }
        let response = self.request(service.method(), params).await?;
        let made = response.as_ref().ok().and_then(|response| response["terminalId"].as_str());
        self.presenter.locked().terminals.extend(made.map(str::to_owned));
        Some(response.map_err(|error| error.message))
    }
}
