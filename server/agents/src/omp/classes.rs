//! What each of OMP's tools, address schemes and slash commands does. A name that is not here is asked about.

use serde_json::Value;

use super::grammar::{self, TOOLS};
use crate::pi_rpc::calls::CallClass;
use crate::pi_rpc::gate::{self, has_only, without_nulls};
use crate::pi_rpc::path_readings::uri;

/// Whatever their arguments, they only touch the thread itself, or ask a service.
const HARMLESS_TOOLS: &[&str] = &[
    "ask",
    "checkpoint",
    "context_notes",
    "goal",
    "new_context",
    "propose",
    "recall",
    "reflect",
    "reject",
    "rewind",
    "think",
    "todo",
    "wait",
    "web_search",
    "yield",
];

const TOOLS_WITH_ADDRESSES: &[&str] = &["ast_edit", "ast_grep", "find", "glob", "grep", "read"];

/// The schemes whose addresses only read: of the thread, of OMP, or of a service.
const READING_SCHEMES: &[&str] = &[
    "agent",
    "attachment",
    "cfg",
    "conflict",
    "file",
    "help",
    "history",
    "http",
    "https",
    "issue",
    "local",
    "mcp",
    "memory",
    "mr",
    "omp",
    "pr",
    "proc",
    "rule",
    "security",
    "session",
    "skill",
];
/// Reading one of these starts a program.
const RUNNING_SCHEMES: &[&str] = &["ssh", "vault"];
/// It runs the filters that the repository's own settings name.
const GIT_SCHEME: &str = "git";

/// These run git or another program that obeys the project's files, with no tool call. Some come with OMP as scripts.
const PROJECTS_COMMANDS: &[&str] = &[
    "annotate",
    "autoresearch",
    "commit",
    "green",
    "ratchet",
    "review",
    "security",
    "wt",
];
/// OMP's other commands. They do what the user has typed, and each tool call that follows is judged by itself.
const PLAIN_COMMANDS: &[&str] = &[
    "add-dir",
    "advisor",
    "browser",
    "btw",
    "changelog",
    "compact",
    "computer",
    "context",
    "dirs",
    "dose",
    "dump",
    "effort",
    "export",
    "extended-context",
    "fast",
    "force",
    "forget-approvals",
    "fresh",
    "goal",
    "guided-goal",
    "handoff",
    "jobs",
    "loop",
    "marketplace",
    "mcp",
    "memory",
    "model",
    "modelpreset",
    "move",
    "perf",
    "pin",
    "plan",
    "plan-review",
    "plugins",
    "prewalk",
    "reload",
    "remove-dir",
    "rename",
    "retry",
    "sampling",
    "session",
    "shake",
    "share",
    "skillful",
    "slow",
    "ssh",
    "stats",
    "switch",
    "tan",
    "text-tools",
    "todo",
    "tools",
    "trace",
    "ultrafast",
    "unpin",
    "usage",
];

const LSP_ACTIONS: &[&str] = &[
    "capabilities",
    "definition",
    "diagnostics",
    "hover",
    "implementation",
    "references",
    "status",
    "symbols",
    "type_definition",
];
const LSP_ARGUMENTS: &[&str] = &["i", "action", "file", "line", "symbol", "query", "timeout"];
const DEBUG_ACTIONS: &[&str] = &[
    "disassemble",
    "loaded_sources",
    "modules",
    "output",
    "read_memory",
    "scopes",
    "sessions",
    "stack_trace",
    "threads",
    "variables",
];
const GITHUB_OPERATIONS: &[&str] = &[
    "file_read",
    "repo_view",
    "run_watch",
    "search_code",
    "search_commits",
    "search_issues",
    "search_prs",
    "search_repos",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandClass {
    Plain,
    ObeysProject,
    Unknown,
}

/// For a command that is a part of OMP, by its name and not an alias.
pub fn of_command(name: &str) -> CommandClass {
    if PROJECTS_COMMANDS.contains(&name) {
        CommandClass::ObeysProject
    } else if PLAIN_COMMANDS.contains(&name) {
        CommandClass::Plain
    } else {
        CommandClass::Unknown
    }
}

pub fn of_call(tool: &str, input: &Value) -> CallClass {
    let class = by_tool(tool, input);
    if names_git(input) && TOOLS_WITH_ADDRESSES.contains(&tool) {
        return CallClass::ObeysProject {
            only_reads: class == CallClass::Reads,
        };
    }
    class
}

fn by_tool(tool: &str, input: &Value) -> CallClass {
    let is_one_of = |field: &str, values: &[&str]| input[field].as_str().is_some_and(|value| values.contains(&value));
    let path = input["path"].as_str().unwrap_or_default();
    let only_reads = match tool {
        "read" | "grep" | "glob" => {
            let class = of_reading(tool, input);
            if class != CallClass::Reads {
                return class;
            }
            TOOLS.knows_arguments(tool, input)
        }
        "ast_grep" | "find" => return of_reading(tool, input),
        "lsp" => {
            is_one_of("action", LSP_ACTIONS)
                && has_only(&without_nulls(input), LSP_ARGUMENTS)
                && !checks_workspace(input)
        }
        "debug" => is_one_of("action", DEBUG_ACTIONS),
        "github" => is_one_of("op", GITHUB_OPERATIONS),
        // A subagent's own calls are asked about. Another OMP, which goes by its process id, asks nobody.
        "write agent://" => path.strip_prefix("agent://").is_some_and(names_subagent),
        // A runtime has OMP's daemon to itself, so every job and service there is its own.
        "write proc://" => path.strip_suffix("/kill").is_some_and(|job| !job.contains(['?', '#'])),
        _ if tool.starts_with("write ") => return of_other_write(tool, path),
        _ => HARMLESS_TOOLS.contains(&tool),
    };
    if only_reads { CallClass::Reads } else { CallClass::Acts }
}

fn is_known_scheme(scheme: &str) -> bool {
    scheme == GIT_SCHEME || READING_SCHEMES.contains(&scheme) || RUNNING_SCHEMES.contains(&scheme)
}

fn of_other_write(tool: &str, path: &str) -> CallClass {
    match uri(path) {
        Some((scheme, _)) if !is_known_scheme(&scheme) => CallClass::Unknown(tool.to_owned()),
        _ => CallClass::Acts,
    }
}

/// For a tool that reads what its paths name.
fn of_reading(tool: &str, input: &Value) -> CallClass {
    let Ok(paths) = gate::path_arguments(input) else {
        return CallClass::Acts;
    };
    let mut schemes = Vec::new();
    let mut has_program = false;
    for path in paths {
        let Ok(found) = grammar::schemes(path) else {
            return CallClass::Acts;
        };
        has_program |= grammar::has_program(path);
        schemes.extend(found);
    }
    schemes.retain(|scheme| scheme != GIT_SCHEME && !READING_SCHEMES.contains(&scheme.as_str()));
    schemes.sort();
    schemes.dedup();
    match schemes.as_slice() {
        [] if !has_program => CallClass::Reads,
        [scheme] if !is_known_scheme(scheme) && !has_program => CallClass::Unknown(format!("{tool} {scheme}://")),
        _ => CallClass::Acts,
    }
}

/// Whether any path of a call may be read by the repository's git.
fn names_git(input: &Value) -> bool {
    let paths = gate::path_arguments(input).unwrap_or_default();
    paths.iter().any(|path| match grammar::schemes(path) {
        Ok(schemes) => schemes.iter().any(|scheme| scheme == GIT_SCHEME),
        Err(_) => path.to_ascii_lowercase().contains("git:"),
    })
}

fn names_subagent(address: &str) -> bool {
    let name = address.strip_suffix("?progress").unwrap_or(address);
    let is_word = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    is_word && name.starts_with(|c: char| c.is_ascii_alphabetic())
}

/// Diagnostics of `*` run the project's compiler, and with it the project's code.
fn checks_workspace(input: &Value) -> bool {
    let names_files = input["file"]
        .as_str()
        .is_some_and(|file| file.contains(char::is_alphanumeric));
    input["action"] == "diagnostics" && !names_files
}

#[cfg(test)]
mod tests;
