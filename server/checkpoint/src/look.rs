//! Finding out what is at a path.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::fs::{self, File};
use std::io::{self, Read, Take};
use std::path::Path;

use omp_acp_base::disk::{Disk, Stamp};
use omp_acp_base::folder::{is_absent, open_file};
use omp_acp_policy::limits;

use super::{Content, Ledger, Uncopied, Version};

const UNREADABLE: Version = Version::Uncopied(Uncopied::Unreadable);

/// What is at a path now, not following a last link. A file's content is kept in the ledger.
pub fn look(path: &Path, ledger: &Ledger, disk: Disk) -> Version {
    try_look(path, ledger, disk).unwrap_or(Version::Uncopied(Uncopied::Lost))
}

/// Like [`look`], with an error that says why a content could not be kept.
pub(super) fn try_look(path: &Path, ledger: &Ledger, disk: Disk) -> io::Result<Version> {
    look_with(path, disk, |bytes| ledger.keep(bytes, disk))
}

/// Like [`look`], but keeps nothing, and so needs no room on the disk.
pub fn look_only(path: &Path, disk: Disk) -> Version {
    look_with(path, disk, |bytes| Content::of(bytes, io::sink())).unwrap_or(UNREADABLE)
}

/// Editors differ from the disk in line ends, the byte order mark and the last newline.
pub fn looks_like(stored: &str, buffer: &str) -> bool {
    let stored_lines = stored.trim_start_matches('\u{feff}').lines();
    let buffer_lines = buffer.trim_start_matches('\u{feff}').lines();
    stored_lines.eq(buffer_lines)
}

/// An editor's text with the line ends and the byte order mark that its file has on the disk.
pub fn as_saved(buffer: &str, stored: &str) -> String {
    let mut text = buffer.to_owned();
    if stored.contains("\r\n") {
        text = text.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    if stored.starts_with('\u{feff}') && !text.starts_with('\u{feff}') {
        text.insert(0, '\u{feff}');
    }
    text
}

fn look_with(path: &Path, disk: Disk, read: impl FnOnce(Take<&File>) -> io::Result<Content>) -> io::Result<Version> {
    let found = match Stamp::at(path, disk) {
        Ok(found) => found,
        Err(error) if is_absent(&error) => return Ok(Version::Absent),
        Err(_) => return Ok(UNREADABLE),
    };
    if found.kind.is_dir() {
        return Ok(Version::Folder { mode: found.mode });
    }
    if found.kind.is_symlink() {
        return Ok(fs::read_link(path).map_or(UNREADABLE, |target| Version::Link { target }));
    }
    if !found.kind.is_file() {
        return Ok(Version::Uncopied(Uncopied::Special));
    }
    if found.size > limits::CHECKPOINT_FILE_BYTES {
        return Ok(Version::Uncopied(Uncopied::TooLarge));
    }
    let Ok((file, _)) = open_file(path, disk) else {
        return Ok(UNREADABLE);
    };
    let content = read((&file).take(limits::CHECKPOINT_FILE_BYTES))?;
    // What was read during a write may be something that the file never held.
    if found != Stamp::of(&file)? {
        return Ok(UNREADABLE);
    }
    Ok(Version::File {
        content,
        mode: found.mode,
    })
}
