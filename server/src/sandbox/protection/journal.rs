//! What the next daemon needs if this one is killed while a command runs.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::snapshot::Snapshot;
use crate::disk::Disk;
use crate::store::{self, versioned};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub directories: Vec<OsString>,
    /// Protected whatever their names.
    pub leads: Vec<OsString>,
    /// The user's protected paths. One that a mount holds needs no snapshot.
    pub accepted: Vec<(OsString, Option<Snapshot>)>,
}

impl Record {
    pub fn new(directories: Vec<OsString>, leads: Vec<OsString>, accepted: Vec<(OsString, Option<Snapshot>)>) -> Self {
        Self {
            version: VERSION,
            directories,
            leads,
            accepted,
        }
    }
}

/// One file, whose name says whether anything runs.
pub struct Journal {
    running: PathBuf,
    idle: PathBuf,
    is_running: bool,
}

impl Journal {
    pub fn new(folder: &Path) -> Self {
        Self {
            running: folder.join("running.json"),
            idle: folder.join("idle.json"),
            is_running: false,
        }
    }

    pub fn path(&self) -> &Path {
        if self.is_running { &self.running } else { &self.idle }
    }

    /// The record of a daemon that ended while something ran. It stays until the journal is set to idle.
    pub fn interrupted(&mut self, disk: Disk) -> Result<Option<Record>, versioned::Unusable> {
        self.is_running = disk.exists(&self.running);
        versioned::read(&self.running, VERSION, disk)
    }

    pub fn write(&self, record: &Record, disk: Disk) -> io::Result<()> {
        store::write_whole(self.path(), &serde_json::to_vec(record)?, disk)
    }

    pub fn set_running(&mut self, is_running: bool, _: Disk) -> io::Result<()> {
        if self.is_running != is_running {
            let to = if is_running { &self.running } else { &self.idle };
            rustix::fs::rename(self.path(), to)?;
            self.is_running = is_running;
        }
        Ok(())
    }
}
