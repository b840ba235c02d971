//! A thread's mode, model and thinking level, chosen by what a person would type.

use serde::Deserialize;
use serde_json::{Value, json};

/// What a thread offers, from a message that has `configOptions`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigChoices {
    config_options: Vec<OptionChoices>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OptionChoices {
    id: String,
    current_value: String,
    options: Vec<OptionValue>,
}

#[derive(Deserialize)]
struct OptionValue {
    value: String,
    name: String,
}

impl ConfigChoices {
    pub const METHOD: &str = "session/set_config_option";

    /// The current value of each.
    pub fn summary(&self) -> String {
        let settings = self.config_options.iter();
        let values: Vec<String> = settings
            .map(|setting| format!("{}: {}", setting.id, setting.current_value))
            .collect();
        values.join(", ")
    }

    /// The current value, and the choices.
    pub fn describe(&self, id: &str) -> Result<String, String> {
        let setting = self.setting(id)?;
        let choices = list(&setting.options);
        Ok(format!("{id}: {}. The choices are:{choices}", setting.current_value))
    }

    /// The parameters of [`Self::METHOD`] that choose what was typed.
    pub fn choose(&self, thread: &str, id: &str, typed: &str) -> Result<Value, String> {
        let choice = self.setting(id)?.find(typed)?;
        Ok(json!({"sessionId": thread, "configId": id, "value": choice.value}))
    }

    fn setting(&self, id: &str) -> Result<&OptionChoices, String> {
        let found = self.config_options.iter().find(|setting| setting.id == id);
        found.ok_or_else(|| format!("this thread has no choice of {id}"))
    }
}

impl OptionChoices {
    /// By its id, or else by its whole name, or else by a part of either.
    fn find(&self, typed: &str) -> Result<&OptionValue, String> {
        if let Some(exact) = self.options.iter().find(|choice| choice.value == typed) {
            return Ok(exact);
        }
        let wanted = typed.to_lowercase();
        let mut whole = Vec::new();
        let mut partial = Vec::new();
        for choice in &self.options {
            let value = choice.value.to_lowercase();
            let name = choice.name.to_lowercase();
            if value == wanted || name == wanted || value.ends_with(&format!("/{wanted}")) {
                whole.push(choice);
            } else if value.contains(&wanted) || name.contains(&wanted) {
                partial.push(choice);
            }
        }
        // A mode grants something, so it is never guessed from a part.
        let is_guessed = whole.is_empty() && self.id != "mode";
        let found = if is_guessed { partial } else { whole };
        let id = &self.id;
        match found[..] {
            [only] => Ok(only),
            [] => Err(format!(
                "{typed:?} names no {id}. The choices are:{}",
                list(&self.options)
            )),
            _ => Err(format!("{typed:?} fits more than one {id}:{}", list(found))),
        }
    }
}

fn list<'a>(choices: impl IntoIterator<Item = &'a OptionValue>) -> String {
    let mut lines = String::new();
    for choice in choices {
        lines += "\n  ";
        lines += &choice.value;
        if !choice.name.eq_ignore_ascii_case(&choice.value) {
            lines += "  ";
            lines += &choice.name;
        }
    }
    lines
}
