//! What applying would make of the user's files, as they are now.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_checkpoint::{Change, Entry, Ledger, Net, NetChanges, Version, as_saved, look, looks_like};

use super::merge::{Merged, merge};

#[derive(Default)]
pub struct Plan {
    /// From what the user has, unsaved text too, to what they are to have.
    pub changes: NetChanges,
    /// What was on the disk when the plan was made.
    pub saved: BTreeMap<PathBuf, Version>,
    /// The files that go on waiting, each with the reason.
    pub refused: BTreeMap<PathBuf, String>,
}

impl Plan {
    /// `buffers` has the text that an editor has of a file. Nothing is written but to the ledger.
    pub fn of(
        waiting: &NetChanges,
        buffers: &BTreeMap<PathBuf, String>,
        ledger: &Ledger,
        disk: Disk,
    ) -> io::Result<Self> {
        let mut plan = Self::default();
        for (path, net) in &waiting.paths {
            plan.add(path, net, buffers.get(path), ledger, disk)?;
        }
        Ok(plan)
    }

    fn add(&mut self, path: &Path, net: &Net, buffer: Option<&String>, ledger: &Ledger, disk: Disk) -> io::Result<()> {
        let saved = look(path, ledger, disk);
        let users = match buffer {
            Some(buffer) => with_unsaved(&net.before, &saved, buffer, ledger, disk)?,
            None => Some(saved.clone()),
        };
        let Some(before) = users else {
            let reason = "your editor has another text than the disk, so save or reload first";
            self.refused.insert(path.to_owned(), reason.to_owned());
            return Ok(());
        };
        let Some(after) = merged(&net.before, &before, &net.after, ledger, disk)? else {
            let reason = match (&saved, &net.after) {
                (Version::Uncopied(reason), _) | (_, Version::Uncopied(reason)) => reason.to_string(),
                _ => "it conflicts with what you have changed".to_owned(),
            };
            self.refused.insert(path.to_owned(), reason);
            return Ok(());
        };
        self.saved.insert(path.to_owned(), saved);
        let path = path.to_owned();
        self.changes.add(Entry::Written(Change { path, before, after }));
        Ok(())
    }
}

/// The buffer, if it has all that was saved since the base. Otherwise it may lag behind its file, and this is `None`.
fn with_unsaved(
    base: &Version,
    saved: &Version,
    buffer: &str,
    ledger: &Ledger,
    disk: Disk,
) -> io::Result<Option<Version>> {
    let (Version::File { mode, .. }, Some(text)) = (saved, ledger.text(saved, disk)) else {
        return Ok(Some(saved.clone()));
    };
    if looks_like(&text, buffer) {
        return Ok(Some(saved.clone()));
    }
    let unsaved = Version::File {
        content: ledger.keep(as_saved(buffer, &text).as_bytes(), disk)?,
        mode: *mode,
    };
    let both = merged(base, saved, &unsaved, ledger, disk)?;
    Ok(both.filter(|both| *both == unsaved))
}

/// `None` on a conflict.
fn merged(
    base: &Version,
    users: &Version,
    other: &Version,
    ledger: &Ledger,
    disk: Disk,
) -> io::Result<Option<Version>> {
    let open = |version: &Version| ledger.open(version.content()?, disk).ok();
    Ok(match merge(base, users, other, open) {
        Merged::Users => Some(users.clone()),
        Merged::Copys => Some(other.clone()),
        Merged::Both { bytes, mode } => {
            let content = ledger.keep(&bytes[..], disk)?;
            Some(Version::File { content, mode })
        }
        Merged::Conflict => None,
    })
}
