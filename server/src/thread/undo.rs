//! `/undo` and `/redo`: a step in the history, and the files that go with it.

use omp_acp_policy::profile::Profile;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use agent_client_protocol::v1::schema as wire;

use super::{Attachment, Fault, Thread, View};
use crate::contract::{Direction, EditorRequest};
use crate::disk::blocking;
use crate::store::{self, Backup, FileChange, Version};
use crate::util::code_span;

impl Thread {
    /// Returns what to tell the user.
    pub(super) async fn step(
        &self,
        direction: Direction,
        attachment: &Attachment,
        view: &View,
    ) -> Result<String, Fault> {
        let (threads, client) = (&self.threads, &attachment.client);
        let (verb, done) = if direction == Direction::Undo {
            ("undo", "Took back")
        } else {
            ("redo", "Put back")
        };
        let file = view.file.clone();
        let found = threads.history(client, move |history| {
            file.map_or(Ok(None), |file| {
                history.find_step(&file, direction).map(|step| step.zip(Some(file)))
            })
        });
        let Some((step, file)) = found.await? else {
            return Ok(format!("There is nothing to {verb}."));
        };
        let (store, id, entries) = (threads.pool.host.store.clone(), self.id.clone(), step.entries.clone());
        let (calls, changes) =
            blocking(move |disk| combine(store::backup::of_entries(&store, &id, &entries, disk))).await;
        if Profile::of_mode(view.settings.mode).is_gated && !changes.is_empty() {
            return Ok(format!(
                "That turn changed files, and this mode changes none. Switch to Ask, then /{verb}."
            ));
        }
        let mut said = format!("{done} the turn {}.\n\n", code_span(&step.prompt));
        let unkept = step.writes.iter().filter(|call| !calls.contains(call)).count();
        threads
            .history(client, move |history| history.take_step(&file, &step))
            .await?;
        for (path, versions) in changes {
            let restored = match (versions, direction) {
                (Some((before, after)), Direction::Undo) => restore(&path, after, before, attachment).await,
                (Some((before, after)), Direction::Redo) => restore(&path, before, after, attachment).await,
                (None, _) => Err("something else changed it during that turn".to_owned()),
            };
            let name = code_span(&path.strip_prefix(&view.cwd).unwrap_or(&path).to_string_lossy());
            said += &restored.map_or_else(
                |why| format!("- Kept {name}: {why}.\n"),
                |()| format!("- Restored {name}.\n"),
            );
        }
        if unkept > 0 {
            said += &format!("- Kept the files of {unkept} of its writes: there is no copy of them.\n");
        }
        Ok(said
            + match direction {
                Direction::Undo => "\nCommands are not undone. `/redo` returns to that turn.",
                Direction::Redo => "\nCommands are not run again.",
            })
    }
}

/// Each file before its first change and after its last. `None` if it was also changed in between.
type Changes = BTreeMap<PathBuf, Option<(Version, Version)>>;

/// Also returns the calls that there are copies of.
fn combine(backups: impl Iterator<Item = Backup>) -> (Vec<String>, Changes) {
    let (mut calls, mut changes) = (Vec::new(), Changes::new());
    for Backup { call, files, .. } in backups {
        calls.push(call);
        for FileChange { path, before, after } in files
            .into_iter()
            .filter(|file| file.before != file.after || file.after == Version::Unknown)
        {
            let combined = match changes.remove(&path) {
                None => Some((before, after)),
                Some(earlier) => earlier
                    .filter(|(_, last)| *last == before)
                    .map(|(first, _)| (first, after)),
            };
            changes.insert(path, combined);
        }
    }
    (calls, changes)
}

/// An `Err` says why the file is left as it is.
async fn restore(path: &Path, from: Version, to: Version, attachment: &Attachment) -> Result<(), String> {
    if [&from, &to].contains(&&Version::Unknown) {
        return Err("it is too large to have a copy".to_owned());
    }
    let services = attachment.client.services;
    let serve = async |is_offered: bool, request| {
        if is_offered {
            attachment.editor.serve(request).await?.ok()
        } else {
            None
        }
    };
    let (read, owned) = (wire::ReadTextFileRequest::new("", path), path.to_owned());
    let stored = blocking(move |disk| Version::read(&owned, None, disk)).await;
    let buffer = serve(
        services.read_text_file && matches!(stored, Version::Text(_)),
        EditorRequest::ReadFile(read),
    )
    .await;
    let buffer = buffer
        .and_then(|reply| serde_json::from_value::<wire::ReadTextFileResponse>(reply).ok())
        .map(|reply| reply.content);
    let is_known = |version: &Version| *version == from || *version == to;
    if !is_known(&stored)
        || buffer
            .as_ref()
            .is_some_and(|text| !from.looks_like(text) && !to.looks_like(text))
    {
        return Err("it has changed since".to_owned());
    }
    if let Version::Text(text) = &to {
        let write = wire::WriteTextFileRequest::new("", path, text);
        serve(
            services.write_text_file && buffer.is_some(),
            EditorRequest::WriteFile(write),
        )
        .await;
    }
    let path = path.to_owned();
    blocking(move |disk| to.write(&path, disk))
        .await
        .map_err(|error| error.to_string())
}
