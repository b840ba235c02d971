//! The lines of Markdown that go with both a review and a patch.

use std::path::Path;

use omp_acp_base::util::code_span;

use crate::NetChanges;

/// Relative to `cwd` if it is inside, and on one line.
pub fn name(path: &Path, cwd: &Path) -> String {
    let relative = path.strip_prefix(cwd).unwrap_or(path);
    let mut shown = String::new();
    for letter in relative.to_string_lossy().chars() {
        if letter.is_control() {
            shown.extend(letter.escape_default());
        } else {
            shown.push(letter);
        }
    }
    code_span(&shown)
}

pub fn mixed(name: &str) -> String {
    format!("The diff of {name} includes changes that this thread did not make.")
}

/// What was not watched, and the commits.
pub fn general(changes: &NetChanges) -> Vec<String> {
    let mut notes: Vec<String> = changes.left_out.iter().cloned().collect();
    for (id, subject) in &changes.commits {
        notes.push(format!("Committed {id:.10}: {}", code_span(subject)));
    }
    notes
}
