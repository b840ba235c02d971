//! Brings chosen changes into the user's files, and then the commits.
//!
//! What the user has is in the ledger before anything is written, and a file stops waiting only after that. So a kill
//! or a full disk at any point loses nothing of either side.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::util::path_list;
use omp_acp_checkpoint::{Change, Entry, Fate, Ledger, Net, NetChanges, Side, TurnId, Version, Way, restore};
use omp_acp_policy::confinement::Files;
use omp_acp_policy::limits;
use omp_acp_sandbox::Plan;

use super::selection::Protection;
use crate::thread::commands::{CommandContext, editor_files};
use crate::thread::copy::OpenCopy;
use crate::thread::{Fault, changes};

const EXECUTABLE: u32 = 0o111;

/// It is a turn of its own. Returns what to tell the user.
pub async fn run(chosen: NetChanges, copy: &OpenCopy, context: &CommandContext<'_>) -> Result<Vec<String>, Fault> {
    let turn = changes::begin(context.thread, &context.view.cwd, "/apply").await;
    let paths = chosen.paths.keys().cloned().collect();
    let lines = changes::exempting(context.thread, paths, write(turn, chosen, copy, context)).await;
    changes::end(context.thread, turn).await;
    lines
}

async fn write(
    turn: TurnId,
    mut chosen: NetChanges,
    copy: &OpenCopy,
    context: &CommandContext<'_>,
) -> Result<Vec<String>, Fault> {
    let refused = write_files(turn, &chosen, context).await?;
    let mut lines = Vec::new();
    let mut by_reason: BTreeMap<&String, Vec<&PathBuf>> = BTreeMap::new();
    for (path, reason) in &refused {
        if chosen.paths.remove(path).is_some_and(|net| net.is_file()) {
            by_reason.entry(reason).or_default().push(path);
        }
    }
    if chosen.files().next().is_some() {
        lines.push(format!(
            "Applied {}. `/undo` takes that back.",
            changes::count_files(&chosen)
        ));
    }
    for (reason, paths) in by_reason {
        lines.push(format!(
            "Not applied, because {reason}: {}.",
            path_list(paths, &context.view.cwd)
        ));
    }

    let ledger = context.thread.ledger();
    let delivered = copy.with(move |copy, disk| {
        copy.sandbox.note_applied(&chosen, disk)?;
        let protection = Protection::of(copy, disk);
        let delivered = copy.sandbox.deliver_commits(&|path| protection.is_plain(path), disk)?;
        let moves: Vec<Entry> = delivered.moves.into_iter().map(Entry::Ref).collect();
        ledger.record(turn, &moves, disk)?;
        Ok(delivered.notes)
    });
    lines.extend(delivered.await?);
    Ok(lines)
}

/// Returns the paths that go on waiting, each with the reason.
async fn write_files(
    turn: TurnId,
    chosen: &NetChanges,
    context: &CommandContext<'_>,
) -> Result<BTreeMap<PathBuf, String>, Fault> {
    let mut buffers = BTreeMap::new();
    for (path, _) in chosen.files().take(limits::UNDO_BUFFERS) {
        if let Some(text) = editor_files::read(path, context).await {
            buffers.insert(path.clone(), text);
        }
    }
    if context.cancel.is_cancelled() {
        let cancelled = |path: &PathBuf| (path.clone(), "it was cancelled".to_owned());
        return Ok(chosen.paths.keys().map(cancelled).collect());
    }
    let chosen = chosen.clone();
    let planned = context.thread.with_ledger(move |ledger, disk| {
        let plan = Plan::of(&chosen, &buffers, ledger, disk)?;
        let mut entries = vec![Entry::Side(Side::Applied)];
        entries.extend(
            plan.changes
                .paths
                .iter()
                .map(|(path, net)| written(path, &net.before, &net.after)),
        );
        ledger.record(turn, &entries, disk)?;
        Ok(plan)
    });
    let Plan {
        mut changes,
        saved,
        mut refused,
    } = planned.await.map_err(Fault::Restore)?;

    let for_editor: Vec<PathBuf> = changes
        .files()
        .take(limits::UNDO_BUFFERS)
        .map(|(path, _)| path.clone())
        .collect();
    for path in for_editor {
        if let Some(net) = changes.paths.get_mut(&path)
            && write_through_editor(turn, &path, net, &saved[&path], context).await
        {
            changes.paths.remove(&path);
        }
    }
    let fates = context.thread.with_ledger(move |ledger, disk| {
        restore::apply(
            ledger,
            &changes,
            Way::Forward,
            &restore::Unsaved::default(),
            |_| Ok(()),
            disk,
        )
    });
    for (path, fate) in fates.await.map_err(Fault::Copy)? {
        if let Fate::Kept(reason) = fate {
            refused.insert(path, reason);
        }
    }
    Ok(refused)
}

/// `earlier` is what the plan has found on the disk.
/// Returns whether the editor has saved it. Otherwise `net` is left as the change that the disk still needs.
async fn write_through_editor(
    turn: TurnId,
    path: &Path,
    net: &mut Net,
    earlier: &Version,
    context: &CommandContext<'_>,
) -> bool {
    if !editor_files::can_write(context) {
        return false;
    }
    let (named, planned) = (path.to_owned(), net.clone());
    let text = context
        .thread
        .with_ledger(move |ledger, disk| text_for_editor(&named, &planned, ledger, disk));
    let Some(text) = text.await else { return false };
    if editor_files::look(path, context).await != *earlier {
        return false;
    }
    let is_accepted = editor_files::write(path, text, context).await;
    let saved = editor_files::look(path, context).await;
    if is_accepted && saved != *earlier {
        // It has saved the file in its own way, perhaps with its formatter.
        let entry = written(path, &net.after, &saved);
        let recorded = context
            .thread
            .with_ledger(move |ledger, disk| ledger.record(turn, &[entry], disk));
        if let Err(error) = recorded.await {
            tracing::warn!(%error, "`/undo` will take a file that the editor has saved for one that has changed since");
        }
        return true;
    }
    if is_accepted || saved != *earlier {
        net.before = saved;
    }
    false
}

/// An editor changes only text, and follows links.
fn text_for_editor(path: &Path, net: &Net, ledger: &Ledger, disk: Disk) -> Option<String> {
    let Version::File { content, mode } = &net.after else {
        return None;
    };
    let keeps_mode = match &net.before {
        Version::File { mode: earlier, .. } => earlier == mode && ledger.text(&net.before, disk).is_some(),
        Version::Absent => mode & EXECUTABLE == 0 && mode & 0o044 != 0,
        _ => false,
    };
    let is_plain = net.before != net.after && content.size <= limits::UNDO_BUFFER_BYTES && disk.resolve(path) == path;
    let text = ledger.text(&net.after, disk).filter(|_| keeps_mode && is_plain)?;
    (!text.contains('\0')).then_some(text)
}

fn written(path: &Path, before: &Version, after: &Version) -> Entry {
    Entry::Written(Change {
        path: path.to_owned(),
        before: before.clone(),
        after: after.clone(),
    })
}
