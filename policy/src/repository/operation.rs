//! The files of a merge, rebase or cherry-pick that is under way, and which of them are mere data.

use super::{is_id, refs};

pub const FILES: &[&str] = &[
    "MERGE_HEAD",
    "MERGE_MSG",
    "MERGE_MODE",
    "MERGE_AUTOSTASH",
    "SQUASH_MSG",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "REBASE_HEAD",
];
pub const FOLDERS: &[&str] = &["rebase-merge", "rebase-apply", "sequencer"];
/// Git also writes it when nothing is under way, as at a reset.
pub const ORIG_HEAD: &str = "ORIG_HEAD";
/// Each names a commit that may be the only copy of uncommitted work.
pub const AUTOSTASHES: &[&str] = &["MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash"];

/// Each line names a commit.
const IDS: &[&str] = &[
    "MERGE_HEAD",
    "MERGE_AUTOSTASH",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "REBASE_HEAD",
    "ORIG_HEAD",
    "rebase-merge/onto",
    "rebase-merge/orig-head",
    "rebase-merge/amend",
    "rebase-merge/autostash",
    "rebase-merge/squash-onto",
    "sequencer/head",
    "sequencer/abort-safety",
];
/// Messages, counters, records and switches.
const TEXTS: &[&str] = &[
    "MERGE_MSG",
    "MERGE_MODE",
    "SQUASH_MSG",
    "rebase-merge/author-script",
    "rebase-merge/current-fixups",
    "rebase-merge/done",
    "rebase-merge/drop_redundant_commits",
    "rebase-merge/end",
    "rebase-merge/git-rebase-todo.backup",
    "rebase-merge/interactive",
    "rebase-merge/keep_redundant_commits",
    "rebase-merge/message",
    "rebase-merge/message-fixup",
    "rebase-merge/message-squash",
    "rebase-merge/msgnum",
    "rebase-merge/no-reschedule-failed-exec",
    "rebase-merge/patch",
    "rebase-merge/quiet",
    "rebase-merge/rewritten-list",
    "rebase-merge/rewritten-pending",
    "rebase-merge/signoff",
    "rebase-merge/stopped-sha",
    "rebase-merge/verbose",
];
const STEPS: &[&str] = &[
    "pick", "p", "revert", "reword", "r", "edit", "e", "squash", "s", "fixup", "f", "drop", "d", "break", "b", "noop",
];
const OPTIONS: &[&str] = &[
    "[options]",
    "edit = true",
    "edit = false",
    "no-commit = true",
    "signoff = true",
    "record-origin = true",
    "allow-ff = true",
    "allow-empty = true",
    "mainline = 1",
    "mainline = 2",
];

/// Whether the user's git would run nothing new for this file. `users` is the user's file of that name.
pub fn is_inert(name: &str, content: &[u8], users: Option<&[u8]>) -> bool {
    if users == Some(content) || TEXTS.contains(&name) {
        return true;
    }
    let text = String::from_utf8_lossy(content);
    let mut lines = text.lines();
    match name {
        "rebase-merge/git-rebase-todo" | "sequencer/todo" => lines.all(is_inert_step),
        "rebase-merge/head-name" => text.trim_end() == "detached HEAD" || refs::is_branch(text.trim_end()),
        "sequencer/opts" => lines.all(|line| OPTIONS.contains(&line.trim())),
        _ => IDS.contains(&name) && lines.all(is_id),
    }
}

fn is_inert_step(line: &str) -> bool {
    let first_word = line.split_ascii_whitespace().next();
    first_word.is_none_or(|word| word.starts_with('#') || STEPS.contains(&word))
}

/// The commits that git needs to go on from this file.
pub fn commits_in(name: &str, content: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(content);
    let column = match name {
        "rebase-merge/git-rebase-todo" => 1,
        _ if IDS.contains(&name) => 0,
        _ => return Vec::new(),
    };
    let words = text.lines().filter_map(|line| line.split(' ').nth(column));
    words.filter(|word| is_id(word)).map(str::to_owned).collect()
}
