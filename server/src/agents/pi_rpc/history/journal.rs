//! Writing session files, for agents that leave their history to us and for what pi's RPC cannot do.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Choice, branch};
use crate::agents::pi_rpc::frames::Entry;
use crate::contract::{History, Opening, Snapshot};
use crate::disk::Disk;
use crate::store::create_private;

pub fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

/// `version` is that of the agent's format, or 1 for ours: entries with no ids, in order.
pub fn create(path: &Path, version: u32, id: &str, cwd: &Path, disk: Disk) -> io::Result<File> {
    create_private(&path.with_file_name(""), disk)?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    let header =
        json!({"type": "session", "version": version, "id": id, "timestamp": now(), "cwd": cwd.to_string_lossy()});
    file.write_all(format!("{header}\n").as_bytes()).map(|()| file)
}

/// A new file with another's entries.
pub fn copy(source: &Path, path: &Path, id: &str, cwd: &Path, disk: Disk) -> io::Result<()> {
    let mut entries = BufReader::new(File::open(source)?);
    let mut header = Vec::new();
    entries.read_until(b'\n', &mut header)?;
    let version = if let Some(Entry::Session { version, .. }) = branch::parse(&header) {
        version
    } else {
        None
    };
    io::copy(&mut entries, &mut create(path, version.unwrap_or(1), id, cwd, disk)?).map(drop)
}

pub fn append(path: &Path, mut entry: Value, _: Disk) -> io::Result<()> {
    let mut file = File::options().read(true).append(true).open(path)?;
    let mut last = [b'\n'];
    file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
    entry
        .as_object_mut()
        .map(|entry| entry.insert("timestamp".to_owned(), now().into()));
    // A crash may have left half a line.
    file.write_all(format!("{}{entry}\n", if last == *b"\n" { "" } else { "\n" }).as_bytes())
}

pub fn rename(path: &Path, title: &str, disk: Disk) -> io::Result<()> {
    let entry = match branch::active(&Snapshot::take(path, disk)?)?
        .pop()
        .and_then(|leaf| leaf.id)
    {
        Some(leaf) => {
            json!({"type": "session_info", "name": title, "id": uuid::Uuid::now_v7().to_string(), "parentId": leaf})
        }
        None => json!({"type": "session_info", "name": title}),
    };
    append(path, entry, disk)
}

/// The last entry of a kind.
pub fn last(path: &Path, kind: &str, disk: Disk) -> io::Result<Entry> {
    let snapshot = Snapshot::take(path, disk)?;
    branch::active(&snapshot)?
        .iter()
        .rfind(|position| position.kind == kind)
        .map_or(Ok(Entry::Unknown), |position| position.read(&snapshot))
}

/// Opens a thread whose history is ours to keep. Returns its file, and the choice that was stored before.
pub fn open(files: &super::Files, opening: &Opening, cwd: &Path) -> io::Result<(PathBuf, Choice)> {
    let file = opening
        .file
        .clone()
        .unwrap_or_else(|| files.sessions.join(format!("{}.jsonl", opening.thread)));
    if opening.file.is_none() {
        create(&file, 1, &opening.thread, cwd, files.disk)?;
    }
    opening
        .title
        .iter()
        .try_for_each(|title| rename(&file, title, files.disk))?;
    files
        .replay(&Snapshot::take(&file, files.disk)?, cwd, &mut |_| false)
        .map(|choice| (file, choice))
}
