//! Our commands, as ACP requests to the agent.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use agent_client_protocol::v1::schema as wire;
use async_trait::async_trait;
use omp_acp_base::disk::blocking;
use omp_acp_base::store::Choice;
use omp_acp_base::util::Locked;
use serde_json::json;

use super::Native;
use super::client::AcpClient;
use super::options::Select;
use crate::contract::{
    Activity, Catalog, Driver, Finish, Model, Opening, Prompt, RuntimeContext, RuntimeError, Signal, Tokens,
};
use crate::pi_rpc::frames::HistoryEntry;
use crate::pi_rpc::history::journal;

/// The entry of our file that has the agent's own id for the thread.
const SESSION: &str = "agent_session";

pub struct NativeDriver {
    native: Native,
    client: Arc<AcpClient>,
    capabilities: wire::AgentCapabilities,
    model_option: Option<wire::SessionConfigId>,
    thinking_option: Option<wire::SessionConfigId>,
    busy: Arc<AtomicBool>,
    /// The session that was opened to learn the models, until a thread takes it.
    unused: Mutex<Option<wire::SessionId>>,
    choice: Mutex<Choice>,
}

pub async fn start(native: &Native, context: Arc<RuntimeContext>) -> Result<NativeDriver, RuntimeError> {
    let (client, capabilities) = AcpClient::start(context).await?;
    let opened = client
        .call(wire::NewSessionRequest::new(&client.context.spec().place.cwd))
        .await?;
    let options = opened.config_options.unwrap_or_default();
    let model = Select::find(&options, &wire::SessionConfigOptionCategory::Model);
    let thinking = Select::find(&options, &wire::SessionConfigOptionCategory::ThoughtLevel);
    let levels: Vec<String> = thinking.values.iter().map(|level| level.value.to_string()).collect();
    let mut models = Vec::new();
    for offered in model.values {
        models.push(Model {
            id: offered.value.to_string(),
            name: offered.name,
            levels: levels.clone(),
        });
    }
    client.context.change_catalog(|catalog| {
        catalog.models = models;
        catalog.initial = Choice {
            model: model.current,
            thinking: thinking.current,
        };
    });
    Ok(NativeDriver {
        native: native.clone(),
        client,
        capabilities,
        model_option: model.id,
        thinking_option: thinking.id,
        busy: Arc::default(),
        unused: Mutex::new(Some(opened.session_id)),
        choice: Mutex::default(),
    })
}

async fn stored_session(file: PathBuf) -> io::Result<Option<String>> {
    match blocking(move |disk| journal::last(&file, SESSION, disk)).await? {
        HistoryEntry::AgentSession { session_id } => Ok(session_id),
        _ => Ok(None),
    }
}

impl NativeDriver {
    fn session(&self) -> Result<wire::SessionId, RuntimeError> {
        self.client
            .session
            .locked()
            .clone()
            .ok_or_else(|| RuntimeError::Failed("the agent has no thread open".to_owned()))
    }

    /// Has the agent open the thread as it is stored, and returns its id for it.
    async fn switch_to(&self, file: PathBuf, servers: Vec<wire::McpServer>) -> Result<wire::SessionId, RuntimeError> {
        let client = &self.client;
        let can = &self.capabilities;
        let cwd = &client.context.spec().place.cwd;
        let can_resume = can.session_capabilities.resume.is_some();
        let can_close_and_reopen = can.session_capabilities.close.is_some() && (can_resume || can.load_session);
        // An agent that still had the thread open would not see turns from elsewhere.
        let open = client.session.locked().take();
        if can_close_and_reopen && let Some(open) = open {
            client.call(wire::CloseSessionRequest::new(open)).await?;
        }
        client.recorder.switch_to(file.clone()).await;
        // An agent that can neither resume nor load knows the thread only if this very process began it.
        if let Some(stored) = stored_session(file).await? {
            if can_resume {
                client
                    .call(wire::ResumeSessionRequest::new(stored.clone(), cwd).mcp_servers(servers))
                    .await?;
            } else if can.load_session {
                client
                    .call(wire::LoadSessionRequest::new(stored.clone(), cwd).mcp_servers(servers))
                    .await?;
            }
            return Ok(stored.into());
        }
        let session = self.new_session(servers).await?;
        client
            .recorder
            .append(json!({"type": SESSION, "sessionId": session}))
            .await?;
        Ok(session)
    }

    async fn new_session(&self, servers: Vec<wire::McpServer>) -> Result<wire::SessionId, RuntimeError> {
        // The unused session was opened without MCP servers.
        if servers.is_empty()
            && let Some(unused) = self.unused.locked().take()
        {
            return Ok(unused);
        }
        let request = wire::NewSessionRequest::new(&self.client.context.spec().place.cwd).mcp_servers(servers);
        Ok(self.client.call(request).await?.session_id)
    }

    /// Sets what differs from `current`, as far as the agent has an option for it, and stores each change.
    async fn choose(&self, wanted: &Choice, current: &Choice) -> Result<(), RuntimeError> {
        let recorder = &self.client.recorder;
        if wanted.model != current.model
            && let Some(option) = &self.model_option
            && let Some(model) = &wanted.model
        {
            self.set_option(option, model).await?;
            recorder.append(json!({"type": "model_change", "model": model})).await?;
        }
        if wanted.thinking != current.thinking
            && let Some(option) = &self.thinking_option
            && let Some(level) = &wanted.thinking
        {
            self.set_option(option, level).await?;
            recorder
                .append(json!({"type": "thinking_level_change", "thinkingLevel": level}))
                .await?;
        }
        Ok(())
    }

    async fn set_option(&self, option: &wire::SessionConfigId, value: &str) -> Result<(), RuntimeError> {
        let value = wire::SessionConfigValueId::new(value.to_owned());
        let request = wire::SetSessionConfigOptionRequest::new(self.session()?, option.clone(), value);
        self.client.call(request).await?;
        Ok(())
    }
}

#[async_trait]
impl Driver for NativeDriver {
    fn catalog(&self) -> Arc<Catalog> {
        self.client.context.catalog()
    }

    async fn open(&self, opening: &Opening) -> Result<PathBuf, RuntimeError> {
        let native = self.native.clone();
        let asked = opening.clone();
        let cwd = self.client.context.spec().place.cwd.clone();
        let (file, stored) = blocking(move |disk| journal::open(&native.files(disk), &asked, &cwd)).await?;
        if !opening.is_current {
            let session = self.switch_to(file.clone(), opening.mcp_servers.clone()).await?;
            *self.client.session.locked() = Some(session);
        }
        let current = stored.or(&self.catalog().initial);
        self.choose(&opening.choice, &current).await?;
        *self.choice.locked() = opening.choice.clone().or(&current);
        Ok(file)
    }

    async fn prompt(&self, prompt: &Prompt) -> Result<(), RuntimeError> {
        let client = self.client.clone();
        let text: String = prompt.texts().collect();
        if !client.context.admit_command(&text) {
            return Ok(());
        }
        client.recorder.prompt(prompt).await?;
        let blocks = prompt.0.iter().map(|content| content.block(str::to_owned)).collect();
        let request = wire::PromptRequest::new(self.session()?, blocks);
        let busy = self.busy.clone();
        busy.store(true, Ordering::Relaxed);
        client.context.signal(Signal::Started);
        self.client.context.spawn(async move {
            let (finish, tokens) = match client.call(request).await {
                Ok(response) => answered(response),
                Err(error) => (Finish::Failed(error), Tokens::default()),
            };
            client.calls.locked().clear();
            client.recorder.end_turn(finish, tokens).await;
            busy.store(false, Ordering::Relaxed);
        });
        Ok(())
    }

    async fn abort(&self) -> Result<(), RuntimeError> {
        self.client.cancel();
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
        let id = uuid::Uuid::now_v7().to_string();
        let file = file.to_owned();
        let cwd = self.client.context.spec().place.cwd.clone();
        let source = stored_session(file.clone()).await?.unwrap_or_default();
        let forked = self.client.call(wire::ForkSessionRequest::new(source, &cwd)).await?;
        let session = forked.session_id;
        blocking(move |disk| {
            let copy = file.with_file_name(format!("{id}.jsonl"));
            journal::copy(&file, &copy, &id, &cwd, disk)?;
            journal::append(&copy, json!({"type": SESSION, "sessionId": session}), disk)?;
            Ok(id)
        })
        .await
    }
}

fn answered(response: wire::PromptResponse) -> (Finish, Tokens) {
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
    (finish, tokens.unwrap_or_default())
}
