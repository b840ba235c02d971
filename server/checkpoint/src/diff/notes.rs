//! The lines of Markdown that go with both a review and a patch.

use std::fmt::Write;
use std::path::Path;

use omp_acp_base::util::{code_span, path_list};

use crate::{Checkout, HeadPlace, HeldBecause, NetChanges};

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
pub fn general(changes: &NetChanges, cwd: &Path) -> Vec<String> {
    let mut notes: Vec<String> = changes.left_out.iter().cloned().collect();
    notes.extend(held(changes, cwd));
    for (id, subject) in &changes.commits {
        notes.push(format!("Committed {id:.10}: {}", code_span(subject)));
    }
    notes
}

/// What has changed during the turn, and does not count as its own.
pub fn held(changes: &NetChanges, cwd: &Path) -> Vec<String> {
    let mut notes = Vec::new();
    let brought = path_list(changes.held_files(HeldBecause::CheckedOut), cwd);
    if let Some(Checkout { from, to }) = &changes.checkout {
        notes.push(format!(
            "Git went from {} to {}, and stays there.",
            place(from),
            place(to)
        ));
    }
    if !brought.is_empty() {
        notes.push(format!("What git has brought stays: {brought}."));
    }
    if let Some([before, _]) = &changes.stash {
        let mut note = "Git's stash has changed, and stays so.".to_owned();
        if let Some(id) = before {
            let _ = write!(
                note,
                " If the turn has popped or dropped yours, `git stash apply {id:.10}` brings it back."
            );
        }
        notes.push(note);
    }
    let shared = path_list(changes.held_files(HeldBecause::Shared), cwd);
    if !shared.is_empty() {
        notes.push(format!(
            "Changed while another turn's command ran too, and so shown and taken back only by name: {shared}."
        ));
    }
    notes
}

fn place(HeadPlace { branch, commit }: &HeadPlace) -> String {
    match (branch, commit) {
        (Some(branch), Some(commit)) => format!("the branch {} at {commit:.10}", code_span(branch)),
        (Some(branch), None) => format!("the branch {}", code_span(branch)),
        (None, Some(commit)) => format!("the commit {commit:.10}"),
        (None, None) => "no commit".to_owned(),
    }
}
