//! A thread's options, in the three forms that editors know them by.

use omp_acp_policy::authority::{Authority, Caller};
use serde_json::{Value, json};

use crate::agent::Options;
use crate::thread::Setting;

pub fn setting(id: &str) -> Option<Setting> {
    match id {
        "model" => Some(Setting::Model),
        "thinking" => Some(Setting::Thinking),
        "mode" => Some(Setting::Mode),
        _ => None,
    }
}

fn describe(mode: Authority, key: &str) -> Value {
    let (name, description) = match mode {
        Authority::ReadOnly => ("Read-only", "Reads this project. Changes and runs nothing"),
        Authority::Ask => ("Ask", "Asks before each write and command"),
        Authority::Auto => ("Auto", "Writes and runs commands as the agent's settings say"),
    };
    json!({key: mode, "name": name, "description": description})
}

pub fn config_options(Options { catalog, choice, mode }: &Options, caller: Caller) -> Value {
    let select = |id: &str, name: &str, category: &str, current: Option<&str>, options: Vec<Value>| {
        let option = json!({"id": id, "name": name, "category": category, "type": "select", "currentValue": current?, "options": options});
        (!options.is_empty()).then_some(option)
    };
    let modes = caller.modes().map(|mode| describe(mode, "value")).collect();
    let models = catalog
        .models
        .iter()
        .map(|model| json!({"value": model.id, "name": model.name, "description": model.id}))
        .collect();
    let levels = choice.model.iter().filter_map(|id| catalog.model(id)).flat_map(|model| &model.levels);
    let levels = levels.map(|level| json!({"value": level, "name": level})).collect();
    let options = [
        select("mode", "Mode", "mode", Some(mode.id()), modes),
        select("model", "Model", "model", choice.model.as_deref(), models),
        select("thinking", "Thinking", "thought_level", choice.thinking.as_deref(), levels),
    ];
    options.into_iter().flatten().collect()
}

/// The fields of a response that opens a thread.
pub fn opened(options: &Options, caller: Caller) -> Value {
    let modes: Value = caller.modes().map(|mode| describe(mode, "id")).collect();
    let models: Value =
        options.catalog.models.iter().map(|model| json!({"modelId": model.id, "name": model.name})).collect();
    json!({
        "configOptions": config_options(options, caller),
        "modes": {"currentModeId": options.mode, "availableModes": modes},
        "models": {"currentModelId": options.choice.model, "availableModels": models},
    })
}
