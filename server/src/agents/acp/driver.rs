//! Our commands, as ACP requests to the agent.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use agent_client_protocol::v1::schema as wire;
use async_trait::async_trait;
use serde_json::json;

use super::Native;
use super::peer::Peer;
use crate::agents::pi_rpc::frames::Entry;
use crate::agents::pi_rpc::history::journal;
use crate::contract::{
    Activity, Catalog, Driver, Event, Finish, Model, Opening, Prompt, RuntimeContext, RuntimeError, Signal, Tokens,
};
use crate::disk::blocking;
use crate::store::Choice;
use crate::util::Locked;

/// The entry of our file that has the agent's own id for the thread.
const SESSION: &str = "agent_session";

pub struct NativeDriver {
    native: Native,
    peer: Arc<Peer>,
    capabilities: wire::AgentCapabilities,
    /// The ids of its options for the model and the thinking level.
    option_ids: [Option<wire::SessionConfigId>; 2],
    busy: Arc<AtomicBool>,
    /// The session that was opened to learn the models, until a thread takes it.
    unused: Mutex<Option<wire::SessionId>>,
    choice: Mutex<Choice>,
}

/// An option's id, its current value, and every value with its name.
type Select = (Option<wire::SessionConfigId>, Option<String>, Vec<(String, String)>);

fn select(options: &[wire::SessionConfigOption], category: wire::SessionConfigOptionCategory) -> Select {
    let found = options
        .iter()
        .find(|option| option.category.as_ref() == Some(&category))
        .cloned();
    let Some(wire::SessionConfigOption {
        id,
        kind: wire::SessionConfigKind::Select(select),
        ..
    }) = found
    else {
        return Select::default();
    };
    let values = match select.options {
        wire::SessionConfigSelectOptions::Ungrouped(values) => values,
        wire::SessionConfigSelectOptions::Grouped(groups) => {
            groups.into_iter().flat_map(|group| group.options).collect()
        }
        _ => Vec::new(),
    };
    (
        Some(id),
        Some(select.current_value.to_string()),
        values
            .into_iter()
            .map(|value| (value.value.to_string(), value.name))
            .collect(),
    )
}

pub async fn start(native: &Native, context: Arc<RuntimeContext>) -> Result<NativeDriver, RuntimeError> {
    let (peer, capabilities) = Peer::start(context).await?;
    let opened = peer
        .call(wire::NewSessionRequest::new(&peer.context.spec().place.cwd))
        .await?;
    let options = opened.config_options.unwrap_or_default();
    let (model_id, model, models) = select(&options, wire::SessionConfigOptionCategory::Model);
    let (thinking_id, thinking, levels) = select(&options, wire::SessionConfigOptionCategory::ThoughtLevel);
    let levels: Vec<String> = levels.into_iter().map(|(level, _)| level).collect();
    {
        let mut catalog = peer.catalog.locked();
        let catalog = Arc::make_mut(&mut catalog);
        catalog.models = models
            .into_iter()
            .map(|(id, name)| Model {
                id,
                name,
                levels: levels.clone(),
            })
            .collect();
        catalog.initial = Choice { model, thinking };
    }
    let (unused, (busy, choice)) = (Mutex::new(Some(opened.session_id)), Default::default());
    Ok(NativeDriver {
        native: native.clone(),
        peer,
        capabilities,
        option_ids: [model_id, thinking_id],
        busy,
        unused,
        choice,
    })
}

async fn stored_session(file: PathBuf) -> io::Result<Option<String>> {
    let entry = blocking(move |disk| journal::last(&file, SESSION, disk)).await?;
    Ok(if let Entry::AgentSession { session_id } = entry {
        session_id
    } else {
        None
    })
}

impl NativeDriver {
    fn session(&self) -> Result<wire::SessionId, RuntimeError> {
        self.peer
            .session
            .locked()
            .clone()
            .ok_or_else(|| RuntimeError::Failed("the agent has no thread open".to_owned()))
    }

    /// Has the agent open the thread as it is stored, and returns its id for it.
    async fn switch_to(&self, file: PathBuf, servers: Vec<wire::McpServer>) -> Result<wire::SessionId, RuntimeError> {
        let (peer, can, cwd) = (&self.peer, &self.capabilities, &self.peer.context.spec().place.cwd);
        let can_resume = can.session_capabilities.resume.is_some();
        // An agent that still had the thread open would not see turns from elsewhere.
        let open = peer.session.locked().take();
        if let Some(open) =
            open.filter(|_| can.session_capabilities.close.is_some() && (can_resume || can.load_session))
        {
            peer.call(wire::CloseSessionRequest::new(open)).await?;
        }
        peer.recorder.switch_to(file.clone()).await;
        // With neither method, it works only while this process has it.
        if let Some(stored) = stored_session(file).await? {
            if can_resume {
                peer.call(wire::ResumeSessionRequest::new(stored.clone(), cwd).mcp_servers(servers))
                    .await?;
            } else if can.load_session {
                peer.call(wire::LoadSessionRequest::new(stored.clone(), cwd).mcp_servers(servers))
                    .await?;
            }
            return Ok(stored.into());
        }
        let unused = self.unused.locked().take_if(|_| servers.is_empty());
        let session = match unused {
            Some(unused) => unused,
            None => {
                peer.call(wire::NewSessionRequest::new(cwd).mcp_servers(servers))
                    .await?
                    .session_id
            }
        };
        peer.recorder
            .append(json!({"type": SESSION, "sessionId": session}))
            .await?;
        Ok(session)
    }
}

#[async_trait]
impl Driver for NativeDriver {
    fn catalog(&self) -> Arc<Catalog> {
        self.peer.catalog.locked().clone()
    }

    async fn open(&self, opening: &Opening) -> Result<PathBuf, RuntimeError> {
        let (native, asked, cwd) = (
            self.native.clone(),
            opening.clone(),
            self.peer.context.spec().place.cwd.clone(),
        );
        let (file, stored) = blocking(move |disk| journal::open(&native.files(disk), &asked, &cwd)).await?;
        if !opening.is_current {
            *self.peer.session.locked() = Some(self.switch_to(file.clone(), opening.mcp_servers.clone()).await?);
        }
        let current = stored.or(&self.catalog().initial);
        let changes = [
            ("model_change", "model", &opening.choice.model, &current.model),
            (
                "thinking_level_change",
                "thinkingLevel",
                &opening.choice.thinking,
                &current.thinking,
            ),
        ];
        for (id, (entry, field, wanted, now)) in self.option_ids.iter().zip(changes) {
            if let Some((id, value)) = id.clone().zip(wanted.clone()).filter(|_| wanted != now) {
                self.peer
                    .call(wire::SetSessionConfigOptionRequest::new(
                        self.session()?,
                        id,
                        wire::SessionConfigValueId::new(value),
                    ))
                    .await?;
                self.peer.recorder.append(json!({"type": entry, field: wanted})).await?;
            }
        }
        *self.choice.locked() = opening.choice.clone().or(&current);
        Ok(file)
    }

    async fn prompt(&self, prompt: &Prompt) -> Result<(), RuntimeError> {
        let (peer, busy) = (self.peer.clone(), self.busy.clone());
        if !peer
            .context
            .admit_command(&self.catalog(), &prompt.texts().collect::<String>())
        {
            return Ok(());
        }
        peer.recorder.prompt(prompt).await?;
        let request = wire::PromptRequest::new(
            self.session()?,
            prompt.0.iter().map(|content| content.block(str::to_owned)).collect(),
        );
        busy.store(true, Ordering::Relaxed);
        peer.context.signal(Signal::Started);
        self.peer.context.spawn(async move {
            let answered = peer.call(request).await.map_or_else(
                |error| Signal::Answered(Finish::Failed(error), Tokens::default()),
                answered,
            );
            peer.calls.locked().clear();
            for signal in [Signal::Show(Event::Pause), answered, Signal::Ended] {
                peer.recorder.signal(signal).await;
            }
            busy.store(false, Ordering::Relaxed);
        });
        Ok(())
    }

    async fn abort(&self) -> Result<(), RuntimeError> {
        self.peer.cancel();
        Ok(())
    }

    async fn activity(&self) -> Result<Activity, RuntimeError> {
        Ok(Activity {
            busy: self.busy.load(Ordering::Relaxed),
            choice: self.choice.locked().clone(),
            ..Activity::default()
        })
    }

    async fn fork(&self, file: &Path) -> Result<String, RuntimeError> {
        let (id, file, cwd) = (
            uuid::Uuid::now_v7().to_string(),
            file.to_owned(),
            self.peer.context.spec().place.cwd.clone(),
        );
        let source = stored_session(file.clone()).await?.unwrap_or_default();
        let session = self
            .peer
            .call(wire::ForkSessionRequest::new(source, &cwd))
            .await?
            .session_id;
        blocking(move |disk| {
            let copy = file.with_file_name(format!("{id}.jsonl"));
            journal::copy(&file, &copy, &id, &cwd, disk)?;
            journal::append(&copy, json!({"type": SESSION, "sessionId": session}), disk)?;
            Ok(id)
        })
        .await
    }
}

fn answered(response: wire::PromptResponse) -> Signal {
    let finish = match response.stop_reason {
        wire::StopReason::MaxTokens | wire::StopReason::MaxTurnRequests => Finish::Cut,
        wire::StopReason::Cancelled => Finish::Cancelled,
        _ => Finish::Done,
    };
    let tokens = response.usage.map(|usage| Tokens {
        input: usage.input_tokens,
        output: usage.output_tokens,
        cache_read: usage.cached_read_tokens.unwrap_or_default(),
        cache_write: usage.cached_write_tokens.unwrap_or_default(),
    });
    Signal::Answered(finish, tokens.unwrap_or_default())
}
