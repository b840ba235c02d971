//! Copies of the package managers' settings, with the registries and without the credentials.

use std::path::Path;

use toml::{Table, Value};

use super::variables::has_credentials;
use super::{Content, Draft, toolchains};

#[derive(Clone, Copy)]
enum Format {
    Cargo,
    Npm,
    Pip,
    Uv,
    Mise,
}

const CARGO_KEYS: &[&str] = &[
    "replace-with",
    "registry",
    "local-registry",
    "directory",
    "index",
    "default",
    "protocol",
    "offline",
    "retry",
    "git-fetch-with-cli",
    "jobs",
    "linker",
    "rustflags",
    "incremental",
];
const NPM_KEYS: &[&str] = &[
    "registry",
    "audit",
    "fund",
    "update-notifier",
    "offline",
    "prefer-offline",
    "ignore-scripts",
    "save-exact",
    "legacy-peer-deps",
    "min-release-age",
    "omit-lockfile-registry-resolved",
];
const PYTHON_KEYS: &[&str] = &[
    "index-url",
    "extra-index-url",
    "trusted-host",
    "no-index",
    "find-links",
    "timeout",
    "cert",
    "require-virtualenv",
    "disable-pip-version-check",
];
const UV_KEYS: &[&str] = &["name", "url", "default", "explicit", "native-tls", "exclude-newer"];

/// Each names a file of certificates, such as those of a company's mirror.
pub(super) const CERTIFICATES: &[&str] = &[
    "SSL_CERT_FILE",
    "NIX_SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
    "PIP_CERT",
];

pub(super) fn add(draft: &mut Draft) {
    for name in CERTIFICATES {
        if let Some(file) = draft.variable(name)
            && let Some(text) = draft.files.text(&file)
            && text.contains("BEGIN CERTIFICATE")
            && !text.contains("PRIVATE KEY")
        {
            draft.show(&file);
        }
    }
    let home = draft.home.clone();
    let named_cargo = toolchains::CARGO.path(draft);
    if let Some(cargo) = draft.real(&named_cargo) {
        for name in ["config.toml", "config"] {
            copy(draft, Format::Cargo, &cargo.join(name), &cargo.join(name));
        }
        for name in ["credentials.toml", "credentials"] {
            draft.hide(&cargo.join(name));
        }
    }
    let npmrc = draft.variable("NPM_CONFIG_USERCONFIG").unwrap_or(home.join(".npmrc"));
    copy(draft, Format::Npm, &npmrc, &home.join(".npmrc"));

    let config = draft.variable("XDG_CONFIG_HOME").unwrap_or(home.join(".config"));
    for (format, name) in [
        (Format::Pip, "pip/pip.conf"),
        (Format::Uv, "uv/uv.toml"),
        (Format::Mise, "mise/config.toml"),
    ] {
        copy(draft, format, &config.join(name), &home.join(".config").join(name));
    }
    for (format, path) in [
        (Format::Pip, home.join(".pip/pip.conf")),
        (Format::Pip, "/etc/pip.conf".into()),
        (Format::Npm, "/etc/npmrc".into()),
    ] {
        copy(draft, format, &path, &path);
    }
}

fn copy(draft: &mut Draft, format: Format, from: &Path, to: &Path) {
    let Some(real) = draft.real(from) else {
        return;
    };
    let Some(text) = draft.files.text(&real) else {
        return;
    };
    // The file may be a link into a folder that is shown.
    draft.put(&real, Content::Hidden);
    draft.put(to, Content::Text(harmless_text(format, &text)));
}

/// Only the listed settings, and no comment: one may hold an old password. Of a broken file nothing is kept.
fn harmless_text(format: Format, text: &str) -> String {
    match format {
        Format::Cargo | Format::Uv | Format::Mise => {
            let table = text.parse().unwrap_or_default();
            harmless_table(format, &[], &table).to_string()
        }
        Format::Npm | Format::Pip => harmless_ini(format, text),
    }
}

/// `section` has the keys that lead to the table.
fn harmless_table(format: Format, section: &[&str], table: &Table) -> Table {
    let mut kept = Table::new();
    for (key, value) in table {
        if !has_credentials(key)
            && let Some(value) = harmless_value(format, section, key, value)
        {
            kept.insert(key.clone(), value);
        }
    }
    kept
}

fn harmless_value(format: Format, section: &[&str], key: &str, value: &Value) -> Option<Value> {
    let inner_section = [section, &[key]].concat();
    match value {
        Value::Table(table) => {
            let kept = harmless_table(format, &inner_section, table);
            (!kept.is_empty()).then(|| kept.into())
        }
        Value::Array(items) if items.iter().any(Value::is_table) => {
            let tables = items.iter().filter_map(Value::as_table);
            let mut kept: Vec<Table> = tables
                .map(|table| harmless_table(format, &inner_section, table))
                .collect();
            // uv refuses a whole file in which an index has no URL.
            kept.retain(|index| index.contains_key("url"));
            (!kept.is_empty()).then(|| kept.into())
        }
        _ => is_harmless(format, section, key, &value.to_string()).then(|| value.clone()),
    }
}

/// Keeps the settings that fit on one line, under their headings.
fn harmless_ini(format: Format, text: &str) -> String {
    let mut kept = String::new();
    let lines: Vec<&str> = text.lines().map(without_comment).collect();
    for section in lines.chunk_by(|_, next| !next.starts_with('[')) {
        for line in harmless_section(format, section) {
            kept.push_str(line);
            kept.push('\n');
        }
    }
    kept
}

/// npm needs no space before one.
fn without_comment(line: &str) -> &str {
    line.split(['#', ';']).next().unwrap_or_default().trim()
}

/// Only a file's first section can lack a heading.
fn harmless_section<'a>(format: Format, section: &[&'a str]) -> Vec<&'a str> {
    let heading = section.first().copied().filter(|line| line.starts_with('['));
    if heading.is_some_and(|heading| !is_heading(heading) || has_credentials(heading)) {
        return Vec::new();
    }
    let mut settings = section[usize::from(heading.is_some())..].to_vec();
    settings.retain(|line| {
        let setting = line.split_once('=');
        setting.is_some_and(|(key, value)| is_harmless(format, &[], key, value)) && !has_credentials(line)
    });
    if settings.is_empty() {
        return Vec::new();
    }
    heading.into_iter().chain(settings).collect()
}

fn is_heading(line: &str) -> bool {
    let name = line.trim_start_matches('[');
    line.starts_with('[') && line.ends_with(']') && name.starts_with(|letter: char| letter.is_ascii_alphabetic())
}

fn is_harmless(format: Format, section: &[&str], key: &str, value: &str) -> bool {
    let key = key.trim().replace('_', "-");
    let key = key.as_str();
    // `${NAME}` names a variable that is not there.
    if value.contains('{') || value.trim().is_empty() || has_credentials(value) {
        return false;
    }
    match format {
        Format::Cargo => section == ["alias"] || (section.first() != Some(&"env") && CARGO_KEYS.contains(&key)),
        Format::Npm => NPM_KEYS.contains(&key) || (key.starts_with('@') && key.ends_with(":registry")),
        Format::Pip => PYTHON_KEYS.contains(&key),
        Format::Uv => PYTHON_KEYS.contains(&key) || UV_KEYS.contains(&key),
        Format::Mise => section == ["tools"],
    }
}
