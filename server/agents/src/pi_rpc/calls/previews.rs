//! What a question shows of the call that it asks about.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::normalize;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Begin;
use super::writes::{CallFile, FileAction, ResolvedWrites};
use crate::contract::{ToolCall, ToolContent};
use crate::pi_rpc::targets::PathSyntax;
use crate::pi_rpc::tools::{Arguments, Replacement};
use crate::pi_rpc::{RpcRuntime, buffers};

/// One file in OMP's own preview of an edit.
#[derive(Deserialize)]
pub struct PreviewedFile {
    path: PathBuf,
    /// In lines such as `-2|old` and `+2|new`.
    diff: Option<String>,
}

/// A file as a question shows it.
struct ShownFile<'a> {
    file: &'a CallFile,
    old: Option<String>,
    diff: Option<&'a str>,
}

impl PreviewedFile {
    pub fn path_from(&self, cwd: &Path) -> PathBuf {
        normalize(&cwd.join(&self.path))
    }
}

/// Nothing if the call is no edit of OMP's, or OMP gives no preview.
pub async fn previewed(runtime: &RpcRuntime, begin: &Begin) -> Vec<PreviewedFile> {
    if begin.tool != "edit" || runtime.tools.path_syntax != PathSyntax::Omp {
        return Vec::new();
    }
    let request = json!({"type": "preview", "key": begin.key});
    runtime.guard.call(request).await.unwrap_or_default()
}

/// The title of a `write` or an `edit`. It names the files that will really change.
pub fn title(call: &ToolCall, files: &[CallFile], makes_executable: bool, cwd: &Path) -> String {
    let name = |path: &Path| path.strip_prefix(cwd).unwrap_or(path).display().to_string();
    let mut changed = Vec::new();
    let mut actions = Vec::new();
    for file in files {
        let path = name(file.shown());
        match &file.action {
            FileAction::MovedTo(destination) => actions.push(format!("Move {path} to {}", name(destination))),
            FileAction::Deleted => actions.push(format!("Delete {path}")),
            FileAction::Written if files.iter().any(|other| other.is_moved_to(file)) => {}
            FileAction::Written => changed.push(path),
        }
    }
    if !changed.is_empty() {
        let verb = if call.name == "edit" { "Edit" } else { "Write" };
        actions.insert(0, format!("{verb} {}", changed.join(", ")));
    }
    if actions.is_empty() {
        return call.title.clone();
    }
    let ending = if makes_executable {
        ", and make it executable"
    } else {
        ""
    };
    actions.join("; ") + ending
}

/// `resolved` is given for a `write` or an `edit`.
pub async fn of(
    runtime: &RpcRuntime,
    begin: &Begin,
    call: &ToolCall,
    resolved: Option<&ResolvedWrites>,
) -> Vec<ToolContent> {
    let previewed = previewed(runtime, begin).await;
    let mut files = Vec::new();
    for file in resolved.iter().flat_map(|resolved| &resolved.files) {
        let version = buffers::version(runtime, &file.path).await;
        buffers::note_asked_about(runtime, &version);
        let preview = previewed.iter().find(|found| found.path_from(&begin.cwd) == file.path);
        files.push(ShownFile {
            file,
            old: version.unsaved.or(version.disk),
            diff: preview.and_then(|preview| preview.diff.as_deref()),
        });
    }
    content(call, files)
}

fn content(call: &ToolCall, files: Vec<ShownFile>) -> Vec<ToolContent> {
    if let Some(diffs) = previewed_diffs(&files) {
        return diffs;
    }
    let given = Arguments::of(&call.input);
    if call.name == "write"
        && let Some(new) = given.content.clone()
        && let Some(ShownFile { file, old, .. }) = files.into_iter().next()
    {
        return vec![ToolContent::diff(file.shown().to_owned(), old, new)];
    }
    if let Some(at) = call.locations.first()
        && !given.edits.is_empty()
    {
        let diff = |edit: Replacement| ToolContent::diff(at.path.clone(), Some(edit.old_text), edit.new_text);
        return given.edits.into_iter().map(diff).collect();
    }
    if call.name == "ast_edit" && !given.ops.is_empty() {
        return vec![ToolContent::Output(rewrites(&given))];
    }
    vec![ToolContent::Output(arguments(&call.input))]
}

/// `None` unless OMP's preview accounts for every file.
fn previewed_diffs(files: &[ShownFile]) -> Option<Vec<ToolContent>> {
    let mut diffs = Vec::new();
    for shown in files {
        let source = files.iter().find(|other| other.file.is_moved_to(shown.file));
        let new = match source {
            Some(source) if source.has_changed_lines() => source.edited()?,
            Some(source) => source.old.clone()?,
            None if shown.file.action == FileAction::Written => shown.edited()?,
            None => String::new(),
        };
        diffs.push(ToolContent::diff(shown.file.shown().to_owned(), shown.old.clone(), new));
    }
    if diffs.is_empty() { None } else { Some(diffs) }
}

impl ShownFile<'_> {
    fn edited(&self) -> Option<String> {
        patched(self.old.as_deref().unwrap_or_default(), self.diff?)
    }

    fn has_changed_lines(&self) -> bool {
        let diff = self.diff.unwrap_or_default();
        diff.lines().any(|line| line.starts_with(['+', '-']))
    }
}

fn rewrites(given: &Arguments) -> String {
    let mut lines = vec![format!("In every file of: {}", given.paths.join(", "))];
    for rewrite in &given.ops {
        lines.push(String::new());
        lines.extend(rewrite.pat.lines().map(|line| format!("- {line}")));
        lines.extend(rewrite.out.lines().map(|line| format!("+ {line}")));
    }
    lines.join("\n")
}

/// Shows a call's only argument as plain text. If it has more, all are shown, since a field such as
/// a command's `env` or `cwd` changes what the call does.
fn arguments(input: &Value) -> String {
    let mut fields = input.as_object().cloned().unwrap_or_default();
    fields.remove("i");
    fields.remove("timeout");
    match fields.values().next() {
        Some(Value::String(only)) if fields.len() == 1 => only.clone(),
        _ => format!("{input:#}"),
    }
}

/// `None` unless the diff fits the text exactly. Removed lines have their old numbers, added lines their new ones.
fn patched(old: &str, diff: &str) -> Option<String> {
    let removed = lines_with_sign(diff, '-')?;
    let mut added = lines_with_sign(diff, '+')?;
    let old_lines: Vec<&str> = old.lines().collect();
    if removed.iter().any(|(index, line)| old_lines.get(*index) != Some(line)) {
        return None;
    }
    let mut lines = Vec::new();
    let mut kept = (0..old_lines.len()).filter(|index| !removed.contains_key(index));
    loop {
        if let Some(line) = added.remove(&lines.len()) {
            lines.push(line);
        } else if let Some(index) = kept.next() {
            lines.push(old_lines[index]);
        } else {
            break;
        }
    }
    let newline = if old.contains("\r\n") { "\r\n" } else { "\n" };
    let mut new = lines.join(newline);
    if old.is_empty() || old.ends_with('\n') {
        new.push_str(newline);
    }
    if !added.is_empty() || new == old {
        return None;
    }
    Some(new)
}

/// The text of each line such as `-2|old`, by its index from 0. `None` if one has a bad number.
fn lines_with_sign(diff: &str, sign: char) -> Option<BTreeMap<usize, &str>> {
    let mut lines = BTreeMap::new();
    for line in diff.lines().filter_map(|line| line.strip_prefix(sign)) {
        if let Some((number, text)) = line.split_once('|') {
            let number: usize = number.trim().parse().ok()?;
            lines.insert(number.checked_sub(1)?, text);
        }
    }
    Some(lines)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::patched;

    proptest! {
        #[test]
        fn a_forecast_gives_the_new_text_only_of_the_file_that_it_was_made_for(lines in prop::collection::vec(("[-+ ]", "[a|+-]{0,3}"), 0..12)) {
            let mut old = vec!["was".to_owned()];
            let mut new = vec!["is".to_owned()];
            let mut diff = vec!["-1|was".to_owned(), "+1|is".to_owned()];
            for (sign, text) in lines {
                if sign != "+" {
                    old.push(text.clone());
                }
                if sign != "-" {
                    new.push(text.clone());
                }
                let number = if sign == "+" { new.len() } else { old.len() };
                diff.push(format!("{sign}{number}|{text}"));
            }
            let [old, new, diff] = [old, new, diff].map(|lines| lines.join("\n") + "\n");
            prop_assert_eq!(patched(&old, &diff), Some(new));
            prop_assert_eq!(patched(&old.replace("was", "other"), &diff), None);
        }
    }
}
