//! OMP inside works on a copy of its thread's file. What it adds there is checked, and appended to the real one.
//!
//! The header, which names the thread's directories, never comes out. Nor does any entry that could change what the
//! thread may do when it is next opened.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, FileId, Stamp};
use omp_acp_base::folder::Folder;
use omp_acp_base::store::{create_private, write_whole};
use omp_acp_checkpoint::Content;
use omp_acp_policy::limits;
use serde_json::{Map, Value, json};

use crate::pi_rpc::history::heading;

/// They hold the conversation, and choices among what the user has.
const CARRIED: &[&str] = &[
    "message",
    "custom_message",
    "compaction",
    "branch_summary",
    "reset_boundary",
    "label",
    "model_usage",
    "model_change",
    "thinking_level_change",
    "sampling_change",
    "service_tier_change",
    "ttsr_injection",
];
const CARRIED_CUSTOM: &[&str] = &["user_todo_edit"];
const BLOB_MARK: &[u8] = b"blob:sha256:";
const HASH_LETTERS: usize = 64;
const INNER_BLOBS: &str = "agent/blobs";
const INNER_THREADS: &str = "threads";
/// Plans are one folder below the long outputs.
const SIDE_FILES_DEPTH: usize = 3;

pub struct Mirror {
    /// The runtime's own folder, and its path inside.
    stored: Folder,
    inner_path: PathBuf,
    users_blobs: PathBuf,
    open: Option<Mirrored>,
    is_in_turn: bool,
}

struct Mirrored {
    real: PathBuf,
    /// In the runtime's folder.
    copy: PathBuf,
    ids: HashSet<String>,
    /// How far the copy has been read. OMP may also replace it.
    read: (Option<FileId>, u64),
    /// Of the real file, as we have left it.
    stamp: Option<Stamp>,
    title: Option<String>,
    /// The files beside the copy, as they were last carried.
    side_files: HashMap<PathBuf, Stamp>,
}

impl Mirror {
    pub fn new(stored: Folder, inner_path: PathBuf, users_blobs: PathBuf) -> Self {
        Self {
            stored,
            inner_path,
            users_blobs,
            open: None,
            is_in_turn: false,
        }
    }

    pub fn set_in_turn(&mut self, is_in_turn: bool) {
        self.is_in_turn = is_in_turn;
    }

    /// Returns the copy's path inside.
    pub fn copy_in(&mut self, real: PathBuf, disk: Disk) -> io::Result<PathBuf> {
        let bytes = std::fs::read(&real)?;
        let copy = Path::new(INNER_THREADS).join(real.file_name().unwrap_or_default());
        self.stored.write(&copy, &bytes)?;
        for hash in blobs_in(&bytes) {
            let inner = Path::new(INNER_BLOBS).join(hash);
            if !self.stored.has(&inner)
                && let Ok(blob) = disk.read(&self.users_blobs.join(hash))
            {
                self.stored.write(inner, blob)?;
            }
        }
        let mut side_files = HashMap::new();
        if let Ok(beside) = Folder::open(&real.with_extension(""), disk) {
            let inner = self.stored.make_folder(copy.with_extension(""))?;
            for (path, _) in side_files_in(&beside) {
                copy_file(&path, &beside, &inner)?;
                side_files.insert(path.clone(), inner.stamp_of(&path)?);
            }
        }
        let ids = entries_in(&bytes).filter_map(|entry| Some(entry.get("id")?.as_str()?.to_owned()));
        let inner_path = self.inner_path.join(&copy);
        self.open = Some(Mirrored {
            ids: ids.collect(),
            read: (Some(self.stored.stamp_of(&copy)?.id), bytes.len() as u64),
            stamp: disk.stamp(&real),
            title: heading::read(&real, crate::pi_rpc::history::Titles::Slot)?.title,
            real,
            copy,
            side_files,
        });
        Ok(inner_path)
    }

    pub fn carry_out(&mut self, title: Option<String>, disk: Disk) -> io::Result<()> {
        let Some(open) = self.open.as_mut().filter(|_| self.is_in_turn) else {
            return Ok(());
        };
        open.carry_entries(&self.stored, &self.users_blobs, disk)?;
        if let Ok(inner) = self.stored.folder(open.copy.with_extension("")) {
            open.carry_side_files(&inner, disk)?;
        }
        if let Some(title) = title.filter(|title| Some(title) != open.title.as_ref()) {
            heading::rename(&open.real, &title)?;
            open.title = Some(title);
        }
        open.stamp = disk.stamp(&open.real);
        Ok(())
    }

    /// The runtime has ended. If that was in a turn, what it had written by then is kept.
    pub fn close(&mut self, disk: Disk) {
        let is_as_left = self
            .open
            .as_ref()
            .is_some_and(|open| disk.stamp(&open.real) == open.stamp);
        if is_as_left && let Err(error) = self.carry_out(None, disk) {
            tracing::warn!(%error, "the end of a turn in the sandbox is not in its history");
        }
        self.open = None;
        for name in self.stored.names(limits::CARRIED_FILES).unwrap_or_default() {
            let _ = self.stored.remove_all(name);
        }
    }
}

impl Mirrored {
    fn carry_entries(&mut self, stored: &Folder, users_blobs: &Path, disk: Disk) -> io::Result<()> {
        let (mut file, stamp) = stored.file(&self.copy)?;
        let (known_file, mut start) = self.read;
        if known_file != Some(stamp.id) || stamp.size < start {
            start = 0;
        }
        if stamp.size - start > limits::CARRIED_HISTORY_BYTES {
            return Err(io::Error::other("the sandbox has written too much into it"));
        }
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(start))?;
        file.take(stamp.size - start).read_to_end(&mut bytes)?;
        bytes.truncate(memchr::memrchr(b'\n', &bytes).map_or(0, |last| last + 1));

        let mut new_ids = HashSet::new();
        let mut lines = Vec::new();
        for entry in entries_in(&bytes) {
            let is_known = |id: &str| self.ids.contains(id) || new_ids.contains(id);
            if let Some((id, entry)) = checked(entry, is_known) {
                new_ids.insert(id);
                serde_json::to_writer(&mut lines, &entry)?;
                lines.push(b'\n');
            }
        }
        for hash in blobs_in(&lines) {
            carry_blob(hash, stored, users_blobs, disk)?;
        }
        if !lines.is_empty() {
            append(&self.real, &lines)?;
        }
        self.ids.extend(new_ids);
        self.read = (Some(stamp.id), start + bytes.len() as u64);
        Ok(())
    }

    fn carry_side_files(&mut self, inner: &Folder, disk: Disk) -> io::Result<()> {
        let mut room = limits::CARRIED_HISTORY_BYTES;
        for (path, stamp) in side_files_in(inner) {
            let Some(left) = room.checked_sub(stamp.size) else {
                continue;
            };
            room = left;
            if self.side_files.get(&path) != Some(&stamp) {
                let beside = self.real.with_extension("");
                create_private(&beside, disk)?;
                copy_file(&path, inner, &Folder::open(&beside, disk)?)?;
                self.side_files.insert(path, stamp);
            }
        }
        Ok(())
    }
}

fn entries_in(bytes: &[u8]) -> impl Iterator<Item = Map<String, Value>> {
    let lines = bytes.split(|byte| *byte == b'\n');
    lines.filter_map(|line| {
        serde_json::from_str(&omp_acp_policy::framing::mend_surrogates(&String::from_utf8_lossy(
            line,
        )))
        .ok()
    })
}

/// A new entry's id, and what comes out of it. One of another kind only keeps its place in the conversation.
fn checked(entry: Map<String, Value>, is_known: impl Fn(&str) -> bool) -> Option<(String, Value)> {
    let text = |name: &str| entry.get(name).and_then(Value::as_str);
    let (kind, id) = (text("type")?, text("id")?.to_owned());
    if kind == "session" || is_known(&id) {
        return None;
    }
    let is_carried_custom = kind == "custom" && text("customType").is_some_and(|name| CARRIED_CUSTOM.contains(&name));
    if CARRIED.contains(&kind) || is_carried_custom {
        return Some((id, entry.into()));
    }
    let (parent, time) = (text("parentId"), text("timestamp"));
    let place =
        json!({"type": "custom", "customType": "left-in-sandbox", "id": id, "parentId": parent, "timestamp": time});
    Some((id, place))
}

/// All or nothing, so that it can be tried again.
fn append(path: &Path, lines: &[u8]) -> io::Result<()> {
    use std::os::unix::fs::FileExt;
    let mut file = File::options().read(true).append(true).open(path)?;
    let length = file.metadata()?.len();
    let mut last = [b'\n'];
    file.read_at(&mut last, length.saturating_sub(1))?;
    // A crash may have left half a line.
    let separator: &[u8] = if last == *b"\n" { b"" } else { b"\n" };
    file.write_all(&[separator, lines].concat())
        .or_else(|error| file.set_len(length).and(Err(error)))
}

/// The hashes of the images that these entries name.
fn blobs_in(bytes: &[u8]) -> impl Iterator<Item = &str> {
    let after_marks = memchr::memmem::find_iter(bytes, BLOB_MARK).map(|at| &bytes[at + BLOB_MARK.len()..]);
    let hashes = after_marks.filter_map(|rest| str::from_utf8(rest.get(..HASH_LETTERS)?).ok());
    hashes.filter(|hash| omp_acp_policy::repository::is_hex(hash))
}

/// All threads share the user's folder, so a blob gets in only under the hash of its bytes.
fn carry_blob(hash: &str, stored: &Folder, users_blobs: &Path, disk: Disk) -> io::Result<()> {
    let users = users_blobs.join(hash);
    if !disk.exists(&users)
        && let Ok(Some(bytes)) = stored.read(Path::new(INNER_BLOBS).join(hash), limits::TEXT_FILE_BYTES)
        && Content::of_bytes(&bytes).hash == hash
    {
        write_whole(&users, &bytes, disk)?;
    }
    Ok(())
}

/// The long outputs and the notes beside a history. A subagent's own history could be opened as a thread, so it stays.
fn side_files_in(top: &Folder) -> Vec<(PathBuf, Stamp)> {
    let mut found = Vec::new();
    let mut room = limits::CARRIED_FILES;
    let mut unlisted = vec![PathBuf::new()];
    while let Some(folder) = unlisted.pop() {
        let names = top
            .folder(&folder)
            .and_then(|opened| opened.names(room))
            .unwrap_or_default();
        room -= names.len();
        for path in names.into_iter().map(|name| folder.join(name)) {
            let is_text = path
                .extension()
                .is_some_and(|ending| ["log", "md", "txt"].iter().any(|known| ending == *known));
            match top.stamp_of(&path) {
                Ok(stamp) if stamp.kind.is_file() && is_text => found.push((path, stamp)),
                Ok(stamp) if stamp.kind.is_dir() && path.iter().count() < SIDE_FILES_DEPTH => unlisted.push(path),
                _ => {}
            }
        }
    }
    found
}

fn copy_file(path: &Path, from: &Folder, to: &Folder) -> io::Result<()> {
    let Ok((file, stamp)) = from.file(path) else {
        return Ok(());
    };
    to.write_with(path, |copy| io::copy(&mut (&file).take(stamp.size), copy).map(drop))
}
