//! A project's instructions (`AGENTS.md`, rules, skills) at read-only.
//!
//! They reach the model with no tool call, so a symlink or an `@import` in them must not bring in
//! a file from outside.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::confinement::{Confinement, Files, normalize};

/// Kinds of project and user files that OMP discovers and that are only text. No other kind loads.
pub const TEXT_KINDS: [&str; 5] = ["context-files", "rules", "skills", "instructions", "system-prompt"];

const MOST_IMPORTS: usize = 1000;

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
        if escapes(import_path(target, file, &confinement.home), confinement, files) {
            kept += &text[copied..at];
            kept += "(not read) ";
            copied = at + 1;
        }
    }
    kept + &text[copied..]
}

fn escapes(import: PathBuf, confinement: &Confinement, files: &impl Files) -> bool {
    let is_inside = |path: &Path| confinement.admit(path, files).is_ok();
    reached(import, &confinement.home, files, is_inside).is_none()
}

/// A file and all that it imports, directly or not. `None` if one of them may not or cannot be read.
pub fn reached(
    file: PathBuf,
    home: &Path,
    files: &impl Files,
    may_read: impl Fn(&Path) -> bool,
) -> Option<BTreeSet<PathBuf>> {
    let mut seen = BTreeSet::new();
    let mut unexplored = vec![file];
    while let Some(path) = unexplored.pop() {
        if files.canonical(&path).is_some() && seen.insert(path.clone()) {
            let text = files.text((may_read(&path) && seen.len() <= MOST_IMPORTS).then_some(&path)?)?;
            unexplored.extend(imports(&text).map(|(_, target)| import_path(target, &path, home)));
        }
    }
    Some(seen)
}

fn import_path(target: &str, importer: &Path, home: &Path) -> PathBuf {
    normalize(&match target.strip_prefix("~/") {
        Some(rest) => home.join(rest.trim_start_matches('/')),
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
