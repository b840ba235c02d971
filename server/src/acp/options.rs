//! A thread's options, in the three forms that editors know them by.

use agent_client_protocol::v1::schema as wire;
use omp_acp_policy::authority::{Authority, Caller};
use serde::Serialize;
use serde_json::{Value, json};

use crate::contract::Options;
use crate::thread::Setting;

pub fn setting(id: &str) -> Option<Setting> {
    match id {
        "model" => Some(Setting::Model),
        "thinking" => Some(Setting::Thinking),
        "mode" => Some(Setting::Mode),
        _ => None,
    }
}

fn describe(mode: Authority) -> (&'static str, &'static str, &'static str) {
    (mode.id(), mode.name(), mode.description())
}

pub fn config_options(Options { catalog, choice, mode }: &Options, caller: Caller) -> Vec<wire::SessionConfigOption> {
    use wire::SessionConfigOptionCategory::{Mode, Model, ThoughtLevel};
    let select = |id: &'static str,
                  name: &str,
                  category,
                  current: Option<&str>,
                  values: Vec<wire::SessionConfigSelectOption>| {
        let current = current.filter(|_| !values.is_empty())?.to_owned();
        Some(wire::SessionConfigOption::select(id, name, current, values).category(Some(category)))
    };
    let value = |id: &str, name: &str| wire::SessionConfigSelectOption::new(id.to_owned(), name);
    let modes = caller
        .modes()
        .map(describe)
        .map(|(id, name, description)| value(id, name).description(description));
    let models = catalog
        .models
        .iter()
        .map(|model| value(&model.id, &model.name).description(model.id.clone()));
    let levels = choice
        .model
        .iter()
        .filter_map(|id| catalog.model(id))
        .flat_map(|model| &model.levels);
    let options = [
        select("mode", "Mode", Mode, Some(mode.id()), modes.collect()),
        select("model", "Model", Model, choice.model.as_deref(), models.collect()),
        select(
            "thinking",
            "Thinking",
            ThoughtLevel,
            choice.thinking.as_deref(),
            levels.map(|level| value(level, level)).collect(),
        ),
    ];
    options.into_iter().flatten().collect()
}

/// The result of each method that opens a thread.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Opened {
    #[serde(skip_serializing_if = "Option::is_none")]
    session_id: Option<String>,
    #[serde(flatten)]
    response: wire::LoadSessionResponse,
    /// No longer in the schema, but older editors read it.
    models: Value,
}

impl Opened {
    pub fn new(session_id: Option<String>, options: &Options, caller: Caller, meta: wire::Meta) -> Self {
        let modes = caller
            .modes()
            .map(describe)
            .map(|(id, name, description)| wire::SessionMode::new(id, name).description(description));
        let modes = wire::SessionModeState::new(options.mode.id(), modes.collect());
        let response = wire::LoadSessionResponse::new()
            .modes(modes)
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
