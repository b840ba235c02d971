//! The published ACP JSON Schema.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use serde_json::{Value, json};

use crate::repository;

/// With the unstable parts, since fork, titles and end-of-turn usage are among them.
static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let path = repository().join("tests/tools/node_modules/@agentclientprotocol/sdk/schema/v1/schema.unstable.json");
    serde_json::from_slice(&std::fs::read(path).expect("the ACP schema is installed: use tests/run")).unwrap()
});

fn definitions() -> impl Iterator<Item = (&'static String, &'static Value)> {
    SCHEMA["$defs"].as_object().unwrap().iter()
}

pub fn methods() -> Vec<&'static str> {
    let mut methods: Vec<_> = definitions()
        .filter_map(|(_, definition)| definition["x-method"].as_str())
        .collect();
    methods.sort_unstable();
    methods.dedup();
    methods
}

/// Checks a method's parameters or its result. `Ok` for a method that is not in the schema.
pub fn check(method: &str, is_result: bool, value: &Value) -> Result<(), String> {
    static VALIDATORS: LazyLock<Mutex<HashMap<String, jsonschema::Validator>>> = LazyLock::new(Mutex::default);
    let Some((name, _)) =
        definitions().find(|(name, known)| known["x-method"] == method && name.ends_with("Response") == is_result)
    else {
        return Ok(());
    };
    let mut validators = VALIDATORS.lock().unwrap();
    let validator = validators.entry(name.clone()).or_insert_with(|| {
        jsonschema::validator_for(
            &json!({"$schema": SCHEMA["$schema"], "$defs": SCHEMA["$defs"], "$ref": format!("#/$defs/{name}")}),
        )
        .unwrap()
    });
    validator
        .validate(value)
        .map_err(|error| format!("not a valid {name}: {error}"))
}
