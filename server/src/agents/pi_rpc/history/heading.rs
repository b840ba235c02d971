//! The start of a session file: its title slot, its header and its first prompt.

use std::collections::HashMap;
use std::fs::{DirEntry, File};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use omp_acp_policy::limits::TITLE_BYTES;
use serde_json::{Value, json};

use super::Titles;
use super::branch::parse;
use super::replay::typed_text;
use crate::agent::Stored;
use crate::util::Locked;

/// OMP pads the title's line to this length, so that it can be replaced in place.
const SLOT_BYTES: usize = 256;
/// How far to look for the first prompt, which stands in for a missing title.
const FIRST_ENTRIES: usize = 64;

type Known = (SystemTime, u64, Option<Arc<Stored>>);

/// Headings that have been read, until their files change.
#[derive(Default)]
pub struct Headings(Mutex<HashMap<PathBuf, Known>>);

impl Headings {
    pub fn read_all(&self, files: impl Iterator<Item = DirEntry>, titles: Titles) -> Vec<Arc<Stored>> {
        let mut known = self.0.locked();
        let mut before = std::mem::take(&mut *known);
        known.extend(files.filter_map(|file| {
            let (path, metadata) = (file.path(), file.metadata().ok()?);
            let (modified, length) = (metadata.modified().ok()?, metadata.len());
            let unchanged = before.remove(&path).filter(|known| (known.0, known.1) == (modified, length));
            let heading = unchanged.unwrap_or_else(|| (modified, length, read(&path, titles).ok().map(Arc::new)));
            Some((path, heading))
        }));
        known.values().filter_map(|(_, _, heading)| heading.clone()).collect()
    }
}

pub fn read(path: &Path, titles: Titles) -> io::Result<Stored> {
    let damaged = || io::Error::other(format!("{} has no session header", path.display()));
    let file = File::open(path.is_file().then_some(path).ok_or_else(damaged)?)?;
    let updated = file.metadata()?.modified()?;
    let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
    let mut entries = lines.take(FIRST_ENTRIES).filter_map(|line| parse::<Value>(&line)).peekable();
    let slot = entries.next_if(|entry| entry["type"] == "title").unwrap_or_default();
    let header = entries.next().filter(|entry| entry["type"] == "session").ok_or_else(damaged)?;
    let field =
        |entry: &Value, name: &str| entry[name].as_str().filter(|text| !text.trim().is_empty()).map(str::to_owned);
    let named = if titles == Titles::Entry { last_name(path)? } else { None };
    let title = named
        .or(field(&slot, "title"))
        .or(field(&header, "title"))
        .or_else(|| entries.find_map(|entry| typed_text(&entry)));
    Ok(Stored {
        id: field(&header, "id").ok_or_else(damaged)?,
        cwd: field(&header, "cwd").ok_or_else(damaged)?.into(),
        file: path.to_owned(),
        title: title.map(|title| title[..title.floor_char_boundary(TITLE_BYTES)].to_owned()),
        updated,
    })
}

fn last_name(path: &Path) -> io::Result<Option<String>> {
    let lines = BufReader::new(File::open(path)?).split(b'\n').map_while(Result::ok);
    let entries = lines
        .filter(|line| memchr::memmem::find(line, b"\"session_info\"").is_some())
        .filter_map(|line| parse::<Value>(&line));
    Ok(entries
        .filter(|entry| entry["type"] == "session_info")
        .filter_map(|entry| entry["name"].as_str().map(str::to_owned))
        .last())
}

pub fn rename(path: &Path, title: &str) -> io::Result<()> {
    let mut file = File::options().read(true).write(true).open(path)?;
    let mut first = Vec::new();
    BufReader::new(&file).read_until(b'\n', &mut first)?;
    let has_slot = parse::<Value>(&first).is_some_and(|entry| entry["type"] == "title");
    if has_slot && first.len() == SLOT_BYTES {
        return file.write_all_at(slot(title).as_bytes(), 0);
    }
    let mut rewritten = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    rewritten.write_all(slot(title).as_bytes())?;
    file.seek(io::SeekFrom::Start(if has_slot { first.len() as u64 } else { 0 }))?;
    io::copy(&mut Read::by_ref(&mut file), &mut rewritten)?;
    rewritten.as_file().sync_all()?;
    rewritten.persist(path).map(drop).map_err(|lost| lost.error)
}

fn slot(title: &str) -> String {
    let now = super::journal::now();
    let line = |title: &str, pad: usize| {
        let (title, pad) = (json!(title), " ".repeat(pad));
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
