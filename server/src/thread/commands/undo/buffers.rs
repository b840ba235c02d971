//! The editor's side of going back: text that it has not saved counts as a change, and its buffers follow the files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use agent_client_protocol::v1::schema as wire;
use omp_acp_agents::contract::EditorRequest;
use omp_acp_base::disk::blocking;
use omp_acp_checkpoint as checkpoint;
use omp_acp_checkpoint::{Fate, NetChanges, Version, Way, restore};
use omp_acp_policy::limits;

use crate::thread::commands::CommandContext;

#[derive(Default)]
pub struct Buffers {
    /// The files that the editor has a text of.
    served: Vec<PathBuf>,
    /// Those whose text is neither what the turn has found nor what it has left.
    pub edited: BTreeSet<PathBuf>,
}

pub async fn read(changes: &NetChanges, context: &CommandContext<'_>) -> Buffers {
    let mut buffers = Buffers::default();
    if !context.attachment.client.services.read_text_file {
        return buffers;
    }
    // The editor is asked about a limited number, and first about those that it has shown.
    let mut files: Vec<_> = changes.files().collect();
    files.sort_by_key(|(_, net)| net.is_by_command);
    for (path, net) in files.into_iter().take(limits::UNDO_BUFFERS) {
        if !is_text_file(path).await {
            continue;
        }
        let Some(text) = editors_text(path, context).await else {
            continue;
        };
        buffers.served.push(path.clone());
        let versions = [net.before.clone(), net.after.clone()];
        let is_known = context.thread.with_ledger(move |ledger, disk| {
            let mut known = versions.iter().filter_map(|version| ledger.text(version, disk));
            known.any(|known| checkpoint::looks_like(&known, &text))
        });
        if !is_known.await {
            buffers.edited.insert(path.clone());
        }
    }
    buffers
}

/// An editor would read a link's target, and would send all of a large file.
async fn is_text_file(path: &Path) -> bool {
    let path = path.to_owned();
    blocking(move |disk| {
        let is_small = disk
            .plain_size(&path)
            .is_some_and(|size| size <= limits::UNDO_BUFFER_BYTES);
        is_small && disk.read(&path).is_ok_and(|bytes| std::str::from_utf8(&bytes).is_ok())
    })
    .await
}

async fn editors_text(path: &Path, context: &CommandContext<'_>) -> Option<String> {
    let request = EditorRequest::ReadFile(wire::ReadTextFileRequest::new("", path));
    let reply = context.attachment.editor.serve(request).await?.ok()?;
    let reply: wire::ReadTextFileResponse = serde_json::from_value(reply).ok()?;
    Some(reply.content)
}

/// Gives the editor the text of each restored file that it has. A cancel ends that, since the files are right already.
pub async fn bring_up_to_date(buffers: &Buffers, fates: &BTreeMap<PathBuf, Fate>, context: &CommandContext<'_>) {
    if !context.attachment.client.services.write_text_file {
        return;
    }
    for path in &buffers.served {
        if matches!(fates.get(path), Some(Fate::Restored)) && !context.cancel.is_cancelled() {
            write_through_editor(path, context).await;
        }
    }
}

async fn write_through_editor(path: &Path, context: &CommandContext<'_>) {
    let restored = look(path, context).await;
    let version = restored.clone();
    let Some(text) = context
        .thread
        .with_ledger(move |ledger, disk| ledger.text(&version, disk))
        .await
    else {
        return;
    };
    let request = EditorRequest::WriteFile(wire::WriteTextFileRequest::new("", path, text));
    let written = context.attachment.editor.serve(request);
    context.cancel.run_until_cancelled(written).await;

    // The editor has saved the file in its own way, with its line ends and its formatter.
    let saved = look(path, context).await;
    if saved == restored {
        return;
    }
    let changes = NetChanges::of_one(path.to_owned(), restored, saved);
    let again = context.thread.with_ledger(move |ledger, disk| {
        restore::apply(ledger, &changes, Way::Back, &BTreeSet::new(), || Ok(()), disk)
    });
    if let Err(error) = again.await {
        tracing::warn!(%error, "a restored file stays as the editor has saved it");
    }
}

async fn look(path: &Path, context: &CommandContext<'_>) -> Version {
    let path = path.to_owned();
    context
        .thread
        .with_ledger(move |ledger, disk| checkpoint::look(&path, ledger, disk))
        .await
}
