//! A project's instructions (`AGENTS.md`, rules, skills) at read-only.
//!
//! They reach the model with no tool call, so a symlink or an `@import` in them must not bring in
//! a file from outside.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::confinement::{Confinement, Files, normalize};

/// Kinds of project and user files that OMP discovers and that are only text. No other kind loads.
pub const TEXT_KINDS: [&str; 5] = ["context-files", "rules", "skills", "instructions", "system-prompt"];

/// May a file that OMP discovered for this project be shown to the model?
pub fn admit_file(path: &Path, confinement: &Confinement, files: &impl Files) -> bool {
    let real = files.resolve(path);
    // OMP also looks in the folders above the thread's, such as the top of a monorepo.
    let above =
        !path.starts_with(&confinement.cwd) && real.parent() == path.parent() && !confinement.is_protected(&real);
    above || confinement.admit(path, files).is_ok()
}

/// `text` with every `@import` that leads outside, itself or through another, made plain text.
pub fn without_escaping_imports(text: &str, file: &Path, confinement: &Confinement, files: &impl Files) -> String {
    let mut kept = String::new();
    let mut copied = 0;
    for (at, target) in imports(text) {
        if escapes(import_path(target, file, confinement), confinement, files) {
            kept += &text[copied..at];
            kept += "(not read) ";
            copied = at + 1;
        }
    }
    kept + &text[copied..]
}

fn escapes(import: PathBuf, confinement: &Confinement, files: &impl Files) -> bool {
    let mut seen = HashSet::new();
    let mut unexplored = vec![import];
    while let Some(path) = unexplored.pop() {
        if files.canonical(&path).is_none() || !seen.insert(path.clone()) {
            continue;
        }
        if confinement.admit(&path, files).is_err() || seen.len() > 1000 {
            return true;
        }
        let text = files.text(&path).unwrap_or_default();
        unexplored.extend(imports(&text).map(|(_, target)| import_path(target, &path, confinement)));
    }
    false
}

fn import_path(target: &str, importer: &Path, confinement: &Confinement) -> PathBuf {
    normalize(&match target.strip_prefix("~/") {
        Some(rest) => confinement.home.join(rest.trim_start_matches('/')),
        None => importer.with_file_name("").join(target),
    })
}

/// The offset of each import's `@`, and its target.
fn imports(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // JavaScript's idea of white space, which is where OMP ends a target.
    let is_space = |c: char| (c.is_whitespace() && c != '\u{85}') || c == '\u{feff}';
    text.match_indices('@').filter(move |(at, _)| text[..*at].chars().next_back().is_none_or(is_space)).map(
        move |(at, _)| {
            let token = text[at + 1..].split(is_space).next().unwrap_or_default();
            (at, token.trim_end_matches(['.', ',', ';', ':', '!', '?', ')', ']', '}', '"', '\'']))
        },
    )
}
