//! What we store about a thread that the agent's own file does not hold. Several of our processes may share it.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_policy::authority::Authority;
use omp_acp_policy::limits;
use omp_acp_policy::rules::Rules;
use omp_acp_policy::trust::ThreadAnswer;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::files::remove;
use super::versioned::{self, Unusable};
use super::{Choice, Store, locks, short_name, write_whole};
use crate::disk::Disk;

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
    pub trust: Option<ThreadAnswer>,
    #[serde(default, skip_serializing_if = "Rules::is_empty")]
    pub rules: Rules,
    /// In dollars. The daemon's holds too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_cost: Option<f64>,
    #[serde(default, skip_serializing_if = "Spent::is_nothing")]
    pub spent: Spent,
    /// The thinking level that it had before it was given a model that has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_thinking: Option<String>,
    #[serde(flatten)]
    pub unseen: Unseen,
    /// Whether the thread has had a turn, which is told by the record's folder.
    #[serde(skip)]
    pub is_used: bool,
}

/// Dollars that the agent's file does not have, or for which it is not believed.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    pub by_subagents: f64,
    /// By all requests that have left its sandbox while it had a cap.
    pub from_sandbox: f64,
}

impl Spent {
    fn is_nothing(&self) -> bool {
        *self == Self::default()
    }
}

/// What has happened since the last prompt with no editor there to see it. The agent's file has none of it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Unseen {
    /// The actions that nobody was there to allow.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unanswered: Vec<String>,
    /// Why a turn or a job has ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub untold: Vec<String>,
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
            max_cost: None,
            spent: Spent::default(),
            earlier_thinking: None,
            unseen: Unseen::default(),
            is_used,
        }
    }
}

/// A record's file that is there and cannot be used. It is never written over.
struct UnusableRecord {
    path: PathBuf,
    cause: Unusable,
    is_used: bool,
}

impl UnusableRecord {
    /// What the thread goes by meanwhile: the mode that can do no harm.
    fn stand_in(&self) -> Record {
        Record::new(Authority::ReadOnly, Path::new(""), self.is_used)
    }

    /// A thread notes its directories by itself when it is opened or has a turn, and can go on without storing
    /// them. Any other change is the user's, who must learn that it is not stored.
    fn change(&self, change: impl FnOnce(&mut Record)) -> io::Result<Record> {
        let mut record = self.stand_in();
        change(&mut record);
        let notes_directories = !record.cwd.is_empty() || record.directories.is_some();
        if notes_directories {
            return Ok(Record {
                cwd: record.cwd,
                directories: record.directories,
                ..self.stand_in()
            });
        }
        let remedy = match self.cause {
            Unusable::OtherVersion(_) => "use the release that wrote the file, or delete it",
            Unusable::Damaged(_) | Unusable::Unread(_) => "mend or delete the file",
        };
        Err(io::Error::other(format!(
            "{}: {}. It is left as it is, and the thread is read-only until you {remedy}. \
             Deleting it resets the thread's settings and keeps its history",
            self.path.display(),
            self.cause
        )))
    }
}

impl Store {
    /// A record that cannot be used gives a read-only one.
    pub fn record(&self, thread: &str, disk: Disk) -> Option<Record> {
        match self.read_record(thread, disk) {
            Ok(record) => record,
            Err(unusable) => Some(unusable.stand_in()),
        }
    }

    /// Changes the stored record, or else `unstored`. It moves to `threads/` once the thread has had a turn.
    pub fn change_record(
        &self,
        thread: &str,
        unstored: Record,
        change: impl FnOnce(&mut Record),
        disk: Disk,
    ) -> io::Result<Record> {
        let _lock = self.lock("records", disk)?;
        let is_used = unstored.is_used;
        let mut record = match self.read_record(thread, disk) {
            Ok(stored) => stored.unwrap_or(unstored),
            Err(unusable) => return unusable.change(change),
        };
        change(&mut record);
        record.is_used |= is_used;
        let folder = if record.is_used { USED } else { UNUSED };
        write_whole(&self.record_path(folder, thread), &serde_json::to_vec(&record)?, disk)?;
        if record.is_used {
            remove(&self.record_path(UNUSED, thread))?;
        }
        Ok(record)
    }

    /// Takes back each "Trust in this thread" that was given in this folder or below it.
    pub fn drop_threads_trust(&self, folder: &Path, disk: Disk) -> io::Result<()> {
        let is_trusted_here = |answer: &mut ThreadAnswer| answer.trusted && answer.folder.starts_with(folder);
        for thread in [self.threads_in(UNUSED, disk), self.threads_in(USED, disk)].concat() {
            let Some(mut record) = self.record(&thread, disk) else {
                continue;
            };
            if record.trust.take_if(is_trusted_here).is_some() {
                self.change_record(&thread, record, |stored| stored.trust = None, disk)?;
            }
        }
        Ok(())
    }

    /// Removes all that we store about a thread.
    pub fn remove_record(&self, thread: &str, disk: Disk) -> io::Result<()> {
        remove(&self.record_path(USED, thread))?;
        remove(&self.record_path(UNUSED, thread))?;
        locks::remove_thread(self, &short_name(thread), disk)
    }

    /// Removes the oldest unused threads past the limit, and the locks of all threads that have no record.
    pub fn prune_unused(&self, disk: Disk) -> io::Result<()> {
        let mut unused = self.threads_in(UNUSED, disk);
        // Our ids begin with the time, so the oldest come first.
        unused.sort();
        for thread in unused.iter().rev().skip(limits::UNUSED_THREADS) {
            if self.read_record(thread, disk).is_ok() {
                remove(&self.record_path(UNUSED, thread))?;
            }
        }
        self.prune_locks(disk)
    }

    /// A lock stays behind if its thread is deleted during another process's turn, or by an earlier release.
    fn prune_locks(&self, disk: Disk) -> io::Result<()> {
        let mut left_over = locks::thread_names(self, disk);
        // In the order in which a record moves, so that one that moves meanwhile is seen.
        for folder in [UNUSED, USED] {
            for thread in self.threads_in(folder, disk) {
                left_over.remove(&short_name(thread));
            }
        }
        for name in left_over {
            locks::remove_thread(self, &name, disk)?;
        }
        Ok(())
    }

    fn read_record(&self, thread: &str, disk: Disk) -> Result<Option<Record>, UnusableRecord> {
        for folder in [USED, UNUSED] {
            let path = self.record_path(folder, thread);
            let is_used = folder == USED;
            // An id that is too long for a file name has no record, though reading it would give another error.
            if !disk.exists(&path) {
                continue;
            }
            match versioned::read(&path, VERSION, disk) {
                Ok(Some(record)) => return Ok(Some(Record { is_used, ..record })),
                Ok(None) => {}
                Err(cause) => return Err(UnusableRecord { path, cause, is_used }),
            }
        }
        Ok(None)
    }

    fn record_path(&self, folder: &str, thread: &str) -> PathBuf {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
        let name = utf8_percent_encode(thread, ESCAPED);
        self.path().join(folder).join(format!("{name}.json"))
    }

    /// The ids of the threads that have a record in this folder.
    fn threads_in(&self, folder: &str, disk: Disk) -> Vec<String> {
        let mut threads = Vec::new();
        for path in disk.children(&self.path().join(folder)) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if let Some(escaped) = name.strip_suffix(".json") {
                threads.push(percent_decode_str(escaped).decode_utf8_lossy().into_owned());
            }
        }
        threads
    }
}
