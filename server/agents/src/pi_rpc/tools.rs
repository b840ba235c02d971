//! OMP's tool calls and results, in our terms.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_client_protocol::v1::schema as wire;
use omp_acp_policy::confinement::normalize;
use serde::Deserialize;
use serde_json::Value;

use super::frames::{Block, Message};
use super::messages::plain;
use super::{targets, titles};
use crate::contract::{Event, Location, ToolCall, ToolContent, ToolResult};

/// A file before and after one call.
pub struct FileChange {
    pub path: PathBuf,
    pub old: Option<String>,
    pub new: Option<String>,
    /// Above 0, `old` and `new` are only the changed part of a large file.
    pub lines_before: u32,
}

/// The arguments that we show, of any tool.
#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Default, Deserialize)]
pub struct Arguments {
    pub path: String,
    pub content: Option<String>,
    /// A patch.
    pub input: String,
    /// These two are of `ast_edit`.
    pub paths: Vec<String>,
    pub ops: Vec<Rewrite>,
    /// These four are of `lsp`.
    pub action: String,
    pub file: String,
    pub symbol: String,
    pub new_name: String,
    pub edits: Vec<Replacement>,
    offset: Option<u32>,
    pub pattern: Option<String>,
    pub query: String,
    pub command: Option<String>,
    pub cwd: String,
    pub op: String,
    pub revision: String,
    pub title: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    pub old_text: String,
    pub new_text: String,
}

#[derive(Deserialize)]
pub struct Rewrite {
    pub pat: String,
    pub out: String,
}

impl Arguments {
    pub fn of(input: &Value) -> Self {
        Self::deserialize(input).unwrap_or_default()
    }
}

/// What we read in the details of any tool's result.
#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Details {
    path: String,
    source_path: Option<String>,
    old_text: Option<String>,
    new_text: Option<String>,
    per_file_results: Option<Vec<Details>>,
    /// Of `todo`.
    phases: Option<Vec<Details>>,
    tasks: Vec<Details>,
    content: String,
    status: String,
    /// Of `bash`: the tools that it ran as commands.
    tool_commands: Vec<Details>,
    exit_code: i64,
}

/// The tool that a `write` to this path stands for.
///
/// Each scheme gets a name of its own, so that a rule which allows writing files covers no other address.
fn name_of_write(path: &str) -> String {
    match targets::without_header(path).split_once("://") {
        Some((scheme, _)) if scheme != "file" => format!("write {scheme}://"),
        _ => "write".to_owned(),
    }
}

pub fn call(id: &str, name: &str, input: Value, cwd: &Path) -> ToolCall {
    let mut given = Arguments::of(&input);
    let name = if name == "write" {
        name_of_write(input["path"].as_str().unwrap_or_default())
    } else {
        name.to_owned()
    };
    if name == "write" {
        given.path = targets::without_header(&given.path).to_owned();
    }
    let paths = paths(&name, &given);
    let (kind, title) = titles::of(&name, &given, &paths);
    let mut locations = Vec::new();
    for path in paths {
        let mut location = location(path, cwd);
        location.line = location.line.or(given.offset);
        locations.push(location);
    }
    ToolCall {
        id: id.to_owned(),
        name,
        kind,
        title: title.trim().to_owned(),
        locations,
        input,
    }
}

/// The plain files and folders that a call names.
fn paths<'a>(name: &str, given: &'a Arguments) -> Vec<&'a str> {
    let mut paths = vec![given.path.as_str()];
    match name {
        "edit" => paths.extend(targets::in_patch(&given.input)),
        "ast_edit" => paths.extend(given.paths.iter().map(String::as_str)),
        _ => {}
    }
    paths.retain(|path| {
        !path.is_empty() && !path.contains("://") && !path.contains(['*', ';']) && !path.starts_with('~')
    });
    paths.dedup();
    paths
}

/// `src/main.rs:10-20` is line 10 of that file.
fn location(argument: &str, cwd: &Path) -> Location {
    let is_selector =
        |text: &str| text.starts_with(|c: char| c.is_ascii_digit() || c == '-') || text.starts_with("raw");
    let (path, selector) = match argument.split_once(':') {
        Some((path, selector)) if is_selector(selector) => (path, selector),
        _ => (argument, ""),
    };
    let line = selector
        .split(|c: char| !c.is_ascii_digit())
        .next()
        .and_then(|digits| digits.parse().ok());
    Location {
        path: normalize(&cwd.join(path)),
        line,
    }
}

/// Returns the call's end, and after it the new plan if the call changed that.
///
/// `changes` are those that we saw. A replay has none, only what OMP stored.
pub fn ended(result: Message, mut changes: Vec<FileChange>, cwd: &Path) -> Vec<Event> {
    let mut known = Details::deserialize(&result.details).unwrap_or_default();
    let phases = known.phases.take();
    let sets_plan = !result.is_error && ["todo", "todo_write"].contains(&&*result.tool_name);
    add_reported_changes(&mut changes, known, cwd);
    changes.retain(|change| change.old != change.new);

    let mut events = vec![Event::ToolEnded(Arc::new(tool_result(result, changes)))];
    if sets_plan && let Some(phases) = phases {
        events.push(plan(phases));
    }
    events
}

/// What the agent reports of a file replaces what we saw of it.
fn add_reported_changes(changes: &mut Vec<FileChange>, mut details: Details, cwd: &Path) {
    let files = details.per_file_results.take().unwrap_or_else(|| vec![details]);
    for file in files {
        if file.old_text.is_none() && file.new_text.is_none() {
            continue;
        }
        let path = normalize(&cwd.join(file.path));
        let moved_from = file.source_path.map(|source| cwd.join(source));
        changes.retain(|change| change.path != path && Some(&change.path) != moved_from.as_ref());
        changes.push(FileChange {
            path,
            old: file.old_text,
            new: file.new_text,
            lines_before: 0,
        });
    }
}

fn tool_result(result: Message, changes: Vec<FileChange>) -> ToolResult {
    let has_diff = !changes.is_empty();
    let mut locations = Vec::new();
    let mut content = Vec::new();
    for change in changes {
        let lines_before = change.lines_before;
        locations.push(Location {
            path: change.path.clone(),
            line: Some(lines_before + first_changed_line(&change)),
        });
        content.push(ToolContent::Diff {
            path: change.path,
            old: change.old,
            new: change.new.unwrap_or_default(),
            lines_before,
        });
    }
    let text = plain(&result.text());
    if !text.is_empty() && (result.is_error || !has_diff) {
        let is_prose = ["task", "ask", "web_search"].contains(&&*result.tool_name);
        content.push(if is_prose {
            ToolContent::Text(text)
        } else {
            ToolContent::Output(text)
        });
    }
    for block in result.content {
        if let Block::Image { mime_type, data } = block {
            content.push(ToolContent::Image { mime_type, data });
        }
    }
    let mut details = result.details;
    // These repeat the content, and OMP may have cut them in the middle of a secret.
    let repeated = ["oldText", "newText", "perFileResults", "displayContent", "truncation"];
    if let Some(fields) = details.as_object_mut() {
        fields.retain(|name, _| !repeated.contains(&name.as_str()));
    }
    ToolResult {
        id: result.tool_call_id,
        failed: result.is_error,
        content,
        locations,
        details,
    }
}

/// Ends the tools that a `bash` call ran as commands.
///
/// One is shown if the user was asked about it, but OMP reports only the end of the `bash` call.
pub fn nested_ended(call: &str, details: &Value) -> Vec<Event> {
    let mut events = Vec::new();
    let commands = Details::deserialize(details).unwrap_or_default().tool_commands;
    for (index, command) in commands.iter().enumerate() {
        events.push(Event::ToolEnded(Arc::new(ToolResult {
            id: format!("{call}:cmd:{index}"),
            failed: command.exit_code != 0,
            content: Vec::new(),
            locations: Vec::new(),
            details: Value::Null,
        })));
    }
    events
}

/// Counted from 1, and never past the end of the new text.
fn first_changed_line(change: &FileChange) -> u32 {
    let old_lines = change.old.as_deref().unwrap_or_default().split_inclusive('\n');
    let new_lines = change.new.as_deref().unwrap_or_default().split_inclusive('\n');
    let last_line = new_lines.clone().count().max(1);
    let unchanged = old_lines.zip(new_lines).take_while(|(old, new)| old == new).count();
    u32::try_from(last_line.min(unchanged + 1)).unwrap_or(u32::MAX)
}

/// From the phases of the list, wherever it was changed.
pub fn to_do_list(phases: &Value) -> Event {
    plan(Vec::deserialize(phases).unwrap_or_default())
}

/// The whole list, from the details of a `todo` result.
fn plan(phases: Vec<Details>) -> Event {
    let entry = |task: Details| {
        let status = match &*task.status {
            "in_progress" => wire::PlanEntryStatus::InProgress,
            "completed" | "abandoned" => wire::PlanEntryStatus::Completed,
            _ => wire::PlanEntryStatus::Pending,
        };
        wire::PlanEntry::new(task.content, wire::PlanEntryPriority::Medium, status)
    };
    Event::Plan(phases.into_iter().flat_map(|phase| phase.tasks).map(entry).collect())
}
