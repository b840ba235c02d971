//! What pi answers to our commands.

use std::collections::HashMap;

use omp_acp_base::store::Choice;
use serde::Deserialize;
use serde_json::{Value, json};

use super::RuntimeError;
use crate::contract::Model;
use crate::pi_rpc::RpcRuntime;
use crate::pi_rpc::frames::ListedCommand;

/// The data of any response. Each command fills in its own fields.
#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PiReply {
    pub model: Option<PiModel>,
    pub thinking_level: Option<String>,
    pub session_id: String,
    pub session_file: String,
    pub session_name: Option<String>,
    pub is_streaming: bool,
    pub is_compacting: bool,
    pub pending_message_count: u64,
    pub auto_compaction_enabled: bool,
    pub steering_mode: String,
    pub follow_up_mode: String,
    pub models: Vec<PiModel>,
    pub commands: Vec<ListedCommand>,
    pub context_usage: Option<PiContextUsage>,
    pub cost: f64,
    pub tokens: Total,
    pub total_messages: u64,
    pub summary: String,
    pub path: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PiContextUsage {
    pub tokens: u64,
    pub context_window: u64,
}

#[derive(Default, Deserialize)]
pub struct Total {
    pub total: u64,
}

#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PiModel {
    provider: String,
    id: String,
    name: Option<String>,
    reasoning: bool,
    thinking_level_map: HashMap<String, Option<Value>>,
}

impl PiModel {
    fn offers_level(&self, level: &str) -> bool {
        if !self.reasoning {
            return level == "off";
        }
        match self.thinking_level_map.get(level) {
            Some(mapped) => mapped.is_some(),
            None => !["xhigh", "max"].contains(&level),
        }
    }
}

impl From<PiModel> for Model {
    fn from(model: PiModel) -> Self {
        let levels = omp_acp_policy::thinking::RISING
            .into_iter()
            .filter(|level| model.offers_level(level))
            .map(str::to_owned)
            .collect();
        let id = format!("{}/{}", model.provider, model.id);
        Self {
            name: model.name.unwrap_or(id.clone()),
            id,
            levels,
        }
    }
}

impl PiReply {
    pub fn take_choice(&mut self) -> Choice {
        Choice {
            model: self.model.take().map(|model| Model::from(model).id),
            thinking: self.thinking_level.take(),
        }
    }
}

pub async fn ask(runtime: &RpcRuntime, command: &str) -> Result<PiReply, RuntimeError> {
    runtime.rpc.call(json!({"type": command})).await
}
