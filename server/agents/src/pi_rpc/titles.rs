//! The kind and the title under which a tool call is shown.

use super::tools::Arguments;
use crate::contract::ToolKind;

/// `paths` are the plain files and folders that the call names.
pub fn of(name: &str, given: &Arguments, paths: &[&str]) -> (ToolKind, String) {
    let path = &given.path;
    let pattern = given.pattern.as_ref().unwrap_or(&given.query);
    match name {
        "read" if path.starts_with("http") && paths.is_empty() => (ToolKind::Fetch, format!("Fetch {path}")),
        "read" => (ToolKind::Read, format!("Read {path}")),
        "write" => (ToolKind::Edit, format!("Write {path}")),
        _ if name.eq_ignore_ascii_case("write proc://") => (ToolKind::Execute, format!("Send to {path}")),
        _ if name.starts_with("write ") => (ToolKind::Edit, format!("Write {path}")),
        "propose" => (ToolKind::Think, "Hand in the plan".to_owned()),
        "git" => {
            let mut words = vec!["git", &given.op, &given.revision, path];
            words.retain(|word| !word.is_empty());
            (ToolKind::Read, words.join(" "))
        }
        "wait" => (ToolKind::Other, "Wait for background work".to_owned()),
        "edit" => (ToolKind::Edit, format!("Edit {}", paths.join(", "))),
        "ast_edit" => (ToolKind::Edit, format!("Edit {}", given.paths.join(", "))),
        "resolve" => (ToolKind::Edit, "Apply the staged edit".to_owned()),
        "lsp" => of_lsp(given),
        "grep" | "ast_grep" => (ToolKind::Search, format!("Search for {pattern}")),
        "glob" if path.is_empty() => (ToolKind::Search, "Find files".to_owned()),
        "glob" => (ToolKind::Search, format!("Find {path}")),
        "find" => (ToolKind::Search, format!("Find {pattern}")),
        "ls" => (ToolKind::Read, format!("List {path}")),
        "bash" => {
            let command = given.command.as_deref().unwrap_or("Run a command");
            (ToolKind::Execute, without_detour(command).to_owned())
        }
        "eval" => {
            let what = given.title.as_deref().unwrap_or("code");
            (ToolKind::Execute, format!("Evaluate {what}"))
        }
        "web_search" => (ToolKind::Fetch, format!("Search the web for {pattern}")),
        "todo" | "todo_write" => (ToolKind::Think, "Update the plan".to_owned()),
        "task" => (ToolKind::Other, "Start subagents".to_owned()),
        "ask" => (ToolKind::Other, "Ask a question".to_owned()),
        _ => (ToolKind::Other, name.to_owned()),
    }
}

fn of_lsp(given: &Arguments) -> (ToolKind, String) {
    let Arguments {
        action,
        file,
        symbol,
        new_name,
        ..
    } = given;
    match action.as_str() {
        "rename" => (
            ToolKind::Edit,
            format!("Rename {symbol} to {new_name} in {file}, and in each file that uses it"),
        ),
        "rename_file" => (
            ToolKind::Edit,
            format!("Move {file} to {new_name}, and edit each file that uses it"),
        ),
        _ => (ToolKind::Other, format!("lsp {action} {file}")),
    }
}

/// The command as the model has written it. The guard's `services.ts` puts this before that of a service.
fn without_detour(command: &str) -> &str {
    let Some((folder, written)) = command
        .strip_prefix("cd / && cd ")
        .and_then(|rest| rest.split_once(" || exit; "))
    else {
        return command;
    };
    // Anything but one quoted word would be a command, which the title must show.
    let is_quoted = |word: &str| format!("'{}'", word.replace('\'', r"'\''")) == folder;
    match shlex::split(folder).as_deref() {
        Some([word]) if is_quoted(word) => written,
        _ => command,
    }
}
