//! What a question shows of the call that it asks about.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::tools::{Arguments, Change, Replacement};
use crate::contract::{ToolCall, ToolContent};

pub const EXECUTABLE: &str = ", and make it executable";

/// Of a `write` or an `edit`, by the files that will really change.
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

/// `input` is the tool's own.
pub fn of(call: &ToolCall, input: &Value, files: Vec<Change>) -> Vec<ToolContent> {
    if let Some(diffs) = foreseen_diffs(&files) {
        return diffs;
    }
    let given = Arguments::of(input);
    if call.name == "write"
        && let Some(new) = given.content.clone()
        && let Some(Change { path, old, .. }) = files.into_iter().next()
    {
        return vec![ToolContent::Diff { path, old, new }];
    }
    if let Some(at) = call.locations.first().filter(|_| !given.edits.is_empty()) {
        let diff = |edit: Replacement| ToolContent::Diff {
            path: at.path.clone(),
            old: Some(edit.old_text),
            new: edit.new_text,
        };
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
            Some(source) => edited(source).or(source.old.clone().filter(|_| !has_changed_lines(source)))?,
            None if file.is_deleted || file.moved_to.is_some() => String::new(),
            None => edited(file)?,
        };
        diffs.push(ToolContent::Diff {
            path: file.path.clone(),
            old: file.old.clone(),
            new,
        });
    }
    (!diffs.is_empty()).then_some(diffs)
}

fn edited(file: &Change) -> Option<String> {
    patched(file.old.as_deref()?, file.diff.as_deref()?)
}

fn has_changed_lines(file: &Change) -> bool {
    file.diff
        .iter()
        .flat_map(|diff| diff.lines())
        .any(|line| line.starts_with(['+', '-']))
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

/// A lone text as it is. Any other field, such as a command's `env` or `cwd`, changes what the call does.
fn arguments(input: &Value) -> String {
    let fields = input.as_object().into_iter().flatten();
    let telling: Vec<_> = fields
        .filter(|(name, _)| !["i", "timeout"].contains(&name.as_str()))
        .collect();
    match telling[..] {
        [(_, Value::String(only))] => only.clone(),
        _ => format!("{input:#}"),
    }
}

/// `None` unless the diff fits the text exactly. Removed lines have their old numbers, added lines their new ones.
fn patched(old: &str, diff: &str) -> Option<String> {
    let numbered = |sign: char| {
        let lines = diff
            .lines()
            .filter_map(move |line| line.strip_prefix(sign)?.split_once('|'));
        lines
            .map(|(number, text)| Some((number.trim().parse::<usize>().ok()?.checked_sub(1)?, text)))
            .collect::<Option<BTreeMap<_, _>>>()
    };
    let (mut removed, mut added) = (numbered('-')?, numbered('+')?);
    let mut kept = old
        .lines()
        .enumerate()
        .filter(|(index, line)| removed.get(index) != Some(line) || removed.remove(index).is_none());
    let lines: Vec<&str> = (0..)
        .map_while(|index| added.remove(&index).or_else(|| kept.next().map(|(_, line)| line)))
        .collect();
    let newline = if old.contains("\r\n") { "\r\n" } else { "\n" };
    let new = lines.join(newline) + if old.ends_with('\n') { newline } else { "" };
    (removed.is_empty() && added.is_empty() && new != old).then_some(new)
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
