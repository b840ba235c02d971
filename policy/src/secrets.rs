//! Which values of an environment or a configuration are secrets.

use serde_json::Value;

/// A shorter value, such as the `none` of a local server, would match ordinary text.
const SHORTEST: usize = 8;
/// Some providers put a field name where others put a signature.
const SHORTEST_SIGNATURE: usize = 24;

const PROVIDER_FIELDS: [&str; 6] = [
    "thinkingSignature",
    "textSignature",
    "thoughtSignature",
    "encrypted_content",
    "encryptedContent",
    "providerPayload",
];
const PROJECT_ADDRESSES: [&str; 7] = [
    "API_",
    "APP_",
    "BASE_",
    "NEXT_PUBLIC_",
    "PUBLIC_",
    "REACT_APP_",
    "VITE_",
];
const PLAIN_HEADERS: [&str; 6] = [
    "accept",
    "accept-encoding",
    "accept-language",
    "cache-control",
    "content-type",
    "user-agent",
];

/// Whether a variable or a field with this name holds a credential or a provider's address.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['_', '-'], "");
    let endings = [
        "key",
        "keyid",
        "token",
        "secret",
        "password",
        "cookie",
        "authorization",
        "headers",
        "baseurl",
        "apibase",
        "endpoint",
    ];
    endings.iter().any(|ending| name.ends_with(ending)) || ["access", "refresh"].contains(&name.as_str())
}

/// The secrets in one variable.
pub fn in_variable(name: &str, value: &str) -> Vec<String> {
    // `SSH_KEY=/home/me/.ssh/id` names a file, and paths must come through.
    let is_path = value.starts_with(['/', '~']) && value.contains('.');
    // A project's `POSTGRES_PASSWORD=postgres` or `API_BASE_URL` is all over its code, and is no provider's.
    let is_word = value.len() < 16 && value.bytes().all(|byte| byte.is_ascii_alphabetic());
    let is_projects = value.contains("://") && PROJECT_ADDRESSES.iter().any(|start| name.starts_with(start));
    if !is_secret_name(name) || is_path || is_word || is_projects {
        return Vec::new();
    }
    if !name.to_ascii_lowercase().ends_with("headers") {
        return spellings(value);
    }
    let mut secrets = Vec::new();
    for header in value.split([',', '\n']) {
        if let Some((_, header_value)) = header.split_once([':', '=']) {
            secrets.extend(spellings(header_value));
        }
    }
    secrets
}

/// The values that a configuration gives for credentials, headers and base URLs, as written.
pub fn configured(config: &Value) -> Vec<&str> {
    let mut found = Vec::new();
    collect(config, false, &mut found);
    found
}

fn collect<'a>(value: &'a Value, is_secret: bool, found: &mut Vec<&'a str>) {
    match value {
        Value::String(text) if is_secret => found.push(text),
        Value::Array(items) => {
            for item in items {
                collect(item, is_secret, found);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                let is_plain_header = PLAIN_HEADERS.contains(&name.to_ascii_lowercase().as_str());
                if !is_plain_header {
                    collect(field, is_secret || is_secret_name(name), found);
                }
            }
        }
        _ => {}
    }
}

/// Whether a configured value is the name of a variable, which code may well mention.
pub fn is_variable_name(value: &str) -> bool {
    value
        .bytes()
        .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_')
        && is_secret_name(value)
}

/// The variables that a configured value refers to as `$NAME` or `${NAME}`.
pub fn variables_in(value: &str) -> impl Iterator<Item = &str> {
    let names = value.split('$').skip(1).map(|rest| rest.trim_start_matches('{'));
    names.filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next())
}

/// The forms in which one secret can turn up.
pub fn spellings(secret: &str) -> Vec<String> {
    let secret = secret.trim();
    let secret = ["Bearer ", "Basic ", "Token "]
        .iter()
        .find_map(|scheme| secret.strip_prefix(scheme))
        .unwrap_or(secret);
    let secret = if secret.contains("://") {
        secret.trim_end_matches('/')
    } else {
        secret
    };
    if secret.len() < SHORTEST {
        return Vec::new();
    }
    let quoted = Value::from(secret).to_string();
    let in_json = quoted[1..quoted.len() - 1].to_owned();
    let mut forms = vec![secret.to_owned(), in_json.replace('/', "\\/"), in_json];
    // A part of a file may show only some lines of a key.
    let is_own = |line: &&str| line.len() >= SHORTEST_SIGNATURE && !line.contains(' ');
    forms.extend(secret.lines().filter(is_own).map(str::to_owned));
    forms.sort();
    forms.dedup();
    forms
}

/// Whether a field of a message is the provider's own: a signature or encrypted reasoning.
pub fn is_provider_field(name: &str) -> bool {
    PROVIDER_FIELDS.contains(&name)
}

/// The signatures and encrypted reasoning in a message.
pub fn signatures(message: &Value) -> Vec<String> {
    match message {
        Value::Array(items) => items.iter().flat_map(signatures).collect(),
        Value::Object(fields) => {
            let is_opaque =
                |name: &str| is_provider_field(name) || (name == "data" && message["type"] == "redactedThinking");
            let mut found = Vec::new();
            for (name, field) in fields {
                match field.as_str() {
                    Some(text) if is_opaque(name) && text.len() >= SHORTEST_SIGNATURE => {
                        let signature = serde_json::from_str(text).unwrap_or_else(|_| field.clone());
                        found.extend(opaque_strings(&signature));
                    }
                    _ => found.extend(signatures(field)),
                }
            }
            found
        }
        _ => Vec::new(),
    }
}

/// A signature can itself be JSON, in each provider's own shape.
fn opaque_strings(signature: &Value) -> Vec<String> {
    match signature {
        Value::String(text) if text.len() >= SHORTEST_SIGNATURE && !text.contains(' ') => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(opaque_strings).collect(),
        Value::Object(fields) => fields.values().flat_map(opaque_strings).collect(),
        _ => Vec::new(),
    }
}

/// The command behind a configured value written as `!command`.
pub fn credential_command(value: &str) -> Option<Vec<String>> {
    let line = value.strip_prefix('!')?.trim();
    Some(vec!["/bin/sh".to_owned(), "-c".to_owned(), line.to_owned()])
}
