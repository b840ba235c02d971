//! OMP's own tools, commands and ways to write a path.

use std::path::Path;

use omp_acp_policy::commands::Harmless;
use omp_acp_policy::refusal::Refusal;

use crate::pi_rpc::gate::{GIT, ReadScope, Tool, Tools, queries};
use crate::pi_rpc::path_readings::{Reading, file, spellings, uri};
use crate::pi_rpc::targets::PathSyntax;

/// The tools of a read-only thread. In the argument `i` the model says what the call is for.
pub static TOOLS: Tools = Tools {
    list: &[
        Tool {
            name: "read",
            scope: ReadScope::OpensMatches,
            arguments: &["i"],
        },
        Tool {
            name: "grep",
            scope: ReadScope::Searches,
            arguments: &["i", "pattern", "case", "gitignore", "skip"],
        },
        GIT,
        Tool {
            name: "glob",
            scope: ReadScope::Opens,
            arguments: &["i", "hidden", "gitignore", "limit"],
        },
        Tool {
            name: "todo",
            scope: ReadScope::Nothing,
            arguments: &["i", "op", "list", "task", "phase", "items", "reason"],
        },
    ],
    readings,
    path_syntax: PathSyntax::Omp,
    class: super::classes::of_call,
    more_commands: super::side_question::commands,
    terminal_only: &[
        "agents",
        "branch",
        "cleanse",
        "clear",
        "collab",
        "copy",
        "debug",
        "delete",
        "exit",
        "extensions",
        "fork",
        "git",
        "hotkeys",
        "hub",
        "join",
        "leave",
        "live",
        "local",
        "login",
        "logout",
        "new",
        "omfg",
        "open",
        "pause",
        "precise",
        "providers",
        "q",
        "queue",
        "quit",
        "record",
        "restart",
        "resume",
        "rewind",
        "schedule",
        "secrets",
        "settings",
        "setup",
        "skills",
        "status",
        "subagents",
        "tree",
        "vibe",
    ],
    commands: harmless,
};

pub fn harmless(command: &str) -> Harmless {
    match command {
        "compact" => Harmless::Always,
        "model" => Harmless::ForPlanningOwner,
        "context" | "tools" => Harmless::With(&[]),
        "changelog" => Harmless::With(&["full", "last"]),
        // `/usage reset` spends something.
        "usage" => Harmless::With(&["show"]),
        _ => Harmless::Never,
    }
}

fn readings(argument: &str, cwd: &Path, home: &Path) -> Result<Vec<Reading>, Refusal> {
    let mut readings = Vec::new();
    for text in spellings(argument, selectors)? {
        if has_program(&text) {
            return Err(Refusal::Argument);
        }
        match uri(&text) {
            Some((scheme, _)) if scheme == "file" => {}
            Some((scheme, rest)) => {
                readings.push(Reading::Uri {
                    scheme,
                    rest: rest.to_owned(),
                });
                // A release that does not know the scheme takes it for a folder, such as `help:`.
                readings.push(file(&text, cwd, home)?);
            }
            None if is_bare_url(&text) => {
                readings.push(Reading::Uri {
                    scheme: "https".to_owned(),
                    rest: text.clone(),
                });
                readings.push(file(&text, cwd, home)?);
            }
            // OMP takes a bare slash for the top of the project.
            None if text.bytes().all(|byte| byte == b'/') => readings.push(file("", cwd, home)?),
            None => readings.push(file(&text, cwd, home)?),
        }
    }
    Ok(readings)
}

/// Whether OMP may take a query in this path for a program. What follows the `?` of a web page is for its server.
pub fn has_program(path: &str) -> bool {
    let is_web = path.starts_with("https://") || path.starts_with("http://");
    !is_web && !queries::are_harmless(path)
}

/// The scheme of each address that OMP may take this argument for.
pub fn schemes(argument: &str) -> Result<Vec<String>, Refusal> {
    let spellings = spellings(argument, selectors)?;
    let addresses = spellings.iter().filter_map(|text| uri(text));
    Ok(addresses.map(|(scheme, _)| scheme).collect())
}

/// The other paths that OMP may take this text for, since it understands lists, quotes, prefixes and selectors.
fn selectors(text: &str) -> Vec<String> {
    if let Ok(list) = serde_json::from_str::<Vec<String>>(text) {
        return list;
    }
    let mut other = Vec::new();
    for separator in [';', ',', ' '] {
        other.extend(text.split(separator).map(str::to_owned));
    }
    let unquoted = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    if let Some(bare) = unquoted.or(text.strip_prefix(':')) {
        other.push(bare.to_owned());
    }
    if let Some(path) = without_selector(text) {
        other.push(path.to_owned());
    }
    other.extend([text.replace('\\', "/"), text.replace('\\', "")]);
    if let Some((path, _query)) = text.split_once('?') {
        other.push(path.to_owned());
    }
    // A search that only says what to leave out covers the whole project.
    if let Some(excluded) = text.strip_prefix('!') {
        other.extend([excluded.to_owned(), ".".to_owned()]);
    }
    other
}

/// The path before a line range, an archive member, a table or a query.
fn without_selector(text: &str) -> Option<&str> {
    let (path, selector) = text.rsplit_once([':', '?'])?;
    let is_file_url = uri(text).is_some_and(|(scheme, _)| scheme == "file");
    if is_file_url || selector.starts_with("//") {
        return None;
    }
    Some(path)
}

/// `www.example.org` and `host:8080/path`, which OMP fetches.
fn is_bare_url(text: &str) -> bool {
    if text.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("www.")) {
        return true;
    }
    let Some((authority, _path)) = text.split_once('/') else {
        return false;
    };
    let Some((_host, port)) = authority.rsplit_once(':') else {
        return false;
    };
    !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit())
}
