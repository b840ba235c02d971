//! Files as they were around each `write` and `edit`, in `undo/`.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use omp_acp_policy::limits;
use serde::{Deserialize, Serialize};

use super::files::remove;
use super::{Store, short_name, write_whole};
use crate::disk::Disk;

const VERSION: u32 = 1;
const FOLDER: &str = "undo";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Version {
    Absent,
    Text(String),
    Bytes(Vec<u8>),
    /// Too large, or no plain file.
    Unknown,
}

#[derive(Serialize, Deserialize)]
pub struct FileChange {
    pub path: PathBuf,
    pub before: Version,
    pub after: Version,
}

#[derive(Serialize, Deserialize)]
pub struct Backup {
    /// The last entry of the conversation when the call ran, which says whose turn it was.
    pub entry: String,
    pub call: String,
    pub files: Vec<FileChange>,
}

#[derive(Serialize, Deserialize)]
struct Versioned {
    version: u32,
    #[serde(flatten)]
    backup: Backup,
}

impl Version {
    /// The file on disk, unless an editor has a `newer` text.
    pub fn read(path: &Path, newer: Option<&str>, disk: Disk) -> Self {
        let stored = match disk.read(path).map(String::from_utf8) {
            Ok(Ok(text)) => Self::Text(text),
            Ok(Err(other)) => return Self::Bytes(other.into_bytes()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::Absent,
            Err(_) => return Self::Unknown,
        };
        match newer {
            Some(text) if !stored.looks_like(text) => Self::Text(text.to_owned()),
            _ => stored,
        }
    }

    /// Editors differ from the disk in line ends, the byte order mark and the last newline.
    pub fn looks_like(&self, buffer: &str) -> bool {
        let Self::Text(text) = self else {
            return false;
        };
        let stored_lines = text.trim_start_matches('\u{feff}').lines();
        let buffer_lines = buffer.trim_start_matches('\u{feff}').lines();
        stored_lines.eq(buffer_lines)
    }

    pub fn write(&self, path: &Path, disk: Disk) -> io::Result<()> {
        match self {
            Self::Absent => remove(path),
            Self::Text(text) => disk.write(path, text.as_bytes()),
            Self::Bytes(bytes) => disk.write(path, bytes),
            Self::Unknown => Err(io::Error::other("it was too large to keep")),
        }
    }
}

/// Past the limits, the oldest backups are removed, whichever thread they belong to.
pub fn keep(store: &Store, thread: &str, backup: Backup, disk: Disk) -> io::Result<()> {
    let name = format!(
        "{}.{}.{}.json",
        uuid::Uuid::now_v7().simple(),
        short_name(thread),
        short_name(&backup.entry)
    );
    let json = serde_json::to_vec(&Versioned {
        version: VERSION,
        backup,
    })?;
    write_whole(&store.path().join(FOLDER).join(name), &json, disk)?;
    let mut bytes = 0;
    for (newer_count, path) in all_files(store, disk).iter().rev().enumerate() {
        bytes += path.metadata().map_or(0, |file| file.len());
        if newer_count >= limits::BACKUPS || bytes > limits::BACKUP_BYTES {
            remove(path)?;
        }
    }
    Ok(())
}

/// The backups that are still there for these entries of the conversation, oldest first.
pub fn of_entries(store: &Store, thread: &str, entries: &[String], disk: Disk) -> impl Iterator<Item = Backup> + use<> {
    let wanted: HashSet<OsString> = entries.iter().map(|entry| short_name(entry).into()).collect();
    let mut files = files_of(store, thread, disk);
    files.retain(|path| {
        let without_json = path.with_extension("");
        without_json.extension().is_some_and(|entry| wanted.contains(entry))
    });
    files.into_iter().filter_map(|path| read(&path))
}

pub(super) fn remove_all(store: &Store, thread: &str, disk: Disk) -> io::Result<()> {
    for path in files_of(store, thread, disk) {
        remove(&path)?;
    }
    Ok(())
}

fn files_of(store: &Store, thread: &str, disk: Disk) -> Vec<PathBuf> {
    let name = short_name(thread);
    let mut files = all_files(store, disk);
    files.retain(|path| path.to_string_lossy().contains(&name));
    files
}

/// Each is named `TIME.THREAD.ENTRY.json`, so the oldest come first.
fn all_files(store: &Store, disk: Disk) -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> = disk.children(&store.path().join(FOLDER)).collect();
    // One that is still being written has no extension.
    files.retain(|path| path.extension().is_some());
    files.sort();
    files
}

/// Not with `Disk::read`: a backup holds each file twice, and may be over that limit.
fn read(path: &Path) -> Option<Backup> {
    let bytes = fs::read(path).ok()?;
    let stored: Versioned = serde_json::from_slice(&bytes).ok()?;
    if stored.version != VERSION {
        return None;
    }
    Some(stored.backup)
}
