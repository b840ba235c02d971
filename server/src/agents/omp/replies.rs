//! What OMP's RPC and our guard answer, as far as we read it. A field that a release lacks has its default.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;

use crate::agents::pi_rpc::Link;
use crate::contract::{BackgroundJob, Feature, Model, RuntimeError};
use crate::store::Choice;

#[serde_with::apply(_ => #[serde(default, deserialize_with = "crate::util::or_default")])]
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub session_id: String,
    pub session_file: PathBuf,
    pub session_name: Option<String>,
    pub is_streaming: bool,
    pub is_compacting: bool,
    pub has_pending_async_work: bool,
    pub context_usage: Option<ContextUsage>,
    model: Option<OmpModel>,
    thinking_level: Option<String>,
    configured_thinking_level: Option<String>,
}

#[serde_with::apply(_ => #[serde(default, deserialize_with = "crate::util::or_default")])]
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContextUsage {
    /// It may be an estimate.
    tokens: f64,
    pub context_window: u64,
}

#[serde_with::apply(_ => #[serde(default, deserialize_with = "crate::util::or_default")])]
#[derive(Deserialize)]
struct OmpModel {
    provider: String,
    id: String,
    name: Option<String>,
    reasoning: bool,
    thinking: Thinking,
}

#[derive(Default, Deserialize)]
struct Thinking {
    efforts: Vec<String>,
}

#[serde_with::apply(_ => #[serde(default, deserialize_with = "crate::util::or_default")])]
#[derive(Deserialize)]
pub struct Stats {
    pub cost: f64,
}

/// What the guard knows and the RPC does not.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    pub jobs: Vec<BackgroundJob>,
    /// A job is at work, or has yet to report.
    pub background: bool,
    pub cwd: PathBuf,
    pub directories: Vec<PathBuf>,
    /// The user has named one folder for the threads of all projects.
    pub has_own_history_folder: bool,
    pub lost: Vec<Feature>,
    thinking: Option<String>,
}

impl State {
    pub fn model_id(&self) -> Option<String> {
        self.model.as_ref().map(OmpModel::full_id)
    }

    pub fn choice(&self, standing: &Standing) -> Choice {
        let configured = self.configured_thinking_level.as_ref().or(standing.thinking.as_ref());
        let level = configured
            .or(self.thinking_level.as_ref())
            .map_or("off", String::as_str);
        Choice {
            model: self.model_id(),
            thinking: Some(level.to_owned()),
        }
    }
}

impl ContextUsage {
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "the number is rounded, and the cast saturates"
    )]
    pub fn whole_tokens(&self) -> u64 {
        self.tokens.round() as u64
    }
}

impl OmpModel {
    fn full_id(&self) -> String {
        format!("{}/{}", self.provider, self.id)
    }
}

impl From<OmpModel> for Model {
    fn from(model: OmpModel) -> Self {
        let id = model.full_id();
        let mut levels = vec!["off".to_owned()];
        if model.reasoning && !model.thinking.efforts.is_empty() {
            levels.push("auto".to_owned());
            levels.extend(model.thinking.efforts);
        }
        Self {
            name: model.name.unwrap_or(id.clone()),
            id,
            levels,
        }
    }
}

pub async fn state(link: &Link) -> Result<State, RuntimeError> {
    link.rpc.call(json!({"type": "get_state"})).await
}

pub async fn stats(link: &Link) -> Result<Stats, RuntimeError> {
    link.rpc.call(json!({"type": "get_session_stats"})).await
}

pub async fn standing(link: &Link) -> Result<Standing, RuntimeError> {
    let standing: Standing = link.guard.call(json!({"type": "standing"})).await?;
    // The guard notices that some of OMP's internals are missing only when a tool first runs.
    link.context.note_lost(&standing.lost);
    Ok(standing)
}

/// Those that the project would start if it were trusted.
pub async fn language_servers(link: &Link) -> Vec<String> {
    let names = link.guard.call(json!({"type": "languageServers"})).await;
    names.unwrap_or_default()
}

/// While OMP looks for new models this waits, and so does every command behind it.
pub async fn models(link: &Link) -> Result<Vec<Model>, RuntimeError> {
    #[derive(Deserialize)]
    struct Listed {
        models: Vec<OmpModel>,
    }
    let listed: Listed = link.rpc.call(json!({"type": "get_available_models"})).await?;
    Ok(listed.models.into_iter().map(Model::from).collect())
}
