//! What applying would make of the user's files, as they are now.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_checkpoint::{Change, Entry, Ledger, Net, NetChanges, Version, look};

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
            Some(buffer) => ledger.with_unsaved(&net.before, &saved, buffer, disk)?,
            None => Some(saved.clone()),
        };
        let Some(before) = users else {
            let reason = "your editor has another text than the disk, so save or reload first";
            self.refused.insert(path.to_owned(), reason.to_owned());
            return Ok(());
        };
        let Some(after) = ledger.merged(&net.before, &before, &net.after, disk)? else {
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
