//! `/undo PATH…` and `/redo PATH…`. They leave the conversation as it is, so the model is told with its next prompt.

use std::path::{Path, PathBuf};

use omp_acp_agents::contract::Direction;
use omp_acp_base::util::path_list;
use omp_acp_checkpoint::diff::name;
use omp_acp_checkpoint::{Content, Entry, Fate, Ledger, NetChanges, Side, Undo, Version, Way};

use super::files::{self, Commit, Moved};
use super::{CANCELLED, question, read_changes, reply, target};
use crate::thread::commands::CommandContext;
use crate::thread::{Fault, changes};

/// Returns what to tell the user.
pub async fn undo(paths: &[PathBuf], has_yes: bool, context: &CommandContext<'_>) -> Result<String, Fault> {
    let Some(target) = target::find(Direction::Undo, context).await? else {
        return Ok("There is nothing to undo.".to_owned());
    };
    let turn = target.began.turn;
    let mut changes = read_changes(turn, context).await?;
    changes.keep_within(paths);
    changes.drop_git_work();
    let cwd = &context.view.cwd;
    if changes.paths.is_empty() {
        let heading = format!("No change of the last turn is known at {}.", path_list(paths, cwd));
        return Ok(reply::with_items(heading, &changes, &Moved::default(), cwd));
    }
    let Some(declined) = question::confirm(&mut changes, has_yes, context).await? else {
        return Ok(CANCELLED.to_owned());
    };
    let side = changes.side;
    let commit: Commit = Box::new(move |ledger, made, disk| ledger.note_undo(turn, side, made, disk));
    let Some(mut moved) = files::go(&changes, Way::Back, commit, context).await? else {
        return Ok(CANCELLED.to_owned());
    };
    moved.fates.extend(declined);

    let reached = moved.reached();
    if reached.is_empty() {
        return Ok(reply::with_items(
            "No file was changed.".to_owned(),
            &changes,
            &moved,
            cwd,
        ));
    }
    let names = path_list(&reached, cwd);
    tell_model(
        format!("The user has undone what you last changed in {names}."),
        context,
    )
    .await;
    let noted = context
        .thread
        .with_ledger(move |ledger, disk| ledger.note_taken_back(turn, &reached, disk));
    warn_if_unstored(noted.await);
    let heading =
        "Undid a part of the last turn. The conversation stays as it is, and `/redo PATH` brings a file back.";
    Ok(reply::with_items(heading.to_owned(), &changes, &moved, cwd))
}

/// Returns what to tell the user.
pub async fn redo(paths: &[PathBuf], context: &CommandContext<'_>) -> Result<String, Fault> {
    let cwd = &context.view.cwd;
    let wanted = paths.to_vec();
    let replaced = context
        .thread
        .with_ledger(move |ledger, disk| ledger.replaced(&wanted, disk));
    let replaced = replaced.await?;
    if replaced.is_empty() {
        return Ok(format!("No undo has replaced anything at {}.", path_list(paths, cwd)));
    }
    let mut all = Moved::default();
    for (undo, changes) in replaced {
        let Some(moved) = bring_back(undo, &changes, context).await? else {
            all.notes.push("The rest was cancelled.".to_owned());
            break;
        };
        all.fates.extend(moved.fates);
        all.notes.extend(moved.notes);
    }
    all.notes.dedup();
    let reached = all.reached();
    let mut heading = "No file is as it was before its undo.";
    if !reached.is_empty() {
        heading = "Brought back what an undo had replaced. The conversation stays as it is.";
        let names = path_list(&reached, cwd);
        tell_model(
            format!("The user has brought back an earlier version of {names}."),
            context,
        )
        .await;
    }
    Ok(reply::with_items(heading.to_owned(), &NetChanges::default(), &all, cwd))
}

/// A version that cannot be merged into its file is put beside it. `None` after a cancel.
async fn bring_back(undo: Undo, changes: &NetChanges, context: &CommandContext<'_>) -> Result<Option<Moved>, Fault> {
    let Some(mut moved) = go_forward(undo, changes, context).await? else {
        return Ok(None);
    };
    let reached = moved.reached();
    // Those of which this undo has nothing more to give.
    let mut passed = Vec::new();
    for (path, _) in moved.fates.iter().filter(|(_, fate)| matches!(fate, Fate::Kept(_))) {
        let version = &changes.paths[path].after;
        let Some(bytes) = version.content() else {
            passed.push(path.clone());
            continue;
        };
        let beside = name_beside(path, bytes);
        let mut creation = NetChanges::of_one(beside.clone(), Version::Absent, version.clone());
        if changes.side == Side::Copy {
            creation.side = Side::Copy;
        }
        let created = files::go(&creation, Way::Forward, files::no_commit(), context).await?;
        if created.is_some_and(|created| !created.reached().is_empty()) {
            let [old, new] = [path, &beside].map(|path| name(path, &context.view.cwd));
            moved
                .notes
                .push(format!("What {old} had before its undo is now in {new}."));
            passed.push(path.clone());
        }
    }
    let noted = context.thread.with_ledger(move |ledger, disk| {
        let noted = ledger.note_brought_back(undo, &reached, disk);
        ledger.note_taken_back(undo.id, &passed, disk).and(noted)
    });
    warn_if_unstored(noted.await);
    Ok(Some(moved))
}

/// If the turn itself is undone, this is a turn of its own, so that `/undo` can take it back.
async fn go_forward(undo: Undo, forward: &NetChanges, context: &CommandContext<'_>) -> Result<Option<Moved>, Fault> {
    let thread = context.thread;
    let standing = thread.with_ledger(Ledger::timeline).await?.standing;
    if standing.iter().any(|turn| turn.began.turn == undo.of_turn) {
        return files::go(forward, Way::Forward, files::no_commit(), context).await;
    }
    let turn = changes::begin(thread, &context.view.cwd, "/redo").await;
    let mut entries = vec![Entry::Side(forward.side)];
    let commit: Commit = Box::new(move |ledger, made, disk| {
        entries.extend(made.iter().cloned().map(Entry::Written));
        ledger.record(turn, &entries, disk)
    });
    let moved = files::go(forward, Way::Forward, commit, context).await;
    changes::end(thread, turn).await;
    moved
}

fn name_beside(path: &Path, content: &Content) -> PathBuf {
    path.with_added_extension(format!("undone-{:.8}", content.hash))
}

pub async fn tell_model(sentence: String, context: &CommandContext<'_>) {
    let stored = context
        .thread
        .with_ledger(move |ledger, disk| ledger.add_untold(&sentence, disk));
    warn_if_unstored(stored.await);
}

/// The files have been changed by then, and the note waits in memory.
pub fn warn_if_unstored(stored: std::io::Result<()>) {
    if let Err(error) = stored {
        tracing::warn!(%error, "cannot store yet what an undo has done");
    }
}
