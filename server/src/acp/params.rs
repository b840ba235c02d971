//! The parameters of the methods that we serve.

use std::path::PathBuf;

use omp_acp_policy::refusal::Refusal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agent::{Content, Place, Prompt};
use crate::thread::{Fault, Threads};

pub fn parse<T: DeserializeOwned>(params: Value) -> Result<T, Fault> {
    serde_json::from_value(params).map_err(|error| Fault::Refused(Refusal::InvalidParams, error.to_string()))
}

pub fn text(params: &Value, name: &str) -> Result<String, Fault> {
    params[name]
        .as_str()
        .map(str::to_owned)
        .ok_or_else(|| Fault::Refused(Refusal::InvalidParams, format!("`{name}` must be a string")))
}

/// Where an editor has a thread, in its own spelling.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Workspace {
    pub cwd: PathBuf,
    pub additional_directories: Option<Vec<PathBuf>>,
    pub mcp_servers: Option<Vec<Value>>,
}

impl Workspace {
    pub fn at(cwd: PathBuf) -> Self {
        Self { cwd, additional_directories: None, mcp_servers: None }
    }

    pub fn place(&self) -> Result<Place, Fault> {
        Threads::place(&self.cwd, self.additional_directories.as_deref().unwrap_or_default())
    }
}

/// What a shim keeps for us, so that its editor need not notice a restart.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Memo {
    Initialize(Value),
    Thread { id: String, workspace: Workspace },
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
enum Block {
    Text { text: String },
    Image { mime_type: String, data: String },
    ResourceLink { name: String, uri: String },
    Resource { resource: Resource },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resource {
    uri: String,
    text: Option<String>,
    blob: Option<String>,
    mime_type: Option<String>,
}

pub fn prompt(blocks: Value) -> Result<Prompt, Fault> {
    let content = |block| match block {
        Block::Text { text } => Content::Text(text),
        Block::Image { mime_type, data } => Content::Image { mime_type, data },
        Block::ResourceLink { name, uri } => Content::Link { name, uri },
        Block::Resource { resource } => match resource {
            Resource { uri, text: Some(text), .. } => Content::Embedded { uri, text },
            Resource { blob: Some(data), mime_type: Some(mime_type), .. } if mime_type.starts_with("image/") => {
                Content::Image { mime_type, data }
            }
            Resource { uri, .. } => Content::Link { name: uri.clone(), uri },
        },
    };
    let contents: Vec<Content> = parse::<Vec<Block>>(blocks)?.into_iter().map(content).collect();
    if contents.iter().all(|content| matches!(content, Content::Text(text) if text.trim().is_empty())) {
        return Err(Fault::Refused(Refusal::InvalidParams, "an empty prompt".to_owned()));
    }
    Ok(Prompt(contents))
}
