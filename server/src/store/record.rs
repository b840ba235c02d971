//! What we store about a thread that the agent's own file does not hold.

use std::io;
use std::path::PathBuf;

use omp_acp_policy::authority::Authority;
use omp_acp_policy::limits;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::agent::Choice;
use crate::store::{self, Store};

const VERSION: u32 = 1;

#[derive(Clone, Copy)]
pub enum RecordFolder {
    Used,
    /// Threads that have had no turn, so that the record is all there is of them.
    Unused,
}

/// Kept outside the agent's file, which a read-only runtime can write.
#[derive(Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub mode: Authority,
    /// Chosen since the last turn, so not in the agent's file yet.
    pub chosen: Choice,
    pub cwd: String,
}

impl Record {
    pub fn new(mode: Authority, chosen: Choice, cwd: String) -> Self {
        Self { version: VERSION, mode, chosen, cwd }
    }
}

impl RecordFolder {
    fn folder(self, store: &Store) -> io::Result<PathBuf> {
        store.folder(match self {
            Self::Used => "threads",
            Self::Unused => "unused",
        })
    }

    fn path(self, store: &Store, thread: &str) -> io::Result<PathBuf> {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
        Ok(self.folder(store)?.join(format!("{}.json", utf8_percent_encode(thread, ESCAPED))))
    }

    /// A record that cannot be understood gives the mode that can do no harm.
    pub fn read(self, store: &Store, thread: &str) -> io::Result<Option<Record>> {
        let path = self.path(store, thread)?;
        if !path.exists() {
            return Ok(None);
        }
        let record =
            serde_json::from_slice(&std::fs::read(path)?).ok().filter(|record: &Record| record.version == VERSION);
        Ok(record.or(Some(Record::new(Authority::ReadOnly, Choice::default(), String::new()))))
    }

    pub fn write(self, store: &Store, thread: &str, record: &Record) -> io::Result<()> {
        store::write_whole(&self.path(store, thread)?, &serde_json::to_vec(record)?)
    }

    pub fn remove(self, store: &Store, thread: &str) -> io::Result<()> {
        match std::fs::remove_file(self.path(store, thread)?) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }
}

/// Our ids begin with the time, so the oldest come first.
pub fn prune_unused(store: &Store) -> io::Result<()> {
    let mut paths: Vec<PathBuf> =
        std::fs::read_dir(RecordFolder::Unused.folder(store)?)?.flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some());
    paths.sort();
    paths.iter().rev().skip(limits::UNUSED_THREADS).try_for_each(std::fs::remove_file)
}
