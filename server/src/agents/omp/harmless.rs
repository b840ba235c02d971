//! The calls of OMP's own tools that change nothing of the user's and run no program. Any other is asked about.

use serde_json::Value;

use super::grammar::TOOLS;
use crate::agents::pi_rpc::gate::queries;

/// Whatever their arguments, they only touch the thread itself, or ask a service.
const ALWAYS: &[&str] = &[
    "ask",
    "checkpoint",
    "context_notes",
    "propose",
    "recall",
    "reflect",
    "reject",
    "rewind",
    "think",
    "todo",
    "todo_write",
    "wait",
    "web_search",
    "yield",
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
/// `cancel` ends one of the thread's own jobs.
const HUB_OPERATIONS: &[&str] = &["cancel", "describe", "inbox", "jobs", "list", "logs", "ps", "wait"];

pub fn only_reads(tool: &str, input: &Value) -> bool {
    if ALWAYS.contains(&tool) {
        return true;
    }
    let is_one_of = |field: &str, values: &[&str]| input[field].as_str().is_some_and(|value| values.contains(&value));
    match tool {
        "read" | "grep" | "glob" => TOOLS.knows_arguments(tool, input) && has_only_local_paths(input),
        "ast_grep" | "find" => has_only_local_paths(input),
        "lsp" => is_one_of("action", LSP_ACTIONS) && has_only(input, LSP_ARGUMENTS) && !checks_workspace(input),
        "debug" => is_one_of("action", DEBUG_ACTIONS),
        "github" => is_one_of("op", GITHUB_OPERATIONS),
        // With a `name`, the message is typed into a running process.
        "hub" if input["op"] == "send" => input["name"].is_null(),
        "hub" => is_one_of("op", HUB_OPERATIONS),
        // A message to a subagent, whose own calls are asked about.
        "write agent://" => true,
        _ => false,
    }
}

fn has_only(input: &Value, known: &[&str]) -> bool {
    let is_known = |(name, value): (&String, &Value)| value.is_null() || known.contains(&name.as_str());
    input.as_object().is_some_and(|given| given.iter().all(is_known))
}

/// Diagnostics of `*` run the project's compiler, and with it the project's code.
fn checks_workspace(input: &Value) -> bool {
    let names_files = input["file"]
        .as_str()
        .is_some_and(|file| file.contains(char::is_alphanumeric));
    input["action"] == "diagnostics" && !names_files
}

/// No path is read over SSH, or has a query that is a program.
fn has_only_local_paths(input: &Value) -> bool {
    ["path", "paths"].iter().all(|field| match &input[field] {
        Value::Array(paths) => paths.iter().all(is_local),
        path => is_local(path),
    })
}

fn is_local(path: &Value) -> bool {
    let Some(path) = path.as_str() else {
        return path.is_null();
    };
    if path.to_ascii_lowercase().contains("ssh:/") {
        return false;
    }
    let is_web = path.starts_with("https://") || path.starts_with("http://");
    is_web || queries::are_harmless(path)
}
