//! All that is stored of one thread's changes, in a folder of `checkpoints/`.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use omp_acp_base::disk::{Disk, about};
use omp_acp_base::store::{Store, create_private, short_name, write_whole};
use omp_acp_policy::limits;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::timeline::{follow, renames_since};
use super::{
    Change, Content, Mark, NetChanges, RefMove, Side, Timeline, TurnId, Uncopied, Version, backlog, old_copies, restore,
};

/// Its name has the version of all that is in it.
const FOLDER: &str = "checkpoints/1";
const TIMELINE: &str = "timeline.jsonl";
/// Numbers that add up to the room that the objects take, so that nobody has to list them.
const USAGE: &str = "usage";
const BLOCK_BYTES: u64 = 4096;
/// A smaller content is hashed before it is written.
const BUFFERED_BYTES: u64 = 1024 * 1024;

/// What has happened in a turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Entry {
    /// By a call that has named its files.
    Written(Change),
    /// While a command ran.
    Found(Change),
    /// From the copies of an earlier release, which have no modes.
    Adopted(Change),
    /// A sentence about what was not watched.
    LeftOut(String),
    Commit {
        id: String,
        subject: String,
    },
    /// Where the turn has made its changes, unless it is an ordinary one.
    Side(Side),
    Ref(RefMove),
}

impl Entry {
    fn change_mut(&mut self) -> Option<&mut Change> {
        match self {
            Self::Written(change) | Self::Found(change) | Self::Adopted(change) => Some(change),
            Self::LeftOut(_) | Self::Commit { .. } | Self::Side(_) | Self::Ref(_) => None,
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Ledger {
    /// The store's directory.
    state: PathBuf,
    folder: PathBuf,
}

impl Ledger {
    pub fn of(store: &Store, thread: &str) -> Self {
        Self {
            state: store.path().to_owned(),
            folder: store.path().join(FOLDER).join(short_name(thread)),
        }
    }

    pub fn all(store: &Store, disk: Disk) -> Vec<Self> {
        let folders = disk.children(&store.path().join(FOLDER));
        let ledgers = folders.map(|folder| Self {
            state: store.path().to_owned(),
            folder,
        });
        ledgers.collect()
    }

    /// Stores bytes, once however often they come. No more than [`BUFFERED_BYTES`] of them are in memory.
    pub fn keep(&self, mut bytes: impl Read, disk: Disk) -> io::Result<Content> {
        let mut start = Vec::new();
        let length = bytes.by_ref().take(BUFFERED_BYTES).read_to_end(&mut start)?;
        if (length as u64) < BUFFERED_BYTES {
            return self.keep_buffered(&start, disk);
        }
        let mut copy = self.new_object(disk)?;
        let content = Content::of(start.chain(bytes), &mut copy)?;
        self.put(&content, copy, disk)?;
        Ok(content)
    }

    /// Nothing is written if the ledger has these bytes already.
    fn keep_buffered(&self, bytes: &[u8], disk: Disk) -> io::Result<Content> {
        let content = Content::of_bytes(bytes);
        if !self.renew(&content, bytes, disk).unwrap_or(false) {
            let mut copy = self.new_object(disk)?;
            copy.write_all(bytes)?;
            self.put(&content, copy, disk)?;
        }
        Ok(content)
    }

    fn new_object(&self, disk: Disk) -> io::Result<NamedTempFile> {
        let objects = self.objects();
        create_private(&objects, disk)?;
        NamedTempFile::new_in(objects)
    }

    fn put(&self, content: &Content, copy: NamedTempFile, disk: Disk) -> io::Result<()> {
        if !self.has(content, disk) {
            append(&self.usage_file(), &[room_for(content.size)], disk)?;
        }
        copy.persist(self.objects().join(&content.hash))?;
        Ok(())
    }

    /// Notes that a content is in use, since those that are unused for longest go first. False if a crash has damaged it.
    fn renew(&self, content: &Content, bytes: &[u8], disk: Disk) -> io::Result<bool> {
        let file = self.open(content, disk)?;
        file.set_modified(SystemTime::now())?;
        let mut stored = Vec::with_capacity(bytes.len() + 1);
        file.take(BUFFERED_BYTES).read_to_end(&mut stored)?;
        Ok(stored == bytes)
    }

    pub fn has(&self, content: &Content, _: Disk) -> bool {
        let found = self.objects().join(&content.hash).metadata();
        found.is_ok_and(|found| found.len() == content.size)
    }

    pub fn open(&self, content: &Content, _: Disk) -> io::Result<File> {
        File::open(self.objects().join(&content.hash))
    }

    /// `None` unless it is a UTF-8 file of up to [`limits::TEXT_FILE_BYTES`].
    pub fn text(&self, version: &Version, disk: Disk) -> Option<String> {
        let content = version.content()?;
        if content.size > limits::TEXT_FILE_BYTES || !self.has(content, disk) {
            return None;
        }
        io::read_to_string(self.open(content, disk).ok()?).ok()
    }

    /// All or none, so that it can be tried again.
    pub fn record(&self, turn: TurnId, entries: &[Entry], disk: Disk) -> io::Result<()> {
        let path = self.turn_file(turn);
        let length = match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
            found => found.map_err(about(&path))?.len(),
        };
        let appended = append(&path, entries, disk);
        if appended.is_err() {
            // If this fails too, a change is recorded twice, and its file is kept as one that others have changed.
            File::options()
                .write(true)
                .open(&path)
                .and_then(|file| file.set_len(length))
                .ok();
        }
        appended
    }

    /// What these turns have changed together, by the paths of today. The oldest comes first.
    pub fn changes(&self, turns: &[TurnId], disk: Disk) -> io::Result<NetChanges> {
        backlog::flush(self, disk)?;
        let marks = read_lines(&self.folder.join(TIMELINE))?;
        let mut entries = Vec::new();
        for turn in turns {
            let mut of_turn: Vec<Entry> = read_lines(&self.turn_file(*turn))?;
            for (from, to) in renames_since(&marks, *turn) {
                for change in of_turn.iter_mut().filter_map(Entry::change_mut) {
                    follow(&mut change.path, from, to);
                }
            }
            entries.append(&mut of_turn);
        }
        old_copies::fill_in_modes(&mut entries, disk);

        let mut changes = NetChanges::default();
        for entry in entries {
            changes.add(entry);
        }
        changes.pair_moves();
        changes.drop_unchanged();
        for net in changes.paths.values_mut() {
            for version in [&mut net.before, &mut net.after] {
                if version.content().is_some_and(|content| !self.has(content, disk)) {
                    *version = Version::Uncopied(Uncopied::Lost);
                }
            }
        }
        Ok(changes)
    }

    pub(super) fn is_on_copy(&self, turn: TurnId, _: Disk) -> bool {
        let entries: Vec<Entry> = read_lines(&self.turn_file(turn)).unwrap_or_default();
        matches!(entries.first(), Some(Entry::Side(Side::Copy)))
    }

    pub fn mark(&self, mark: &Mark, disk: Disk) -> io::Result<()> {
        append(&self.folder.join(TIMELINE), std::slice::from_ref(mark), disk)
    }

    pub fn timeline(&self, _: Disk) -> io::Result<Timeline> {
        Ok(Timeline::of(read_lines(&self.folder.join(TIMELINE))?))
    }

    /// Removes all that is stored of the thread's changes, also by earlier releases.
    pub fn remove(&self, disk: Disk) -> io::Result<()> {
        backlog::forget(self);
        // Only a journal knows of the files that a killed undo has staged in the project.
        restore::recover_ledger(self, disk);
        old_copies::remove_all(
            &self.state,
            &self.folder.file_name().unwrap_or_default().to_string_lossy(),
            disk,
        )?;
        remove_folder(&self.folder, disk)
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    /// The folder of contents, each named by its hash.
    pub(super) fn objects(&self) -> PathBuf {
        self.folder.join("objects")
    }

    pub(super) fn turn_file(&self, turn: TurnId) -> PathBuf {
        self.folder.join(format!("{turn}.jsonl"))
    }

    /// Oldest first.
    pub(super) fn turn_files(&self, disk: Disk) -> Vec<PathBuf> {
        let mut files: Vec<PathBuf> = disk.children(&self.folder).collect();
        files.retain(|path| path.extension().is_some_and(|ending| ending == "jsonl") && !path.ends_with(TIMELINE));
        files.sort();
        files
    }

    pub(super) fn usage_file(&self) -> PathBuf {
        self.folder.join(USAGE)
    }

    /// About how many bytes of the disk the objects take.
    pub(super) fn usage(&self, _: Disk) -> io::Result<u64> {
        let sizes: Vec<u64> = read_lines(&self.usage_file())?;
        Ok(sizes.into_iter().fold(0, u64::saturating_add))
    }

    pub(super) fn set_usage(&self, bytes: u64, disk: Disk) -> io::Result<()> {
        write_whole(&self.usage_file(), bytes.to_string().as_bytes(), disk)
    }
}

/// It is no error if the folder is gone already.
pub(super) fn remove_folder(folder: &Path, _: Disk) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.map_err(about(folder)),
    }
}

pub(super) fn room_for(size: u64) -> u64 {
    size.max(1).next_multiple_of(BLOCK_BYTES)
}

/// The hashes of the contents that a turn's files had before and after it. No undo needs those in between.
pub(super) fn hashes_in(turn_file: &Path, _: Disk) -> io::Result<Vec<String>> {
    let mut changes = NetChanges::default();
    for entry in read_lines(turn_file)? {
        changes.add(entry);
    }
    let mut hashes = Vec::new();
    for net in changes.paths.values() {
        for content in [net.before.content(), net.after.content()].into_iter().flatten() {
            hashes.push(content.hash.clone());
        }
    }
    Ok(hashes)
}

/// Each line begins with its line break, so that one that a kill has torn takes no other with it.
pub fn append(path: &Path, values: &[impl Serialize], disk: Disk) -> io::Result<()> {
    let mut lines = Vec::new();
    for value in values {
        lines.push(b'\n');
        serde_json::to_writer(&mut lines, value)?;
    }
    create_private(&path.with_file_name(""), disk)?;
    let file = File::options().append(true).create(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(&lines)).map_err(about(path))
}

/// Of a file that [`append`] has written. A torn line is left out.
pub fn read_lines<T: DeserializeOwned>(path: &Path) -> io::Result<Vec<T>> {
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
