//! Writing session files, for agents that leave their history to us and for what pi's RPC cannot do.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::store::create_private;
use serde_json::{Value, json};

use super::{Choice, branch};
use crate::contract::{History, Opening, Snapshot};
use crate::pi_rpc::frames::HistoryEntry;

pub fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

/// The name that OMP and pi give the file of a thread that begins now.
pub fn file_name(id: &str) -> String {
    format!("{}_{id}.jsonl", now().replace([':', '.'], "-"))
}

/// `version` is that of the agent's format, or 1 for ours: entries with no ids, in order.
pub fn create(path: &Path, version: u32, id: &str, cwd: &Path, disk: Disk) -> io::Result<File> {
    create_private(&path.with_file_name(""), disk)?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    let header =
        json!({"type": "session", "version": version, "id": id, "timestamp": now(), "cwd": cwd.to_string_lossy()});
    file.write_all(format!("{header}\n").as_bytes())?;
    Ok(file)
}

/// A new file with another's entries.
pub fn copy(source: &Path, path: &Path, id: &str, cwd: &Path, disk: Disk) -> io::Result<()> {
    let mut entries = BufReader::new(File::open(source)?);
    let mut header = Vec::new();
    entries.read_until(b'\n', &mut header)?;
    let version = match branch::parse(&header) {
        Some(HistoryEntry::Session {
            version: Some(version), ..
        }) => version,
        _ => 1,
    };
    let mut file = create(path, version, id, cwd, disk)?;
    io::copy(&mut entries, &mut file)?;
    Ok(())
}

pub fn append(path: &Path, mut entry: Value, _: Disk) -> io::Result<()> {
    let mut file = File::options().read(true).append(true).open(path)?;
    let mut last = [b'\n'];
    file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
    if let Some(fields) = entry.as_object_mut() {
        fields.insert("timestamp".to_owned(), now().into());
    }
    // A crash may have left half a line.
    let separator = if last == *b"\n" { "" } else { "\n" };
    file.write_all(format!("{separator}{entry}\n").as_bytes())
}

pub fn rename(path: &Path, title: &str, disk: Disk) -> io::Result<()> {
    let active = branch::active(&Snapshot::take(path, disk)?)?;
    let mut entry = json!({"type": "session_info", "name": title});
    if let Some(leaf) = active.last().and_then(|leaf| leaf.id.as_deref()) {
        entry["id"] = uuid::Uuid::now_v7().to_string().into();
        entry["parentId"] = leaf.into();
    }
    append(path, entry, disk)
}

/// The last entry of a kind, or `HistoryEntry::Unknown` if there is none.
pub fn last(path: &Path, kind: &str, disk: Disk) -> io::Result<HistoryEntry> {
    let snapshot = Snapshot::take(path, disk)?;
    let active = branch::active(&snapshot)?;
    match active.iter().rfind(|position| position.kind == kind) {
        Some(position) => position.read(&snapshot),
        None => Ok(HistoryEntry::Unknown),
    }
}

/// Opens a thread whose history is ours to keep. Returns its file, and the choice that was stored before.
pub fn open(files: &super::HistoryFiles, opening: &Opening, cwd: &Path) -> io::Result<(PathBuf, Choice)> {
    let file = if let Some(file) = &opening.file {
        file.clone()
    } else {
        let file = files.sessions.join(format!("{}.jsonl", opening.thread));
        create(&file, 1, &opening.thread, cwd, files.disk)?;
        file
    };
    if let Some(title) = &opening.title {
        rename(&file, title, files.disk)?;
    }
    let snapshot = Snapshot::take(&file, files.disk)?;
    let choice = files.replay(&snapshot, cwd, &mut |_| false)?;
    Ok((file, choice))
}
