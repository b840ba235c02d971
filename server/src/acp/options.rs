//! A thread's options, in the three forms that editors know them by.

use agent_client_protocol::v1::schema as wire;
use agent_client_protocol::v1::schema::SessionConfigOptionCategory as Category;
use omp_acp_agents::contract::Options;
use omp_acp_policy::authority::Caller;
use omp_acp_policy::profile::Profile;
use serde::Serialize;
use serde_json::{Value, json};

use crate::thread::ConfigOption;

pub fn by_id(id: &str) -> Option<ConfigOption> {
    match id {
        "model" => Some(ConfigOption::Model),
        "thinking" => Some(ConfigOption::Thinking),
        "mode" => Some(ConfigOption::Mode),
        "preset" => Some(ConfigOption::Preset),
        "maxCost" => Some(ConfigOption::MaxCost),
        _ => None,
    }
}

pub fn config_options(options: &Options, caller: Caller) -> Vec<wire::SessionConfigOption> {
    let all = [
        Some(mode_option(options, caller)),
        model_option(options),
        thinking_option(options),
        preset_option(options),
    ];
    all.into_iter().flatten().collect()
}

fn value(id: &str, name: &str) -> wire::SessionConfigSelectOption {
    wire::SessionConfigSelectOption::new(id.to_owned(), name)
}

fn mode_option(options: &Options, caller: Caller) -> wire::SessionConfigOption {
    let modes = caller.modes();
    let values: Vec<_> = modes
        .map(|mode| value(mode.id(), mode.name()).description(mode.description()))
        .collect();
    wire::SessionConfigOption::select("mode", "Mode", options.mode.id(), values).category(Category::Mode)
}

fn model_option(options: &Options) -> Option<wire::SessionConfigOption> {
    let models = options.catalog.models.iter();
    let values: Vec<_> = models
        .map(|model| value(&model.id, &model.name).description(model.id.clone()))
        .collect();
    if values.is_empty() {
        return None;
    }
    let current = options.choice.model.clone()?;
    Some(wire::SessionConfigOption::select("model", "Model", current, values).category(Category::Model))
}

fn thinking_option(options: &Options) -> Option<wire::SessionConfigOption> {
    let model = options.catalog.model(options.choice.model.as_ref()?)?;
    let values: Vec<_> = model.levels.iter().map(|level| value(level, level)).collect();
    if values.is_empty() {
        return None;
    }
    let current = options.choice.thinking.clone()?;
    Some(wire::SessionConfigOption::select("thinking", "Thinking", current, values).category(Category::ThoughtLevel))
}

/// To switch one writes the user's settings.
fn preset_option(options: &Options) -> Option<wire::SessionConfigOption> {
    let presets = &options.catalog.presets;
    if presets.names.is_empty() || Profile::of_mode(options.mode).only_reads() {
        return None;
    }
    let mut values: Vec<_> = presets.names.iter().map(|name| value(name, name)).collect();
    if presets.active.is_none() {
        values.insert(0, value("", "No preset"));
    }
    let current = presets.active.clone().unwrap_or_default();
    Some(wire::SessionConfigOption::select(
        "preset",
        "Model preset",
        current,
        values,
    ))
}

/// The result of each method that opens a thread.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenResponse {
    #[serde(skip_serializing_if = "Option::is_none")]
    session_id: Option<String>,
    #[serde(flatten)]
    response: wire::LoadSessionResponse,
    /// No longer in the schema, but older editors read it.
    models: Value,
}

impl OpenResponse {
    pub fn new(session_id: Option<String>, options: &Options, caller: Caller, meta: wire::Meta) -> Self {
        let offered = caller
            .modes()
            .map(|mode| wire::SessionMode::new(mode.id(), mode.name()).description(mode.description()));
        let mode_state = wire::SessionModeState::new(options.mode.id(), offered.collect());
        let response = wire::LoadSessionResponse::new()
            .modes(mode_state)
            .config_options(config_options(options, caller))
            .meta(meta);
        let models: Value = options
            .catalog
            .models
            .iter()
            .map(|model| json!({"modelId": model.id, "name": model.name}))
            .collect();
        Self {
            session_id,
            response,
            models: json!({"currentModelId": options.choice.model, "availableModels": models}),
        }
    }
}
