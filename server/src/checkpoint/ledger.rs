//! All that is stored of one thread's changes, in a folder of `checkpoints/`.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::{Change, Content, Mark, NetChanges, Timeline, TurnId};
use crate::disk::{Disk, about};
use crate::store::{Store, create_private, short_name};

/// Its name has the version of all that is in it.
const FOLDER: &str = "checkpoints/1";
const TIMELINE: &str = "timeline.jsonl";

/// What has happened in a turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Entry {
    /// By a call that has named its files.
    Written(Change),
    /// While a command ran.
    Found(Change),
    /// A sentence about what was not watched.
    LeftOut(String),
    Commit {
        id: String,
        subject: String,
    },
}

#[derive(Clone, PartialEq, Eq)]
pub struct Ledger {
    folder: PathBuf,
}

impl Ledger {
    pub fn of(store: &Store, thread: &str) -> Self {
        Self {
            folder: store.path().join(FOLDER).join(short_name(thread)),
        }
    }

    pub fn all(store: &Store, disk: Disk) -> Vec<Self> {
        let folders = disk.children(&store.path().join(FOLDER));
        folders.map(|folder| Self { folder }).collect()
    }

    /// Stores bytes, once however often they come. They are never in memory whole.
    pub fn keep(&self, mut bytes: impl Read, disk: Disk) -> io::Result<Content> {
        let objects = self.folder.join("objects");
        create_private(&objects, disk)?;
        let mut copy = NamedTempFile::new_in(&objects)?;
        let mut digest = Sha256::new();
        let mut size = 0;
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let length = bytes.read(&mut buffer)?;
            if length == 0 {
                break;
            }
            digest.update(&buffer[..length]);
            copy.write_all(&buffer[..length])?;
            size += length as u64;
        }
        let hash = hex::encode(digest.finalize());
        copy.persist(objects.join(&hash))?;
        Ok(Content { hash, size })
    }

    pub fn open(&self, content: &Content, _: Disk) -> io::Result<File> {
        File::open(self.folder.join("objects").join(&content.hash))
    }

    pub fn record(&self, turn: TurnId, entries: &[Entry], disk: Disk) -> io::Result<()> {
        append(&self.turn_file(turn), entries, disk)
    }

    /// What these turns have changed together. The oldest comes first.
    pub fn changes(&self, turns: &[TurnId], _: Disk) -> io::Result<NetChanges> {
        let mut changes = NetChanges::default();
        for turn in turns {
            for entry in read_lines(&self.turn_file(*turn))? {
                changes.add(entry);
            }
        }
        changes.drop_unchanged();
        Ok(changes)
    }

    pub fn mark(&self, mark: &Mark, disk: Disk) -> io::Result<()> {
        append(&self.folder.join(TIMELINE), std::slice::from_ref(mark), disk)
    }

    pub fn timeline(&self, _: Disk) -> io::Result<Timeline> {
        Ok(Timeline::of(read_lines(&self.folder.join(TIMELINE))?))
    }

    fn turn_file(&self, turn: TurnId) -> PathBuf {
        self.folder.join(format!("{turn}.jsonl"))
    }
}

/// Each line begins with its line break, so that one that a kill has torn takes no other with it.
fn append(path: &Path, values: &[impl Serialize], disk: Disk) -> io::Result<()> {
    let mut lines = Vec::new();
    for value in values {
        lines.push(b'\n');
        serde_json::to_writer(&mut lines, value)?;
    }
    create_private(&path.with_file_name(""), disk)?;
    let file = File::options().append(true).create(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(&lines)).map_err(about(path))
}

fn read_lines<T: DeserializeOwned>(path: &Path) -> io::Result<Vec<T>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        opened => opened.map_err(about(path))?,
    };
    let mut values = Vec::new();
    for line in BufReader::new(file).split(b'\n') {
        if let Ok(value) = serde_json::from_slice(&line?) {
            values.push(value);
        }
    }
    Ok(values)
}
