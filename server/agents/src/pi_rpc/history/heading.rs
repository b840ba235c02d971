//! The start of a session file: its title slot, its header and its first prompt.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::collections::HashMap;
use std::fs::{DirEntry, File};
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

use omp_acp_base::disk::Stamp;
use omp_acp_base::util::{Locked, cut_title};
use serde_json::{Map, Value, json};

use super::Titles;
use super::branch::parse;
use super::replay::typed_text;
use crate::contract::Stored;
use crate::pi_rpc::frames::HistoryEntry;

/// OMP pads the title's line to this length, so that it can be replaced in place.
const SLOT_BYTES: usize = 256;
/// How far to look for the first prompt, which stands in for a missing title.
const FIRST_ENTRIES: usize = 64;

/// Headings that have been read, until their files change.
static CACHE: LazyLock<Mutex<HashMap<PathBuf, CachedHeading>>> = LazyLock::new(Mutex::default);

struct CachedHeading {
    stamp: Stamp,
    /// `None` for a file that could not be read.
    heading: Option<Arc<Stored>>,
}

/// Reads only the files that have changed since the last call, and forgets those that are not among `files`.
pub fn read_all(files: Vec<DirEntry>, titles: Titles) -> Vec<Arc<Stored>> {
    let mut known = CACHE.locked();
    let mut before = std::mem::take(&mut *known);
    for file in files {
        let Ok(metadata) = file.metadata() else { continue };
        let stamp = Stamp::from(&metadata);
        let path = file.path();
        let heading = match before.remove(&path) {
            Some(earlier) if earlier.stamp == stamp => earlier.heading,
            _ => read(&path, titles).ok().map(Arc::new),
        };
        known.insert(path, CachedHeading { stamp, heading });
    }
    known.values().filter_map(|file| file.heading.clone()).collect()
}

fn no_header(path: &Path) -> io::Error {
    io::Error::other(format!("{} has no session header", path.display()))
}

pub fn read(path: &Path, titles: Titles) -> io::Result<Stored> {
    if !path.is_file() {
        return Err(no_header(path));
    }
    let file = File::open(path)?;
    let updated = file.metadata()?.modified()?;
    let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
    let mut entries = lines
        .take(FIRST_ENTRIES)
        .filter_map(|line| parse::<HistoryEntry>(&line));
    let mut header = entries.next();
    let mut slot_title = None;
    if let Some(HistoryEntry::Title { title }) = header {
        slot_title = Some(title);
        header = entries.next();
    }
    let Some(HistoryEntry::Session {
        id,
        cwd,
        title: header_title,
        additional_directories,
        ..
    }) = header
    else {
        return Err(no_header(path));
    };
    if id.is_empty() || cwd.is_empty() {
        return Err(no_header(path));
    }
    let entry_title = match titles {
        Titles::Entry => last_name(path)?,
        Titles::Slot => None,
    };
    let candidates = [entry_title, slot_title, Some(header_title)];
    let given = candidates.into_iter().flatten().find(|title| !title.trim().is_empty());
    let title = given.or_else(|| entries.find_map(|entry| typed_text(&entry)));
    Ok(Stored {
        id,
        cwd: cwd.into(),
        more_directories: additional_directories,
        file: path.to_owned(),
        title: title.as_deref().map(cut_title),
        updated,
    })
}

/// The name in the file's last `session_info` entry that has one.
pub fn last_name(path: &Path) -> io::Result<Option<String>> {
    let mut last = None;
    for line in BufReader::new(File::open(path)?).split(b'\n').map_while(Result::ok) {
        // Searching is much cheaper than parsing every line.
        if memchr::memmem::find(&line, b"\"session_info\"").is_some()
            && let Some(HistoryEntry::SessionInfo { name: Some(name) }) = parse(&line)
        {
            last = Some(name);
        }
    }
    Ok(last)
}

pub fn rename(path: &Path, title: &str) -> io::Result<()> {
    let file = File::options().read(true).write(true).open(path)?;
    let mut first = Vec::new();
    BufReader::new(&file).read_until(b'\n', &mut first)?;
    let has_slot = matches!(parse(&first), Some(HistoryEntry::Title { .. }));
    if has_slot && first.len() == SLOT_BYTES {
        return file.write_all_at(slot(title).as_bytes(), 0);
    }
    let replaced = if has_slot { first.len() } else { 0 };
    copy_with_start(path, path, slot(title).as_bytes(), replaced)
}

/// Writes `destination`, which may be `source` itself, in one step.
pub fn copy_with_header(
    source: &Path,
    destination: &Path,
    change: impl FnOnce(&mut Map<String, Value>),
) -> io::Result<()> {
    let mut before_header = Vec::new();
    for line in BufReader::new(File::open(source)?).split(b'\n').take(FIRST_ENTRIES) {
        let line = line?;
        if let Some(HistoryEntry::Session { .. }) = parse(&line)
            && let Some(mut header) = parse::<Map<String, Value>>(&line)
        {
            let replaced = before_header.len() + line.len() + 1;
            change(&mut header);
            let start = [before_header, serde_json::to_vec(&header)?, b"\n".to_vec()].concat();
            return copy_with_start(source, destination, &start, replaced);
        }
        before_header.extend(line);
        before_header.push(b'\n');
    }
    Err(no_header(source))
}

/// Puts `start` in the place of the source's first bytes.
fn copy_with_start(source: &Path, destination: &Path, start: &[u8], replaced: usize) -> io::Result<()> {
    let mut rest = File::open(source)?;
    rest.seek(io::SeekFrom::Start(replaced as u64))?;
    let mut copy = tempfile::NamedTempFile::new_in(destination.with_file_name(""))?;
    copy.write_all(start)?;
    io::copy(&mut rest, &mut copy)?;
    copy.as_file().sync_all()?;
    copy.persist(destination).map_err(|failed| failed.error)?;
    Ok(())
}

/// OMP's title line, cut or padded to exactly `SLOT_BYTES`.
fn slot(title: &str) -> String {
    let now = super::journal::now();
    let line = |title: &str, pad: usize| {
        let title = json!(title);
        let pad = " ".repeat(pad);
        format!(
            "{{\"type\":\"title\",\"v\":1,\"title\":{title},\"source\":\"user\",\"updatedAt\":\"{now}\",\"pad\":\"{pad}\"}}\n"
        )
    };
    let mut title = title[..title.floor_char_boundary(SLOT_BYTES)].to_owned();
    while line(&title, 0).len() > SLOT_BYTES {
        title.pop();
    }
    line(&title, SLOT_BYTES - line(&title, 0).len())
}
