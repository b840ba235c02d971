//! What we store about a thread that the agent's own file does not hold. Several of our processes may share it.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::fs::File;
use std::path::{Path, PathBuf};
use std::{fs, io};

use omp_acp_policy::authority::Authority;
use omp_acp_policy::limits;
use omp_acp_policy::rules::Rules;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Choice, Store, write_whole};
use crate::disk::{Disk, about};

const VERSION: u32 = 1;
const USED: &str = "threads";
/// Threads that have had no turn, so that the record is all there is of them.
const UNUSED: &str = "unused";

/// Kept outside the agent's file, which a read-only runtime can write.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub mode: Authority,
    /// Chosen since the last turn, so not in the agent's file yet.
    pub chosen: Choice,
    /// Where the editor opened it. A command may have moved it since.
    pub cwd: String,
    /// `None` until it has had more than one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub directories: Option<Directories>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trust: Option<omp_acp_policy::trust::ThreadAnswer>,
    #[serde(default, skip_serializing_if = "Rules::is_empty")]
    pub rules: Rules,
    /// What nobody was there to allow since the last prompt. The agent's file lacks our note of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unanswered: Vec<String>,
    /// Whether the thread has had a turn, which is told by the record's folder.
    #[serde(skip)]
    pub is_used: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Directories {
    /// By `/add-dir`. They belong to the thread, and not to an editor.
    pub added: Vec<PathBuf>,
    /// All that its last turn had, for the list.
    pub last: Vec<PathBuf>,
}

impl Record {
    pub fn new(mode: Authority, cwd: &Path, is_used: bool) -> Self {
        Self {
            version: VERSION,
            mode,
            chosen: Choice::default(),
            cwd: cwd.to_string_lossy().into_owned(),
            directories: None,
            trust: None,
            rules: Rules::default(),
            unanswered: Vec::new(),
            is_used,
        }
    }
}

impl Store {
    fn thread_path(&self, folder: &str, thread: &str) -> PathBuf {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
        self.path()
            .join(folder)
            .join(format!("{}.json", utf8_percent_encode(thread, ESCAPED)))
    }

    /// A record that cannot be read gives the mode that can do no harm.
    pub fn record(&self, thread: &str, disk: Disk) -> Option<Record> {
        [USED, UNUSED].into_iter().find_map(|folder| {
            let (path, is_used) = (self.thread_path(folder, thread), folder == USED);
            let stored = path.exists().then(|| disk.read(&path).unwrap_or_default())?;
            let record = serde_json::from_slice(&stored)
                .ok()
                .filter(|record: &Record| record.version == VERSION);
            Some(Record {
                is_used,
                ..record.unwrap_or(Record::new(Authority::ReadOnly, Path::new(""), is_used))
            })
        })
    }

    /// Changes the stored record, or else `unstored`. It is moved once the thread has had a turn.
    pub fn change_record(
        &self,
        thread: &str,
        unstored: Record,
        change: impl FnOnce(&mut Record),
        disk: Disk,
    ) -> io::Result<Record> {
        let _lock = self.lock("records", disk)?;
        let is_used = unstored.is_used;
        let mut record = self.record(thread, disk).unwrap_or(unstored);
        change(&mut record);
        record.is_used |= is_used;
        let path = self.thread_path(if record.is_used { USED } else { UNUSED }, thread);
        write_whole(&path, &serde_json::to_vec(&record)?, disk)?;
        if record.is_used {
            remove(&self.thread_path(UNUSED, thread))?;
        }
        Ok(record)
    }

    pub fn remove_record(&self, thread: &str, disk: Disk) -> io::Result<()> {
        self.remove_backups(thread, disk)?;
        [USED, UNUSED]
            .iter()
            .try_for_each(|folder| remove(&self.thread_path(folder, thread)))
    }

    /// Our ids begin with the time, so the oldest come first.
    pub fn prune_unused(&self, disk: Disk) -> io::Result<()> {
        let mut paths: Vec<PathBuf> = disk.children(&self.path().join(UNUSED)).collect();
        paths.retain(|path| path.extension().is_some());
        paths.sort();
        paths
            .iter()
            .rev()
            .skip(limits::UNUSED_THREADS)
            .try_for_each(|path| remove(path))
    }

    /// The right to run a turn on the thread, until the file is closed. `None` while another process has it.
    pub fn try_lock_turn(&self, thread: &str, disk: Disk) -> io::Result<Option<File>> {
        let lock = self.lock_file(&short_name(thread), disk)?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            locked => Ok(locked.map(|()| Some(lock))?),
        }
    }

    pub(super) fn lock_file(&self, name: &str, disk: Disk) -> io::Result<File> {
        let path = self.folder("locks", disk)?.join(name);
        File::create(&path).map_err(about(&path))
    }
}

pub(super) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.map_err(about(path)),
    }
}

/// A file name for any text, such as an id that an agent chose.
pub fn short_name(text: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}
