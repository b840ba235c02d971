//! What one restore is to change, stored in the ledger until it is over. Its process holds a lock on the file.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, about};
use omp_acp_base::store::{create_private, remove};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::{Ledger, Version, any_path};

/// The endings of its name. A rename needs no room, so it also works once staging has filled the disk.
const STAGING: &str = "staging";
const COMMITTED: &str = "committed";

#[derive(Serialize, Deserialize)]
pub struct JournalEntry {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub from: Version,
    pub goal: Version,
    /// Where the goal waits, if it is a file or a link.
    #[serde(with = "any_path")]
    pub staged: PathBuf,
}

impl JournalEntry {
    /// No rename turns a folder into a file or a file into a folder: the old one must go first.
    pub fn is_swap(&self) -> bool {
        (self.from.is_folder() && self.goal.is_file()) || (self.from.is_file() && self.goal.is_folder())
    }
}

pub struct Journal {
    pub entries: Vec<JournalEntry>,
    path: PathBuf,
    locked: File,
}

impl Journal {
    pub fn begin(ledger: &Ledger, entries: Vec<JournalEntry>, disk: Disk) -> io::Result<Self> {
        create_private(ledger.folder(), disk)?;
        let path = ledger
            .folder()
            .join(format!("{}.{STAGING}", uuid::Uuid::now_v7().simple()));
        let locked = write_locked(&path, &entries).map_err(about(&path))?;
        Ok(Self { entries, path, locked })
    }

    /// Those whose process has ended, oldest first.
    pub fn abandoned(ledger: &Ledger, disk: Disk) -> Vec<Self> {
        let mut paths: Vec<PathBuf> = disk.children(ledger.folder()).collect();
        paths.retain(|path| has_ending(path, STAGING) || has_ending(path, COMMITTED));
        paths.sort();
        paths.into_iter().filter_map(Self::take_over).collect()
    }

    fn take_over(path: PathBuf) -> Option<Self> {
        let locked = File::open(&path).ok()?;
        locked.try_lock().ok()?;
        // Its process may have renamed or removed it after we opened it.
        if !path.exists() {
            return None;
        }
        let entries = serde_json::from_reader(BufReader::new(&locked)).ok()?;
        Some(Self { entries, path, locked })
    }

    pub fn is_committed(&self) -> bool {
        has_ending(&self.path, COMMITTED)
    }

    /// There is no way back from the commit, so a failure here stops nothing.
    pub fn mark_committed(&mut self, _: Disk) {
        let committed = self.path.with_extension(COMMITTED);
        match fs::rename(&self.path, &committed) {
            Ok(()) => self.path = committed,
            Err(error) => tracing::warn!("cannot rename {}: {error}", self.path.display()),
        }
    }

    /// Removes the staged files that are left, and then the journal.
    pub fn close(self, _: Disk) {
        let staged = self.entries.iter().filter(|entry| entry.goal.is_file());
        for path in staged.map(|entry| &entry.staged).chain([&self.path]) {
            if let Err(error) = remove(path) {
                tracing::warn!("cannot clean up after an undo: {error}");
            }
        }
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        // Closing is not enough: a child that is just being started shares the descriptor for a moment.
        let _ = self.locked.unlock();
    }
}

/// It is whole and locked before it has its name.
fn write_locked(path: &Path, entries: &[JournalEntry]) -> io::Result<File> {
    let mut file = NamedTempFile::new_in(path.with_file_name(""))?;
    file.as_file().lock()?;
    file.write_all(&serde_json::to_vec(entries)?)?;
    Ok(file.persist(path)?)
}

fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|found| found == ending)
}
