//! Our commands, as ACP requests to the agent.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::Native;
use super::peer::Peer;
use crate::agent::{
    Activity, Catalog, Choice, Content, Driver, Event, Finish, History, Model, Opening, Prompt, RuntimeContext,
    RuntimeError, Signal, Snapshot, Spec, Tokens,
};
use crate::agents::pi_rpc::history::journal::Journal;
use crate::agents::pi_rpc::history::{Files, journal};
use crate::agents::pi_rpc::messages::blocks;
use crate::util::Locked;

/// The entry of our file that has the agent's own id for the thread.
const SESSION: &str = "agent_session";

pub struct NativeDriver {
    peer: Arc<Peer>,
    files: Files,
    capabilities: Value,
    /// The ids of its options for the model and the thinking level.
    option_ids: [Value; 2],
    busy: Arc<AtomicBool>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The session that was opened to learn the models, until a thread takes it.
    unused: Option<Value>,
    file: PathBuf,
    choice: Choice,
    /// That file as this runtime left it. If it differs, someone else has had a turn.
    held: Option<(PathBuf, u64, SystemTime)>,
}

pub async fn start(
    native: &Native,
    spec: Arc<Spec>,
    context: Arc<RuntimeContext>,
) -> Result<NativeDriver, RuntimeError> {
    let (peer, capabilities) = Peer::start(native, spec, context).await?;
    let opened =
        peer.call("session/new", json!({"cwd": peer.spec.place.cwd.to_string_lossy(), "mcpServers": []})).await?;
    let [model, thinking] = ["model", "thought_level"].map(|category| {
        blocks(&opened["configOptions"]).find(|option| option["category"] == category).unwrap_or(&Value::Null)
    });
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let values = |option: &Value| -> Vec<(String, String)> {
        let ungrouped = blocks(&option["options"]).flat_map(|entry| blocks(&entry["options"]).chain([entry]));
        ungrouped.filter_map(|entry| text(&entry["value"]).zip(text(&entry["name"]))).collect()
    };
    let levels: Vec<String> = values(thinking).into_iter().map(|(level, _)| level).collect();
    {
        let mut catalog = peer.catalog.locked();
        let catalog = Arc::make_mut(&mut catalog);
        catalog.models =
            values(model).into_iter().map(|(id, name)| Model { id, name, levels: levels.clone() }).collect();
        catalog.initial = Choice { model: text(&model["currentValue"]), thinking: text(&thinking["currentValue"]) };
    }
    let state = Mutex::new(State { unused: Some(opened["sessionId"].clone()), ..State::default() });
    let option_ids = [model["id"].clone(), thinking["id"].clone()];
    Ok(NativeDriver { peer, files: native.files(), capabilities, option_ids, busy: Arc::default(), state })
}

impl NativeDriver {
    fn session(&self) -> Value {
        self.peer.session.locked().clone().unwrap_or_default()
    }

    fn params(&self, session: &Value, mcp_servers: &[Value]) -> Value {
        json!({"sessionId": session, "cwd": self.peer.spec.place.cwd.to_string_lossy(), "mcpServers": mcp_servers})
    }

    fn serves(&self, method: &str) -> bool {
        self.capabilities["sessionCapabilities"][method].is_object()
    }

    /// Has the agent open the thread as it is stored, and returns its id for it.
    async fn enter(&self, file: &Path, mcp_servers: &[Value]) -> Result<Value, RuntimeError> {
        // An agent that still had the thread open would not see turns from elsewhere.
        let open = self.peer.session.locked().take();
        if let Some(open) =
            open.filter(|_| self.serves("close") && (self.serves("resume") || self.capabilities["loadSession"] == true))
        {
            self.peer.call("session/close", json!({"sessionId": open})).await?;
        }
        let stored = journal::last(file, SESSION)?["sessionId"].take();
        let mut params = self.params(&stored, mcp_servers);
        if !stored.is_null() {
            match (self.serves("resume"), self.capabilities["loadSession"] == true) {
                (true, _) => self.peer.call("session/resume", params).await?,
                (_, true) => self.peer.call("session/load", params).await?,
                // It works only while this process has it.
                _ => Value::Null,
            };
            return Ok(stored);
        }
        params.as_object_mut().map(|params| params.remove("sessionId"));
        let unused = self.state.locked().unused.take_if(|_| mcp_servers.is_empty());
        let session = match unused {
            Some(unused) => unused,
            None => self.peer.call("session/new", params).await?["sessionId"].take(),
        };
        journal::append(file, json!({"type": SESSION, "sessionId": session}))?;
        Ok(session)
    }
}

#[async_trait]
impl Driver for NativeDriver {
    fn catalog(&self) -> Arc<Catalog> {
        self.peer.catalog.locked().clone()
    }

    async fn open(&self, opening: &Opening) -> Result<PathBuf, RuntimeError> {
        let file =
            opening.file.clone().unwrap_or_else(|| self.files.sessions.join(format!("{}.jsonl", opening.thread)));
        if !file.exists() {
            journal::create(&file, 1, &opening.thread, &self.peer.spec.place.cwd)?;
        }
        let mut current = self.state.locked().choice.clone();
        if self.state.locked().held != journal::fingerprint(&file) {
            let session = self.enter(&file, &opening.mcp_servers).await?;
            *self.peer.session.locked() = Some(session);
            *self.peer.journal.locked() = Some(Journal::new(file.clone()));
            current = self.files.choice(&Snapshot::take(&file)?)?.or(&self.catalog().initial);
        }
        let changes = [
            ("model_change", "model", &opening.choice.model, &current.model),
            ("thinking_level_change", "thinkingLevel", &opening.choice.thinking, &current.thinking),
        ];
        for (id, (entry, field, wanted, _)) in
            self.option_ids.iter().zip(changes).filter(|(_, (_, _, wanted, now))| wanted.is_some() && wanted != now)
        {
            self.peer
                .call(
                    "session/set_config_option",
                    json!({"sessionId": self.session(), "configId": id, "value": wanted}),
                )
                .await?;
            journal::append(&file, json!({"type": entry, field: wanted}))?;
        }
        opening.title.iter().try_for_each(|title| self.files.rename(&file, title))?;
        let mut state = self.state.locked();
        (state.file, state.choice) = (file.clone(), opening.choice.clone().or(&current));
        Ok(file)
    }

    async fn prompt(&self, prompt: &Prompt) -> Result<(), RuntimeError> {
        let (peer, busy) = (self.peer.clone(), self.busy.clone());
        let text: String = prompt
            .0
            .iter()
            .filter_map(|content| if let Content::Text(text) = content { Some(&**text) } else { None })
            .collect();
        if !peer.context.admit_command(&peer.spec, &self.catalog(), &text) {
            return Ok(());
        }
        peer.journal.locked().as_mut().map_or(Ok(()), |journal| journal.prompt(&prompt.0))?;
        let params = json!({"sessionId": self.session(), "prompt": prompt.0.iter().map(|content| content.block(str::to_owned)).collect::<Value>()});
        busy.store(true, Ordering::Relaxed);
        peer.context.signal(Signal::Started);
        self.peer.context.spawn(async move {
            let result = peer.call("session/prompt", params).await;
            let count =
                |name: &str| result.as_ref().ok().and_then(|result| result["usage"][name].as_u64()).unwrap_or_default();
            let tokens = Tokens {
                input: count("inputTokens"),
                output: count("outputTokens"),
                cache_read: count("cachedReadTokens"),
                cache_write: count("cachedWriteTokens"),
            };
            let finish = result.map_or_else(Finish::Failed, |result| match result["stopReason"].as_str() {
                Some("max_tokens" | "max_turn_requests") => Finish::Cut,
                Some("cancelled") => Finish::Cancelled,
                _ => Finish::Done,
            });
            peer.calls.locked().clear();
            busy.store(false, Ordering::Relaxed);
            [Signal::Show(Event::Pause), Signal::Answered(finish, tokens), Signal::Ended]
                .into_iter()
                .for_each(|signal| peer.context.record(&peer.journal, signal));
        });
        Ok(())
    }

    async fn abort(&self) -> Result<(), RuntimeError> {
        self.peer.notify("session/cancel", json!({"sessionId": self.session()}));
        Ok(())
    }

    async fn activity(&self) -> Result<Activity, RuntimeError> {
        let mut state = self.state.locked();
        state.held = journal::fingerprint(&state.file);
        Ok(Activity { busy: self.busy.load(Ordering::Relaxed), choice: state.choice.clone(), ..Activity::default() })
    }

    async fn fork(&self, file: &Path) -> Result<String, RuntimeError> {
        let source = journal::last(file, SESSION)?["sessionId"].take();
        let session = self.peer.call("session/fork", self.params(&source, &[])).await?["sessionId"].take();
        let id = uuid::Uuid::now_v7().to_string();
        let copy = self.files.sessions.join(format!("{id}.jsonl"));
        journal::copy(file, &copy, &id, &self.peer.spec.place.cwd)?;
        journal::append(&copy, json!({"type": SESSION, "sessionId": session}))?;
        Ok(id)
    }
}
