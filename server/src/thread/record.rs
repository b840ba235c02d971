//! What we store about a thread that the agent's own file does not hold.

use std::io;
use std::path::PathBuf;

use omp_acp_policy::authority::Authority;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::runtime::Choice;
use crate::store::{self, Store};

const VERSION: u32 = 1;

/// Kept outside the agent's file, which a read-only runtime can write.
#[derive(Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub mode: Authority,
    /// Chosen since the last turn, so not in the agent's file yet.
    pub chosen: Choice,
}

fn path(store: &Store, thread: &str) -> io::Result<PathBuf> {
    const KEPT: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
    Ok(store.folder("threads")?.join(format!("{}.json", utf8_percent_encode(thread, KEPT))))
}

/// A record that cannot be understood gives the mode that can do no harm.
pub fn read(store: &Store, thread: &str) -> io::Result<Option<Record>> {
    match std::fs::read(path(store, thread)?) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => {
            let record = serde_json::from_slice(&bytes?).ok().filter(|record: &Record| record.version == VERSION);
            Ok(record.or(Some(Record { version: VERSION, mode: Authority::ReadOnly, chosen: Choice::default() })))
        }
    }
}

pub fn write(store: &Store, thread: &str, mode: Authority, chosen: Choice) -> io::Result<()> {
    store::write_whole(&path(store, thread)?, &serde_json::to_vec(&Record { version: VERSION, mode, chosen })?)
}

pub fn delete(store: &Store, thread: &str) -> io::Result<()> {
    match std::fs::remove_file(path(store, thread)?) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
