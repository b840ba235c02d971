//! The editor's side of going back: text that it has not saved counts as a change, and its buffers follow the files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use omp_acp_checkpoint as checkpoint;
use omp_acp_checkpoint::restore::{self, Unsaved};
use omp_acp_checkpoint::{Fate, NetChanges, Way};
use omp_acp_policy::limits;

use crate::thread::commands::{CommandContext, editor_files};

#[derive(Default)]
pub struct Buffers {
    /// The files that the editor has a text of.
    served: Vec<PathBuf>,
    pub unsaved: Unsaved,
}

pub async fn read(changes: &NetChanges, context: &CommandContext<'_>) -> Buffers {
    let mut buffers = Buffers::default();
    buffers.unsaved.can_be_replaced = editor_files::can_write(context);
    // The editor is asked about a limited number, and first about those that it has shown.
    let mut files: Vec<_> = changes.files().collect();
    files.sort_by_key(|(_, net)| net.is_by_command);
    for (path, net) in files.into_iter().take(limits::UNDO_BUFFERS) {
        let Some(text) = editor_files::read(path, context).await else {
            continue;
        };
        buffers.served.push(path.clone());
        let versions = [net.before.clone(), net.after.clone()];
        let edited = context.thread.with_ledger(move |ledger, disk| {
            let mut known = versions.iter().filter_map(|version| ledger.text(version, disk));
            let is_known = known.any(|known| checkpoint::looks_like(&known, &text));
            (!is_known).then_some(text)
        });
        if let Some(text) = edited.await {
            buffers.unsaved.texts.insert(path.clone(), text);
        }
    }
    buffers
}

/// Gives the editor the text of each restored file that it has. A cancel ends that, since the files are right already.
pub async fn bring_up_to_date(buffers: &Buffers, fates: &BTreeMap<PathBuf, Fate>, context: &CommandContext<'_>) {
    if !editor_files::can_write(context) {
        return;
    }
    for path in &buffers.served {
        if matches!(fates.get(path), Some(Fate::Restored | Fate::Merged | Fate::Unchanged))
            && !context.cancel.is_cancelled()
        {
            write_through_editor(path, context).await;
        }
    }
}

async fn write_through_editor(path: &Path, context: &CommandContext<'_>) {
    let restored = editor_files::look(path, context).await;
    let version = restored.clone();
    let Some(text) = context
        .thread
        .with_ledger(move |ledger, disk| ledger.text(&version, disk))
        .await
    else {
        return;
    };
    editor_files::write(path, text, context).await;

    // The editor has saved the file in its own way, with its line ends and its formatter.
    let saved = editor_files::look(path, context).await;
    if saved == restored {
        return;
    }
    let changes = NetChanges::of_one(path.to_owned(), restored, saved);
    let again = context.thread.with_ledger(move |ledger, disk| {
        restore::apply(ledger, &changes, Way::Back, &Unsaved::default(), |_| Ok(()), disk)
    });
    if let Err(error) = again.await {
        tracing::warn!(%error, "a restored file stays as the editor has saved it");
    }
}
