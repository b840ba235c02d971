//! A thread's options, in the three forms that editors know them by.

use agent_client_protocol::v1::schema as wire;
use omp_acp_agents::contract::Options;
use omp_acp_policy::authority::Caller;
use serde::Serialize;
use serde_json::{Value, json};

use crate::thread::Setting;

pub fn setting(id: &str) -> Option<Setting> {
    match id {
        "model" => Some(Setting::Model),
        "thinking" => Some(Setting::Thinking),
        "mode" => Some(Setting::Mode),
        _ => None,
    }
}

pub fn config_options(options: &Options, caller: Caller) -> Vec<wire::SessionConfigOption> {
    let all = [
        Some(mode_option(options, caller)),
        model_option(options),
        thinking_option(options),
    ];
    all.into_iter().flatten().filter_map(Select::into_option).collect()
}

/// An option that has one value out of a list.
struct Select {
    id: &'static str,
    name: &'static str,
    category: wire::SessionConfigOptionCategory,
    current: String,
    values: Vec<wire::SessionConfigSelectOption>,
}

impl Select {
    /// `None` if there is nothing to choose from.
    fn into_option(self) -> Option<wire::SessionConfigOption> {
        if self.values.is_empty() {
            return None;
        }
        let option = wire::SessionConfigOption::select(self.id, self.name, self.current, self.values);
        Some(option.category(Some(self.category)))
    }
}

fn value(id: &str, name: &str) -> wire::SessionConfigSelectOption {
    wire::SessionConfigSelectOption::new(id.to_owned(), name)
}

fn mode_option(options: &Options, caller: Caller) -> Select {
    let values = caller
        .modes()
        .map(|mode| value(mode.id(), mode.name()).description(mode.description()));
    Select {
        id: "mode",
        name: "Mode",
        category: wire::SessionConfigOptionCategory::Mode,
        current: options.mode.id().to_owned(),
        values: values.collect(),
    }
}

fn model_option(options: &Options) -> Option<Select> {
    let models = options.catalog.models.iter();
    let values = models.map(|model| value(&model.id, &model.name).description(model.id.clone()));
    Some(Select {
        id: "model",
        name: "Model",
        category: wire::SessionConfigOptionCategory::Model,
        current: options.choice.model.clone()?,
        values: values.collect(),
    })
}

fn thinking_option(options: &Options) -> Option<Select> {
    let model = options.catalog.model(options.choice.model.as_ref()?)?;
    Some(Select {
        id: "thinking",
        name: "Thinking",
        category: wire::SessionConfigOptionCategory::ThoughtLevel,
        current: options.choice.thinking.clone()?,
        values: model.levels.iter().map(|level| value(level, level)).collect(),
    })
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
