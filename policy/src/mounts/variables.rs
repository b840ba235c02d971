//! The variables that a program in a sandbox starts with.

use std::collections::BTreeMap;
use std::path::Path;

use super::{View, search_path, settings, toolchains};
use crate::environment::Environment;
use crate::secrets;

const NAMES: &[&str] = &[
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "COLORTERM",
    "NO_COLOR",
    "LANG",
    "LANGUAGE",
    "TZ",
    "TZDIR",
    "LOCALE_ARCHIVE",
    "CI",
    "SSL_CERT_DIR",
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
    "CC",
    "CXX",
    "AR",
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    "LDFLAGS",
    "CPATH",
    "LIBRARY_PATH",
    "LD_LIBRARY_PATH",
    "PKG_CONFIG_PATH",
    "CMAKE_PREFIX_PATH",
    "MAKEFLAGS",
    "RUSTFLAGS",
    "RUSTDOCFLAGS",
    "RUSTUP_TOOLCHAIN",
    "RUST_BACKTRACE",
    "RUST_LOG",
    "CARGO_INCREMENTAL",
    "CARGO_BUILD_JOBS",
    "CARGO_BUILD_TARGET",
    "NODE_ENV",
    "NODE_PATH",
    "NODE_OPTIONS",
    "NPM_CONFIG_REGISTRY",
    "npm_config_registry",
    "PYTHONPATH",
    "PYTHONUNBUFFERED",
    "PYTHONDONTWRITEBYTECODE",
    "PYENV_VERSION",
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "PIP_TRUSTED_HOST",
    "UV_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_PYTHON",
    "CONDA_DEFAULT_ENV",
    "GOFLAGS",
    "GOPROXY",
    "GOPRIVATE",
    "GOSUMDB",
    "GONOSUMDB",
    "GOTOOLCHAIN",
    "CGO_ENABLED",
    "RBENV_VERSION",
    "NODENV_VERSION",
];
const PREFIXES: &[&str] = &[
    "LC_",
    "CARGO_PROFILE_",
    "CARGO_NET_",
    "CARGO_TERM_",
    "NIX_CFLAGS_",
    "NIX_LDFLAGS",
];
/// Nobody is there to page, edit or type a password.
const FIXED: &[(&str, &str)] = &[
    ("OMP_ACP_SANDBOX", "1"),
    ("TMPDIR", "/tmp"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("EDITOR", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("PIP_NO_INPUT", "1"),
    // A look for updates would ask the user about a host.
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("npm_config_update_notifier", "false"),
    ("NEXT_TELEMETRY_DISABLED", "1"),
    ("DO_NOT_TRACK", "1"),
    ("DEBIAN_FRONTEND", "noninteractive"),
];
const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub fn of(environment: &Environment, view: &View) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    for (name, value) in environment.iter() {
        if let Some(name) = name.to_str()
            && let Some(value) = value.to_str()
            && (is_listed(name) || (names_a_place(name) && view.holds(Path::new(value))))
            && !secrets::is_secret_name(name)
            && !has_credentials(value)
        {
            variables.insert(name.to_owned(), value.to_owned());
        }
    }
    for (name, value) in FIXED {
        variables.insert((*name).to_owned(), (*value).to_owned());
    }
    for (name, value) in &view.variables {
        variables.insert((*name).to_owned(), value.clone());
    }
    let path = match std::env::join_paths(&view.search_path) {
        Ok(path) if !path.is_empty() => path.to_string_lossy().into_owned(),
        _ => USUAL_PATH.to_owned(),
    };
    variables.insert("PATH".to_owned(), path);
    variables.insert("HOME".to_owned(), view.home.to_string_lossy().into_owned());
    variables
}

fn is_listed(name: &str) -> bool {
    NAMES.contains(&name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Such a variable is left out if the sandbox lacks that place, so that the tool takes its usual one.
fn names_a_place(name: &str) -> bool {
    settings::CERTIFICATES.contains(&name)
        || search_path::INSTALLATIONS.contains(&name)
        || toolchains::FOLDERS.iter().any(|folder| folder.variable == Some(name))
}

/// Whether the text holds a URL that may have a token: as a user's name, a query, a fragment or a part of its path.
pub(crate) fn has_credentials(text: &str) -> bool {
    text.split("://").skip(1).any(|rest| {
        let path = rest.split_once('/').map_or("", |(_, path)| path);
        let mut words = path.split(|letter: char| !letter.is_ascii_alphanumeric());
        rest.contains(['@', '?', '#']) || words.any(may_be_token)
    })
}

/// The names in a registry's path are words, perhaps with a number at their end, as in `pypi`, `maven2` and `v4`.
fn may_be_token(word: &str) -> bool {
    const SHORTEST_TOKEN: usize = 6;
    const LONGEST_WORD: usize = 15;
    let letters = word.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let is_word = letters.bytes().skip(1).all(|letter| letter.is_ascii_lowercase());
    word.len() > LONGEST_WORD || (word.len() >= SHORTEST_TOKEN && !is_word)
}
