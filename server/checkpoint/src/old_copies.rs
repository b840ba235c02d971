//! The copies that earlier releases made around each `write` and `edit`, in `undo/`. None is made any more.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, Stamp};
use omp_acp_base::store::{Store, remove, short_name};
use serde::Deserialize;

use super::{Change, Entry, Ledger, TurnId, Uncopied, Version};

const VERSION: u32 = 1;
const FOLDER: &str = "undo";
const DEFAULT_MODE: u32 = 0o644;

#[derive(Deserialize)]
struct OldCall {
    version: u32,
    call: String,
    files: Vec<OldChange>,
}

#[derive(Deserialize)]
struct OldChange {
    path: PathBuf,
    before: OldVersion,
    after: OldVersion,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum OldVersion {
    Absent,
    Text(String),
    Bytes(Vec<u8>),
    /// Too large, or no plain file.
    Unknown,
}

impl Ledger {
    /// Records the thread's old copies of these history entries under `turn`, unless that has a record already.
    /// Returns the ids of their calls.
    pub fn adopt_copies(
        &self,
        store: &Store,
        thread: &str,
        entries: &[String],
        turn: TurnId,
        disk: Disk,
    ) -> io::Result<Vec<String>> {
        let wanted: HashSet<OsString> = entries.iter().map(|entry| short_name(entry).into()).collect();
        let mut calls = Vec::new();
        let mut adopted = Vec::new();
        for path in files_named(store.path(), &short_name(thread), disk) {
            let without_json = path.with_extension("");
            if !without_json.extension().is_some_and(|entry| wanted.contains(entry)) {
                continue;
            }
            let Some(old) = read(&path) else { continue };
            calls.push(old.call);
            for change in old.files {
                if change.before != change.after || change.after == OldVersion::Unknown {
                    adopted.push(Entry::Adopted(change.adopt(self, disk)?));
                }
            }
        }
        if !adopted.is_empty() && !disk.exists(&self.turn_file(turn)) {
            self.record(turn, &adopted, disk)?;
        }
        Ok(calls)
    }
}

impl OldChange {
    fn adopt(self, ledger: &Ledger, disk: Disk) -> io::Result<Change> {
        // A change of content went through a last link, but a deletion did not.
        let is_edit = self.before != OldVersion::Absent && self.after != OldVersion::Absent;
        Ok(Change {
            path: without_links(&self.path, is_edit),
            before: self.before.adopt(ledger, disk)?,
            after: self.after.adopt(ledger, disk)?,
        })
    }
}

impl OldVersion {
    fn adopt(self, ledger: &Ledger, disk: Disk) -> io::Result<Version> {
        let bytes = match self {
            Self::Absent => return Ok(Version::Absent),
            Self::Unknown => return Ok(Version::Uncopied(Uncopied::TooLarge)),
            Self::Text(text) => text.into_bytes(),
            Self::Bytes(bytes) => bytes,
        };
        Ok(Version::File {
            content: ledger.keep(bytes.as_slice(), disk)?,
            mode: DEFAULT_MODE,
        })
    }
}

/// Gives each adopted file the mode that it was next seen with: by a later change, or else now.
/// So a mode that was never stored does not read as a change.
pub(super) fn fill_in_modes(entries: &mut [Entry], disk: Disk) {
    if !entries.iter().any(|entry| matches!(entry, Entry::Adopted(_))) {
        return;
    }
    let mut next_modes = HashMap::new();
    for entry in entries.iter_mut().rev() {
        match entry {
            Entry::Written(change) | Entry::Found(change) => {
                if let Version::File { mode, .. } = change.before {
                    next_modes.insert(change.path.clone(), mode);
                }
            }
            Entry::Adopted(change) => {
                let seen = next_modes
                    .get(&change.path)
                    .copied()
                    .or_else(|| present_mode(&change.path, disk));
                for version in [&mut change.before, &mut change.after] {
                    if let Version::File { mode, .. } = version {
                        *mode = seen.unwrap_or(DEFAULT_MODE);
                    }
                }
            }
            _ => {}
        }
    }
}

/// `name` is the thread's [`short_name`].
pub(super) fn remove_all(state: &Path, name: &str, disk: Disk) -> io::Result<()> {
    for path in files_named(state, name, disk) {
        remove(&path)?;
    }
    Ok(())
}

fn present_mode(path: &Path, disk: Disk) -> Option<u32> {
    let found = Stamp::at(path, disk).ok()?;
    found.kind.is_file().then_some(found.mode)
}

/// Resolves as much of a path as exists.
fn without_links(path: &Path, follows_last: bool) -> PathBuf {
    for start in path.ancestors().skip(usize::from(!follows_last)) {
        if let Ok(mut real) = start.canonicalize() {
            real.extend(path.components().skip(start.components().count()));
            return real;
        }
    }
    path.to_owned()
}

/// Each is named `TIME.THREAD.ENTRY.json`, so the oldest come first.
fn files_named(state: &Path, name: &str, disk: Disk) -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> = disk.children(&state.join(FOLDER)).collect();
    files.retain(|path| {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        file_name.split('.').nth(1) == Some(name)
    });
    files.sort();
    files
}

fn read(path: &Path) -> Option<OldCall> {
    let file = BufReader::new(File::open(path).ok()?);
    let old: OldCall = serde_json::from_reader(file).ok()?;
    (old.version == VERSION).then_some(old)
}
