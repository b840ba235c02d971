//! `/undo` and `/redo`: a step in the history, and the files that go with it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use agent_client_protocol::v1::schema as wire;
use omp_acp_policy::profile::Profile;

use super::Context;
use crate::contract::{Direction, EditorRequest};
use crate::disk::blocking;
use crate::store::{Backup, FileChange, Version, backup};
use crate::thread::Fault;
use crate::util::code_span;

/// What one turn has done to files, by our copies.
#[derive(Default)]
struct Changes {
    /// The calls that there are copies of.
    calls: Vec<String>,
    /// `None` for a file that something else has changed between two of the calls.
    files: BTreeMap<PathBuf, Option<Span>>,
}

/// A file at two moments.
struct Span {
    from: Version,
    to: Version,
}

struct Wording {
    verb: &'static str,
    done: &'static str,
    last_line: &'static str,
}

fn wording(direction: Direction) -> Wording {
    match direction {
        Direction::Undo => Wording {
            verb: "undo",
            done: "Took back",
            last_line: "Commands are not undone. `/redo` returns to that turn.",
        },
        Direction::Redo => Wording {
            verb: "redo",
            done: "Put back",
            last_line: "Commands are not run again.",
        },
    }
}

/// Returns what to tell the user. A cancel changes nothing, unless the step has been taken: then it is finished.
pub async fn run(direction: Direction, context: &Context<'_>) -> Result<String, Fault> {
    let threads = &context.thread.threads;
    let client = &context.attachment.client;
    let Wording { verb, done, last_line } = wording(direction);
    let nothing = format!("There is nothing to {verb}.");
    let Some(file) = context.view.file.clone() else {
        return Ok(nothing);
    };
    let searched = file.clone();
    let found = threads.history(client, move |history| history.find_step(&searched, direction));
    let Some(step) = found.await? else { return Ok(nothing) };

    let store = threads.pool.host.store.clone();
    let id = context.thread.id.clone();
    let entries = step.entries.clone();
    let changes = blocking(move |disk| combine(backup::of_entries(&store, &id, &entries, disk))).await;
    if Profile::of_mode(context.view.settings.mode).is_gated && !changes.files.is_empty() {
        return Ok(format!(
            "That turn changed files, and this mode changes none. Switch to Ask, then /{verb}."
        ));
    }
    let paths: Vec<PathBuf> = changes.files.keys().cloned().collect();
    let Some(buffers) = context.cancel.run_until_cancelled(read_buffers(paths, context)).await else {
        return Ok("Cancelled. Nothing was changed.".to_owned());
    };

    let mut lines = vec![format!("{done} the turn {}.\n", code_span(&step.prompt))];
    let uncopied = step.writes.iter().filter(|call| !changes.calls.contains(call)).count();
    let taken = threads.history(client, move |history| history.take_step(&file, &step));
    taken.await?;
    for (path, span) in changes.files {
        let restored = match span {
            Some(span) => restore(&path, span.towards(direction), buffers.get(&path), context).await,
            None => Err("something else changed it during that turn".to_owned()),
        };
        let name = code_span(&path.strip_prefix(&context.view.cwd).unwrap_or(&path).to_string_lossy());
        lines.push(match restored {
            Ok(()) => format!("- Restored {name}."),
            Err(why) => format!("- Kept {name}: {why}."),
        });
    }
    if uncopied > 0 {
        lines.push(format!(
            "- Kept the files of {uncopied} of its writes: there is no copy of them."
        ));
    }
    lines.push(format!("\n{last_line}"));
    Ok(lines.join("\n"))
}

impl Span {
    fn towards(self, direction: Direction) -> Self {
        match direction {
            Direction::Redo => self,
            Direction::Undo => Self {
                from: self.to,
                to: self.from,
            },
        }
    }
}

/// Each file from before its first change to after its last.
fn combine(backups: impl Iterator<Item = Backup>) -> Changes {
    let mut changes = Changes::default();
    for backup in backups {
        changes.calls.push(backup.call);
        for FileChange { path, before, after } in backup.files {
            if before == after && after != Version::Unknown {
                continue;
            }
            let from = match changes.files.remove(&path) {
                None => Some(before),
                Some(Some(earlier)) if earlier.to == before => Some(earlier.from),
                Some(_) => None,
            };
            changes.files.insert(path, from.map(|from| Span { from, to: after }));
        }
    }
    changes
}

/// The editor's text of each file that it serves.
async fn read_buffers(paths: Vec<PathBuf>, context: &Context<'_>) -> BTreeMap<PathBuf, String> {
    let mut buffers = BTreeMap::new();
    if !context.attachment.client.services.read_text_file {
        return buffers;
    }
    for path in paths {
        if !matches!(read_stored(&path).await, Version::Text(_)) {
            continue;
        }
        let request = EditorRequest::ReadFile(wire::ReadTextFileRequest::new("", &path));
        if let Some(Ok(reply)) = context.attachment.editor.serve(request).await
            && let Ok(reply) = serde_json::from_value::<wire::ReadTextFileResponse>(reply)
        {
            buffers.insert(path, reply.content);
        }
    }
    buffers
}

async fn read_stored(path: &Path) -> Version {
    let path = path.to_owned();
    blocking(move |disk| Version::read(&path, None, disk)).await
}

/// An `Err` says why the file is left as it is.
async fn restore(path: &Path, span: Span, buffer: Option<&String>, context: &Context<'_>) -> Result<(), String> {
    let Span { from, to } = span;
    if from == Version::Unknown || to == Version::Unknown {
        return Err("it is too large to have a copy".to_owned());
    }
    let stored = read_stored(path).await;
    let is_file_known = stored == from || stored == to;
    let is_buffer_known = buffer.is_none_or(|text| from.looks_like(text) || to.looks_like(text));
    if !is_file_known || !is_buffer_known {
        return Err("it has changed since".to_owned());
    }
    let editor_has_it = buffer.is_some() && context.attachment.client.services.write_text_file;
    if editor_has_it && let Version::Text(text) = &to {
        let request = EditorRequest::WriteFile(wire::WriteTextFileRequest::new("", path, text));
        // Whatever the editor makes of it, the file itself is written below.
        let written = context.attachment.editor.serve(request);
        context.cancel.run_until_cancelled(written).await;
    }
    let path = path.to_owned();
    let written = blocking(move |disk| to.write(&path, disk)).await;
    written.map_err(|error| error.to_string())
}
