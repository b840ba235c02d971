//! What OMP's RPC and our guard answer, as far as we read it. A field that a release lacks has its default.

use std::path::PathBuf;

use omp_acp_base::store::Choice;
use serde::Deserialize;
use serde_json::json;

use super::services::ServiceActivity;
use crate::contract::{BackgroundJob, Feature, Model, Presets, RuntimeError};
use crate::pi_rpc::{Pursuits, RpcRuntime};

#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "the fields are OMP's own")]
pub struct OmpState {
    pub session_id: String,
    pub session_file: PathBuf,
    pub session_name: Option<String>,
    pub is_streaming: bool,
    pub is_compacting: bool,
    pub has_pending_async_work: bool,
    is_settled: bool,
    #[serde_with(skip_apply)]
    #[serde(flatten)]
    pub pursuits: Pursuits,
    pub model_presets: Presets,
    pub context_usage: Option<OmpContextUsage>,
    model: Option<OmpModel>,
    thinking_level: Option<String>,
    configured_thinking_level: Option<String>,
}

#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OmpContextUsage {
    /// It may be an estimate.
    tokens: f64,
    pub context_window: u64,
}

#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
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

#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Deserialize)]
pub struct Stats {
    pub cost: f64,
}

/// What the guard knows and the RPC does not.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GuardStatus {
    pub jobs: Vec<BackgroundJob>,
    /// A job has ended, and has yet to report.
    pub is_delivering: bool,
    pub services: ServiceActivity,
    /// The MCP servers that are connected.
    pub started_servers: Vec<String>,
    /// The open thread has gone on elsewhere.
    pub is_stale: bool,
    pub cwd: PathBuf,
    pub directories: Vec<PathBuf>,
    /// The user has named one folder for the threads of all projects.
    pub has_own_history_folder: bool,
    pub lost: Vec<Feature>,
}

impl OmpState {
    pub fn model_id(&self) -> Option<String> {
        self.model.as_ref().map(OmpModel::full_id)
    }

    /// Between two runs of a loop or a goal, OMP is not streaming, and yet not done.
    pub fn is_busy(&self) -> bool {
        let is_looping = self
            .pursuits
            .repetition
            .as_ref()
            .is_some_and(|found| found.state == "running");
        let pursues_goal = self.pursuits.goal.is_some() && !self.is_settled && !self.has_pending_async_work;
        self.is_streaming || self.is_compacting || is_looping || pursues_goal
    }

    pub fn choice(&self) -> Choice {
        let level = self.configured_thinking_level.as_ref().or(self.thinking_level.as_ref());
        let level = level.map_or("off", String::as_str);
        Choice {
            model: self.model_id(),
            thinking: Some(level.to_owned()),
        }
    }
}

impl OmpContextUsage {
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

pub async fn state(runtime: &RpcRuntime) -> Result<OmpState, RuntimeError> {
    runtime.rpc.call(json!({"type": "get_state"})).await
}

pub async fn stats(runtime: &RpcRuntime) -> Result<Stats, RuntimeError> {
    runtime.rpc.call(json!({"type": "get_session_stats"})).await
}

pub async fn status(runtime: &RpcRuntime) -> Result<GuardStatus, RuntimeError> {
    let status: GuardStatus = runtime.guard.call(json!({"type": "status"})).await?;
    // The guard notices that some things are missing only when it first needs them.
    runtime.context.note_lost(&status.lost);
    Ok(status)
}

/// Those that the project would start if it were trusted.
pub async fn language_servers(runtime: &RpcRuntime) -> Vec<String> {
    let names = runtime.guard.call(json!({"type": "languageServers"})).await;
    names.unwrap_or_default()
}

/// While OMP looks for new models this waits, and so does every command behind it.
pub async fn models(runtime: &RpcRuntime) -> Result<Vec<Model>, RuntimeError> {
    #[derive(Deserialize)]
    struct ModelList {
        models: Vec<OmpModel>,
    }
    let listed: ModelList = runtime.rpc.call(json!({"type": "get_available_models"})).await?;
    Ok(listed.models.into_iter().map(Model::from).collect())
}
