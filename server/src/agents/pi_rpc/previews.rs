//! What a question shows of the call that it asks about.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::tools::{Arguments, Change, Replacement};
use crate::contract::{ToolCall, ToolContent};

pub const EXECUTABLE: &str = ", and make it executable";

/// The title of a `write` or an `edit`. It names the files that will really change.
pub fn title(call: &ToolCall, files: &[Change], makes_executable: bool, cwd: &Path) -> String {
    let name = |path: &Path| path.strip_prefix(cwd).unwrap_or(path).display().to_string();
    let is_moved_to = |file: &Change| files.iter().any(|other| other.moved_to.as_ref() == Some(&file.path));
    let mut changed = Vec::new();
    let mut actions = Vec::new();
    for file in files.iter().filter(|file| !is_moved_to(file)) {
        match &file.moved_to {
            Some(destination) => actions.push(format!("Move {} to {}", name(&file.path), name(destination))),
            None if file.is_deleted => actions.push(format!("Delete {}", name(&file.path))),
            None => changed.push(name(&file.path)),
        }
    }
    if !changed.is_empty() {
        let verb = if call.name == "edit" { "Edit" } else { "Write" };
        actions.insert(0, format!("{verb} {}", changed.join(", ")));
    }
    if actions.is_empty() {
        return call.title.clone();
    }
    actions.join("; ") + if makes_executable { EXECUTABLE } else { "" }
}

/// `input` is what [`super::tools::own_input`] gives for the call.
pub fn of(call: &ToolCall, input: &Value, files: Vec<Change>) -> Vec<ToolContent> {
    if let Some(diffs) = foreseen_diffs(&files) {
        return diffs;
    }
    let given = Arguments::of(input);
    if call.name == "write"
        && let Some(new) = given.content.clone()
        && let Some(Change { path, old, .. }) = files.into_iter().next()
    {
        return vec![ToolContent::diff(path, old, new)];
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
    vec![ToolContent::Output(arguments(input))]
}

/// `None` unless OMP's preview accounts for every file.
fn foreseen_diffs(files: &[Change]) -> Option<Vec<ToolContent>> {
    let mut diffs = Vec::new();
    for file in files {
        let source = files.iter().find(|other| other.moved_to.as_ref() == Some(&file.path));
        let new = match source {
            Some(source) if has_changed_lines(source) => edited(source)?,
            Some(source) => edited(source).or(source.old.clone())?,
            None if file.is_deleted || file.moved_to.is_some() => String::new(),
            None => edited(file)?,
        };
        diffs.push(ToolContent::diff(file.path.clone(), file.old.clone(), new));
    }
    if diffs.is_empty() { None } else { Some(diffs) }
}

fn edited(file: &Change) -> Option<String> {
    patched(file.old.as_deref()?, file.diff.as_deref()?)
}

fn has_changed_lines(file: &Change) -> bool {
    let diff = file.diff.as_deref().unwrap_or_default();
    diff.lines().any(|line| line.starts_with(['+', '-']))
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
    if old.ends_with('\n') {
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
        #![proptest_config(crate::util::seeded())]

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
