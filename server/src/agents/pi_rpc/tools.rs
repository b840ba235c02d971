//! OMP's tool calls and results, in our terms.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_client_protocol::v1::schema as wire;
use omp_acp_policy::confinement::normalize;
use serde::Deserialize;
use serde_json::Value;

use super::frames::{Block, Message};
use super::messages::plain;
use super::targets;
use crate::contract::{Event, Location, ToolCall, ToolContent, ToolKind, ToolResult};

/// A file around one call, as the guard saw it.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub path: PathBuf,
    pub old: Option<String>,
    #[serde(default)]
    pub new: Option<String>,
    /// Before the call: OMP's own forecast, in lines such as `-2|old` and `+2|new`.
    #[serde(default)]
    pub diff: Option<String>,
    #[serde(default)]
    pub moved_to: Option<PathBuf>,
    #[serde(default)]
    pub is_deleted: bool,
}

/// The arguments that we show, of any tool.
#[serde_with::apply(_ => #[serde(default, deserialize_with = "crate::util::or_default")])]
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
    action: String,
    file: String,
    symbol: String,
    new_name: String,
    pub edits: Vec<Replacement>,
    offset: Option<u32>,
    pattern: Option<String>,
    query: String,
    pub command: Option<String>,
    pub cwd: String,
    op: String,
    revision: String,
    title: Option<String>,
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
#[serde_with::apply(_ => #[serde(default, deserialize_with = "crate::util::or_default")])]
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

/// OMP calls MCP and other extra tools by a `write` to `xd://NAME`, with their arguments as its content.
pub fn own_input<'a>(tool: &str, input: &'a Value) -> Cow<'a, Value> {
    let is_device = tool == "write" && input["path"].as_str().is_some_and(|path| path.starts_with("xd://"));
    let content = input["content"].as_str().filter(|_| is_device);
    match content.map(serde_json::from_str) {
        Some(Ok(arguments @ Value::Object(_))) => Cow::Owned(arguments),
        _ => Cow::Borrowed(input),
    }
}

/// The tool that a `write` to this path stands for. What is allowed for files covers no other address.
fn name_of_write(path: &str) -> String {
    if let Some(device) = path.strip_prefix("xd://") {
        return device.to_owned();
    }
    match targets::without_header(path).split_once("://") {
        Some((scheme, _)) if scheme != "file" => format!("write {scheme}://"),
        _ => "write".to_owned(),
    }
}

pub fn call(id: &str, name: &str, input: Value, cwd: &Path) -> ToolCall {
    let mut given = Arguments::of(&own_input(name, &input));
    let name = &if name == "write" {
        name_of_write(input["path"].as_str().unwrap_or_default())
    } else {
        name.to_owned()
    };
    let name = name.as_str();
    if name == "write" {
        given.path = targets::without_header(&given.path).to_owned();
    }
    let path = &given.path;
    let pattern = given.pattern.as_ref().unwrap_or(&given.query);
    let paths = paths(name, &given);
    let (kind, title) = match name {
        "read" if path.starts_with("http") && paths.is_empty() => (ToolKind::Fetch, format!("Fetch {path}")),
        "read" => (ToolKind::Read, format!("Read {path}")),
        "write" => (ToolKind::Edit, format!("Write {path}")),
        _ if name.eq_ignore_ascii_case("write proc://") => (ToolKind::Execute, format!("Send to {path}")),
        _ if name.starts_with("write ") => (ToolKind::Edit, format!("Write {path}")),
        "propose" => (ToolKind::Think, "Hand in the plan".to_owned()),
        "git" => (
            ToolKind::Read,
            ["git", &given.op, &given.revision, path]
                .iter()
                .filter(|word| !word.is_empty())
                .fold(String::new(), |title, word| title + " " + word),
        ),
        "wait" => (ToolKind::Other, "Wait for background work".to_owned()),
        "edit" => (ToolKind::Edit, format!("Edit {}", paths.join(", "))),
        "ast_edit" => (ToolKind::Edit, format!("Edit {}", given.paths.join(", "))),
        "resolve" => (ToolKind::Edit, "Apply the staged edit".to_owned()),
        "lsp" if given.action == "rename" => {
            let Arguments {
                symbol, new_name, file, ..
            } = &given;
            (
                ToolKind::Edit,
                format!("Rename {symbol} to {new_name} in {file}, and in each file that uses it"),
            )
        }
        "lsp" if given.action == "rename_file" => (
            ToolKind::Edit,
            format!(
                "Move {} to {}, and edit each file that uses it",
                given.file, given.new_name
            ),
        ),
        "lsp" => (ToolKind::Other, format!("lsp {} {}", given.action, given.file)),
        "grep" | "ast_grep" => (ToolKind::Search, format!("Search for {pattern}")),
        "glob" => (
            ToolKind::Search,
            format!("Find {}", if path.is_empty() { "files" } else { path }),
        ),
        "find" => (ToolKind::Search, format!("Find {pattern}")),
        "ls" => (ToolKind::Read, format!("List {path}")),
        "bash" => (
            ToolKind::Execute,
            given.command.as_deref().unwrap_or("Run a command").to_owned(),
        ),
        "eval" => (
            ToolKind::Execute,
            format!("Evaluate {}", given.title.as_deref().unwrap_or("code")),
        ),
        "web_search" => (ToolKind::Fetch, format!("Search the web for {pattern}")),
        "todo" | "todo_write" => (ToolKind::Think, "Update the plan".to_owned()),
        "task" => (ToolKind::Other, "Start subagents".to_owned()),
        "ask" => (ToolKind::Other, "Ask a question".to_owned()),
        _ => (ToolKind::Other, name.to_owned()),
    };
    let locations = paths
        .iter()
        .map(|path| location(path, cwd))
        .map(|at| Location {
            line: at.line.or(given.offset),
            ..at
        })
        .collect();
    ToolCall {
        id: id.to_owned(),
        name: name.to_owned(),
        kind,
        title: title.trim().to_owned(),
        locations,
        input,
    }
}

/// The plain files and folders that a call names.
fn paths<'a>(name: &str, given: &'a Arguments) -> Vec<&'a str> {
    let patch = if name == "edit" { &given.input } else { "" };
    let mut paths = vec![given.path.as_str()];
    paths.extend(targets::in_patch(patch));
    paths.extend(given.paths.iter().map(String::as_str).filter(|_| name == "ast_edit"));
    paths.retain(|path| {
        !path.is_empty() && !path.contains("://") && !path.contains(['*', ';']) && !path.starts_with('~')
    });
    paths.dedup();
    paths
}

/// `src/main.rs:10-20` is line 10 of that file.
fn location(argument: &str, cwd: &Path) -> Location {
    let selected = argument
        .split_once(':')
        .filter(|(_, rest)| rest.starts_with(|c: char| c.is_ascii_digit() || c == '-') || rest.starts_with("raw"));
    let (path, selector) = selected.unwrap_or((argument, ""));
    let line = selector
        .split(|c: char| !c.is_ascii_digit())
        .next()
        .and_then(|digits| digits.parse().ok());
    Location {
        path: normalize(&cwd.join(path)),
        line,
    }
}

/// `changes` is empty in a replay, which has only what OMP stored.
pub fn ended(result: Message, mut changes: Vec<Change>, cwd: &Path) -> Vec<Event> {
    let (text, name, failed) = (plain(&result.text()), &*result.tool_name, result.is_error);
    let mut known = Details::deserialize(&result.details).unwrap_or_default();
    let plan = known
        .phases
        .take()
        .filter(|_| !failed && ["todo", "todo_write"].contains(&name))
        .map(plan);
    let edited = known.per_file_results.take().unwrap_or_else(|| vec![known]);
    for file in edited
        .into_iter()
        .filter(|file| file.old_text.is_some() || file.new_text.is_some())
    {
        let (path, source) = (
            normalize(&cwd.join(file.path)),
            file.source_path.map(|moved| cwd.join(moved)),
        );
        changes.retain(|change| change.path != path && Some(&change.path) != source.as_ref());
        changes.push(Change {
            path,
            old: file.old_text,
            new: file.new_text,
            ..Change::default()
        });
    }
    changes.retain(|change| change.old != change.new);

    let locations = changes
        .iter()
        .map(|change| Location {
            path: change.path.clone(),
            line: Some(first_changed_line(change)),
        })
        .collect();
    let has_diff = !changes.is_empty();
    let mut content: Vec<ToolContent> = changes
        .into_iter()
        .map(|Change { path, old, new, .. }| ToolContent::Diff {
            path,
            old,
            new: new.unwrap_or_default(),
        })
        .collect();

    if !text.is_empty() && (failed || !has_diff) {
        content.push(if ["task", "ask", "web_search"].contains(&name) {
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
    if let Some(fields) = details.as_object_mut() {
        fields.retain(|name, _| {
            !["oldText", "newText", "perFileResults", "displayContent", "truncation"].contains(&name.as_str())
        });
    }
    let result = ToolResult {
        id: result.tool_call_id,
        failed,
        content,
        locations,
        details,
    };
    [Event::ToolEnded(Arc::new(result))].into_iter().chain(plan).collect()
}

/// How the ids begin of the tools that a `bash` call runs as commands. A count from 0 follows.
pub fn nested_prefix(call: &str) -> String {
    format!("{call}:cmd:")
}

/// Such a tool is shown if the user was asked about it, but OMP reports only the end of the `bash` call.
pub fn nested_ended(call: &str, details: &Value) -> Vec<Event> {
    let mut events = Vec::new();
    for (index, command) in Details::deserialize(details)
        .unwrap_or_default()
        .tool_commands
        .iter()
        .enumerate()
    {
        events.push(Event::ToolEnded(Arc::new(ToolResult {
            id: format!("{}{index}", nested_prefix(call)),
            failed: command.exit_code != 0,
            content: Vec::new(),
            locations: Vec::new(),
            details: Value::Null,
        })));
    }
    events
}

fn first_changed_line(change: &Change) -> u32 {
    let lines = |text: &Option<String>| {
        text.as_deref()
            .unwrap_or_default()
            .split_inclusive('\n')
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let (old, new) = (lines(&change.old), lines(&change.new));
    (old.iter().zip(&new).take_while(|(old, new)| old == new).count() + 1).min(new.len().max(1)) as u32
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
