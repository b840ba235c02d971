//! OMP's tool calls and results, in our terms.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::normalize;
use serde::Deserialize;
use serde_json::Value;

use super::messages::{blocks, plain, text_of};
use crate::agent::{Location, PlanItem, PlanStatus, ToolCall, ToolContent, ToolKind, ToolResult};

/// A file around one call, as the guard saw it.
#[derive(Deserialize)]
pub struct Change {
    pub path: PathBuf,
    pub old: Option<String>,
    #[serde(default)]
    pub new: Option<String>,
    /// Before the call: OMP's own forecast, in lines such as `-2|old` and `+2|new`.
    #[serde(default)]
    pub diff: Option<String>,
}

pub fn call(id: &str, name: &str, input: &Value, cwd: &Path) -> ToolCall {
    let field = |name: &str| input[name].as_str().unwrap_or_default();
    // OMP calls MCP and other extra tools by writing to `xd://NAME`.
    let name = field("path").strip_prefix("xd://").filter(|_| name == "write").unwrap_or(name);
    // Any other address is no file, so what was allowed for files does not cover it.
    let scheme =
        field("path").split_once("://").filter(|_| name == "write").map(|(scheme, _)| format!("write {scheme}://"));
    let name = scheme.as_deref().unwrap_or(name);
    let paths = paths(name, input);
    let (kind, title) = match name {
        "read" if field("path").starts_with("http") && paths.is_empty() => {
            (ToolKind::Fetch, format!("Fetch {}", field("path")))
        }
        "read" => (ToolKind::Read, format!("Read {}", field("path"))),
        "write" => (ToolKind::Edit, format!("Write {}", field("path"))),
        _ if name.eq_ignore_ascii_case("write proc://") => (ToolKind::Execute, format!("Send to {}", field("path"))),
        _ if scheme.is_some() => (ToolKind::Edit, format!("Write {}", field("path"))),
        "wait" => (ToolKind::Other, "Wait for background work".to_owned()),
        "edit" | "ast_edit" => (ToolKind::Edit, format!("Edit {}", paths.join(", "))),
        "grep" | "ast_grep" => (ToolKind::Search, format!("Search for {}", field("pattern"))),
        "glob" => (ToolKind::Search, format!("Find {}", input["path"].as_str().unwrap_or("files"))),
        "find" => (ToolKind::Search, format!("Find {}", input["pattern"].as_str().unwrap_or(field("query")))),
        "ls" => (ToolKind::Read, format!("List {}", field("path"))),
        "bash" => (ToolKind::Execute, input["command"].as_str().unwrap_or("Run a command").to_owned()),
        "eval" => (ToolKind::Execute, format!("Evaluate {}", input["title"].as_str().unwrap_or("code"))),
        "web_search" => (ToolKind::Fetch, format!("Search the web for {}", field("query"))),
        "todo" | "todo_write" => (ToolKind::Think, "Update the plan".to_owned()),
        "task" => (ToolKind::Other, "Start subagents".to_owned()),
        "ask" => (ToolKind::Other, "Ask a question".to_owned()),
        _ => (ToolKind::Other, name.to_owned()),
    };
    let locations = paths
        .iter()
        .map(|path| location(path, cwd))
        .map(|at| Location { line: at.line.or(input["offset"].as_u64()), ..at })
        .collect();
    ToolCall {
        id: id.to_owned(),
        name: name.to_owned(),
        kind,
        title: title.trim().to_owned(),
        locations,
        input: input.clone(),
    }
}

/// The plain files and folders that a call names.
fn paths<'a>(name: &str, input: &'a Value) -> Vec<&'a str> {
    let patch = input["input"].as_str().filter(|_| name == "edit").unwrap_or_default();
    // `[PATH#TAG]`, or a line such as `*** Edit File: PATH`.
    let headers = patch.lines().map(str::trim_end).filter_map(|line| match line.strip_prefix("*** ") {
        Some(header) => Some(header.split_once(" File: ")?.1),
        None => Some(line.strip_prefix('[')?.strip_suffix(']')?.rsplit_once('#')?.0),
    });
    let mut paths: Vec<&str> = input["path"].as_str().into_iter().chain(headers).collect();
    paths.retain(|path| !path.contains("://") && !path.contains(['*', ';']) && !path.starts_with('~'));
    paths.dedup();
    paths
}

/// `src/main.rs:10-20` is line 10 of that file.
fn location(argument: &str, cwd: &Path) -> Location {
    let selected = argument.split_once(':').filter(|_| !cwd.join(argument).exists());
    let (path, selector) = selected.unwrap_or((argument, ""));
    let line = selector.split(|c: char| !c.is_ascii_digit()).next().and_then(|digits| digits.parse().ok());
    Location { path: normalize(&cwd.join(path)), line }
}

/// What the user is asked to allow.
pub fn preview(call: &ToolCall, changes: Vec<Change>) -> Vec<ToolContent> {
    let foreseen = |Change { path, old, diff, .. }: &Change| {
        Some(ToolContent::Diff {
            path: path.clone(),
            new: patched(old.as_deref()?, diff.as_deref()?)?,
            old: old.clone(),
        })
    };
    if let Some(diffs) = changes.iter().map(foreseen).collect::<Option<Vec<_>>>().filter(|diffs| !diffs.is_empty()) {
        return diffs;
    }
    let written = call.input["content"].as_str().filter(|_| call.name == "write");
    if let (Some(new), Some(Change { path, old, .. })) = (written, changes.into_iter().next()) {
        return vec![ToolContent::Diff { path, old, new: new.to_owned() }];
    }
    if let Some((edits, at)) = call.input["edits"].as_array().zip(call.locations.first()) {
        let text = |edit: &Value, name: &str| edit[name].as_str().map(str::to_owned);
        let diff = |edit| {
            Some(ToolContent::Diff {
                path: at.path.clone(),
                old: Some(text(edit, "oldText")?),
                new: text(edit, "newText")?,
            })
        };
        if let Some(diffs) = edits.iter().map(diff).collect() {
            return diffs;
        }
    }
    // Any other field, such as a command's `env` or `cwd`, changes what the call does.
    let telling =
        call.input.as_object().into_iter().flatten().filter(|(name, _)| !["i", "timeout"].contains(&name.as_str()));
    let shown = match telling.collect::<Vec<_>>()[..] {
        [(_, Value::String(only))] => only.clone(),
        _ => format!("{:#}", call.input),
    };
    vec![ToolContent::Output(shown)]
}

/// `None` unless the diff fits the text exactly. Removed lines have their old numbers, added lines their new ones.
fn patched(old: &str, diff: &str) -> Option<String> {
    let numbered = |sign: char| {
        let lines = diff.lines().filter_map(move |line| line.strip_prefix(sign)?.split_once('|'));
        lines
            .map(|(number, text)| Some((number.trim().parse::<usize>().ok()?.checked_sub(1)?, text)))
            .collect::<Option<BTreeMap<_, _>>>()
    };
    let (mut removed, mut added) = (numbered('-')?, numbered('+')?);
    let mut kept = old
        .lines()
        .enumerate()
        .filter(|(index, line)| removed.get(index) != Some(line) || removed.remove(index).is_none());
    let lines: Vec<&str> =
        (0..).map_while(|index| added.remove(&index).or_else(|| kept.next().map(|(_, line)| line))).collect();
    let newline = if old.contains("\r\n") { "\r\n" } else { "\n" };
    let new = lines.join(newline) + if old.ends_with('\n') { newline } else { "" };
    (removed.is_empty() && added.is_empty() && new != old).then_some(new)
}

/// `changes` is empty in a replay, which has only what OMP stored.
pub fn result(id: &str, name: &str, result: &Value, failed: bool, mut changes: Vec<Change>, cwd: &Path) -> ToolResult {
    let mut details = result["details"].clone();
    let edited = details["perFileResults"].as_array().map_or(std::slice::from_ref(&details), Vec::as_slice);
    for file in edited.iter().filter(|file| file["oldText"].is_string() || file["newText"].is_string()) {
        let path = normalize(&cwd.join(file["path"].as_str().unwrap_or_default()));
        let text = |name: &str| file[name].as_str().map(str::to_owned);
        changes.retain(|change| {
            change.path != path && file["sourcePath"].as_str().map(|moved| cwd.join(moved)) != Some(change.path.clone())
        });
        changes.push(Change { path, old: text("oldText"), new: text("newText"), diff: None });
    }
    changes.retain(|change| change.old != change.new);

    let locations = changes
        .iter()
        .map(|change| Location { path: change.path.clone(), line: Some(first_changed_line(change)) })
        .collect();
    let has_diff = !changes.is_empty();
    let mut content: Vec<ToolContent> = changes
        .into_iter()
        .map(|Change { path, old, new, .. }| ToolContent::Diff { path, old, new: new.unwrap_or_default() })
        .collect();
    let text = plain(&text_of(&result["content"]));
    if !text.is_empty() && (failed || !has_diff) {
        content.push(if ["task", "ask", "web_search"].contains(&name) {
            ToolContent::Text(text)
        } else {
            ToolContent::Output(text)
        });
    }
    for image in blocks(&result["content"]).filter(|block| block["type"] == "image") {
        let field = |name: &str| image[name].as_str().unwrap_or_default().to_owned();
        content.push(ToolContent::Image { mime_type: field("mimeType"), data: field("data") });
    }
    // These repeat the content, and OMP may have cut them in the middle of a secret.
    if let Some(fields) = details.as_object_mut() {
        fields.retain(|name, _| {
            !["oldText", "newText", "perFileResults", "displayContent", "truncation"].contains(&name.as_str())
        });
    }
    ToolResult { id: id.to_owned(), failed: failed || result["isError"] == true, content, locations, details }
}

fn first_changed_line(change: &Change) -> u64 {
    let lines = |text: &Option<String>| {
        text.as_deref().unwrap_or_default().split_inclusive('\n').map(str::to_owned).collect::<Vec<_>>()
    };
    let (old, new) = (lines(&change.old), lines(&change.new));
    (old.iter().zip(&new).take_while(|(old, new)| old == new).count() + 1).min(new.len().max(1)) as u64
}

/// The whole list, from the details of a `todo` result.
pub fn plan(name: &str, details: &Value) -> Option<Vec<PlanItem>> {
    let phases = details["phases"].as_array().filter(|_| ["todo", "todo_write"].contains(&name))?;
    let item = |task: &Value| {
        let status = match task["status"].as_str()? {
            "in_progress" => PlanStatus::InProgress,
            "completed" | "abandoned" => PlanStatus::Completed,
            _ => PlanStatus::Pending,
        };
        Some(PlanItem { content: task["content"].as_str()?.to_owned(), status })
    };
    Some(phases.iter().flat_map(|phase| blocks(&phase["tasks"])).filter_map(item).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::patched;

    proptest! {
        #![proptest_config(crate::util::seeded())]

        #[test]
        fn a_forecast_gives_the_new_text_only_of_the_file_that_it_was_made_for(lines in prop::collection::vec(("[-+ ]", "[a|+-]{0,3}"), 0..12)) {
            let (mut old, mut new, mut diff) = ("was\n".to_owned(), "is\n".to_owned(), "-1|was\n+1|is\n".to_owned());
            for (sign, text) in lines {
                diff += &format!("{sign}{}|{text}\n", if sign == "+" { &new } else { &old }.lines().count() + 1);
                old += &if sign == "+" { String::new() } else { format!("{text}\n") };
                new += &if sign == "-" { String::new() } else { format!("{text}\n") };
            }
            prop_assert_eq!(patched(&old, &diff), Some(new));
            prop_assert_eq!(patched(&old.replace("was", "other"), &diff), None);
        }
    }
}
