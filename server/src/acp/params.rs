//! Request parameters for which the schema's own types are too strict, or missing.

use std::path::PathBuf;

use agent_client_protocol::v1::schema as wire;
use omp_acp_agents::contract::{Content, Prompt, SteeringQueue};
use omp_acp_policy::refusal::Refusal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::thread::Fault;

pub fn parse<T: DeserializeOwned>(params: Value) -> Result<T, Fault> {
    serde_json::from_value(params).map_err(|error| Fault::Refused(Refusal::InvalidParams, error.to_string()))
}

/// Where an editor has a thread, in its own spelling: what the four methods that open one have in common.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Workspace {
    pub cwd: PathBuf,
    #[serde(default, deserialize_with = "list")]
    pub additional_directories: Vec<PathBuf>,
    #[serde(default, deserialize_with = "mcp_servers")]
    pub mcp_servers: Vec<wire::McpServer>,
}

impl Workspace {
    pub fn at(cwd: PathBuf) -> Self {
        Self {
            cwd,
            additional_directories: Vec::new(),
            mcp_servers: Vec::new(),
        }
    }

    /// The working directory first.
    pub fn directories(&self) -> Vec<PathBuf> {
        let mut directories = vec![self.cwd.clone()];
        directories.extend_from_slice(&self.additional_directories);
        directories
    }
}

/// Takes `null` and `{}` for an empty list: an editor written in Lua cannot tell `{}` from `[]`.
fn list<'de, D: Deserializer<'de>, T: DeserializeOwned>(field: D) -> Result<Vec<T>, D::Error> {
    let value = Value::deserialize(field)?;
    serde_json::from_value(as_list(value)).map_err(serde::de::Error::custom)
}

fn as_list(value: Value) -> Value {
    if value.is_null() || value.as_object().is_some_and(Map::is_empty) {
        Value::Array(Vec::new())
    } else {
        value
    }
}

/// Editors also leave out a server's empty lists.
fn mcp_servers<'de, D: Deserializer<'de>>(servers: D) -> Result<Vec<wire::McpServer>, D::Error> {
    let complete = |mut server: Map<String, Value>| {
        for name in ["args", "env", "headers"] {
            let given = server.remove(name).unwrap_or_default();
            server.insert(name.to_owned(), as_list(given));
        }
        serde_json::from_value(server.into()).map_err(serde::de::Error::custom)
    };
    list(servers)?.into_iter().map(complete).collect()
}

/// No longer in the schema.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetModel {
    pub model_id: String,
}

#[derive(Deserialize)]
pub struct Steer {
    pub prompt: Vec<wire::ContentBlock>,
    #[serde(rename = "_meta")]
    meta: Option<SteerMeta>,
}

#[derive(Deserialize)]
struct SteerMeta {
    steering: Option<SteerOptions>,
}

#[derive(Deserialize)]
struct SteerOptions {
    queue: Option<SteeringQueue>,
    /// Parsed so that a behaviour which we do not have is refused.
    #[serde(rename = "idleBehavior")]
    _idle: Option<IdleBehavior>,
}

impl Steer {
    pub fn queue(&self) -> SteeringQueue {
        let options = self.meta.as_ref().and_then(|meta| meta.steering.as_ref());
        options.and_then(|options| options.queue).unwrap_or_default()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum IdleBehavior {
    PromptRequired,
}

/// What a shim keeps for us, so that its editor need not notice a restart.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SavedState {
    Initialize(Box<wire::InitializeRequest>),
    Thread { id: String, workspace: Workspace },
}

pub fn prompt(blocks: Vec<wire::ContentBlock>) -> Result<Prompt, Fault> {
    let invalid = |what: &str| Fault::Refused(Refusal::InvalidParams, what.to_owned());
    let contents = blocks
        .into_iter()
        .map(Content::from_block)
        .collect::<Option<Vec<_>>>()
        .ok_or_else(|| invalid("audio"))?;
    let prompt = Prompt(contents);
    let is_only_text = prompt.texts().count() == prompt.0.len();
    if is_only_text && prompt.typed().is_empty() {
        return Err(invalid("an empty prompt"));
    }
    Ok(prompt)
}
