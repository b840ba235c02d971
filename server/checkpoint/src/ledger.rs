//! All that is stored of one thread's changes, in a folder of `checkpoints/`.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use omp_acp_base::disk::{Disk, about};
use omp_acp_base::store::{Store, create_private, remove, short_name, write_whole};
use omp_acp_policy::limits;
use tempfile::NamedTempFile;

use super::lines::{append, read_lines};
use super::timeline::{follow, is_unfinished, renames_since};
use super::{
    Content, Entry, Mark, NetChanges, Side, Timeline, TurnId, Uncopied, Version, backlog, entry, old_copies, restore,
};

/// Its name has the version of all that is in it.
const FOLDER: &str = "checkpoints/1";
const TIMELINE: &str = "timeline.jsonl";
/// Numbers that add up to the room that the objects take, so that nobody has to list them.
const USAGE: &str = "usage";
/// Sentences for the model, about files that have gone back while its conversation has not.
const UNTOLD: &str = "untold";
const BLOCK_BYTES: u64 = 4096;
/// A smaller content is hashed before it is written.
const BUFFERED_BYTES: u64 = 1024 * 1024;

#[derive(Clone, PartialEq, Eq)]
pub struct Ledger {
    /// The store's directory.
    state: PathBuf,
    folder: PathBuf,
}

impl Ledger {
    pub fn of(store: &Store, thread: &str) -> Self {
        Self::named(store, &short_name(thread))
    }

    pub(super) fn named(store: &Store, name: &str) -> Self {
        Self {
            state: store.path().to_owned(),
            folder: store.path().join(FOLDER).join(name),
        }
    }

    pub(super) fn name(&self) -> String {
        self.folder
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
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

    /// Reads all of it.
    pub(super) fn is_intact(&self, content: &Content, disk: Disk) -> bool {
        let found = self.open(content, disk).and_then(|file| Content::of(file, io::sink()));
        found.is_ok_and(|found| found == *content)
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
        backlog::append(&self.turn_file(turn), entries, disk)
    }

    /// For what has happened already. After an error the entries wait in memory, and count all the same.
    pub fn record_or_keep(&self, turn: TurnId, entries: &[Entry], disk: Disk) -> io::Result<()> {
        let file = self.turn_file(turn);
        if entries.is_empty() {
            return Ok(());
        }
        if backlog::waiting_bytes(&file) > limits::UNSTORED_BYTES {
            let sentence = "Some changes are left out, since they could not be stored.";
            backlog::append_or_keep(&file, &[Entry::LeftOut(sentence.to_owned())], disk)?;
        }
        backlog::append_or_keep(&file, entries, disk)
    }

    /// What these turns have changed together, by the paths of today. The oldest comes first.
    pub fn changes(&self, turns: &[TurnId], disk: Disk) -> io::Result<NetChanges> {
        let marks = self.marks(disk)?;
        let mut entries = Vec::new();
        for turn in turns {
            let mut of_turn: Vec<Entry> = backlog::read(&self.turn_file(*turn), disk)?;
            for (from, to) in renames_since(&marks, *turn) {
                for path in of_turn.iter_mut().filter_map(Entry::path_mut) {
                    follow(path, from, to);
                }
            }
            // A copy knows by itself what has changed in it.
            if is_unfinished(&marks, *turn) && !is_on_copy(&of_turn) {
                let sentence = "A turn is still running, or omp-acp was killed during it. It may have changed more.";
                of_turn.push(Entry::LeftOut(sentence.to_owned()));
            }
            entries.append(&mut entry::standing(of_turn));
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
        is_on_copy(&entries)
    }

    pub fn mark(&self, mark: &Mark, disk: Disk) -> io::Result<()> {
        backlog::append(&self.timeline_file(), std::slice::from_ref(mark), disk)
    }

    /// For what happens anyway. If it cannot be stored, it waits in memory and counts all the same.
    pub fn mark_or_keep(&self, mark: &Mark, disk: Disk) {
        if let Err(error) = backlog::append_or_keep(&self.timeline_file(), std::slice::from_ref(mark), disk) {
            tracing::warn!("cannot store the time of a turn yet: {error}");
        }
    }

    pub fn timeline(&self, disk: Disk) -> io::Result<Timeline> {
        Ok(Timeline::of(self.marks(disk)?))
    }

    pub(super) fn marks(&self, disk: Disk) -> io::Result<Vec<Mark>> {
        backlog::read(&self.timeline_file(), disk)
    }

    /// The model is to get this sentence with its next prompt.
    pub fn add_untold(&self, sentence: &str, disk: Disk) -> io::Result<()> {
        backlog::append_or_keep(&self.untold_file(), &[sentence], disk)
    }

    pub fn untold(&self, disk: Disk) -> io::Result<Vec<String>> {
        backlog::read(&self.untold_file(), disk)
    }

    pub fn clear_untold(&self, _: Disk) -> io::Result<()> {
        backlog::forget(&self.untold_file());
        remove(&self.untold_file())
    }

    /// Removes all that is stored of the thread's changes, also by earlier releases.
    pub fn remove(&self, disk: Disk) -> io::Result<()> {
        backlog::forget(&self.folder);
        // Only a journal knows of the files that a killed undo has staged in the project.
        restore::recover_ledger(self, disk);
        old_copies::remove_all(&self.state, &self.name(), disk)?;
        remove_folder(&self.folder, disk)
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    /// The folder of contents, each named by its hash.
    pub(super) fn objects(&self) -> PathBuf {
        self.folder.join("objects")
    }

    pub(super) fn state(&self) -> &Path {
        &self.state
    }

    pub(super) fn timeline_file(&self) -> PathBuf {
        self.folder.join(TIMELINE)
    }

    pub(super) fn untold_file(&self) -> PathBuf {
        self.folder.join(UNTOLD)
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

fn is_on_copy(entries: &[Entry]) -> bool {
    matches!(entries.first(), Some(Entry::Side(Side::Copy)))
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

/// The hashes of the contents that an undo of a turn needs. Those between two of its own changes are not among them.
pub(super) fn hashes_in(turn_file: &Path, _: Disk) -> io::Result<Vec<String>> {
    let mut changes = NetChanges::default();
    for entry in read_lines(turn_file)? {
        changes.add(entry);
    }
    let mut hashes = Vec::new();
    for net in changes
        .paths
        .values()
        .chain(changes.held.values().map(|held| &held.net))
    {
        for (before, after) in net.stretches(restore::Way::Forward) {
            for content in [before.content(), after.content()].into_iter().flatten() {
                hashes.push(content.hash.clone());
            }
        }
    }
    Ok(hashes)
}
