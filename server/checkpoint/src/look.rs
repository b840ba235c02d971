//! Finding out what is at a path.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::fs::{
    File, Metadata, {self},
};
use std::io::{
    Read, Take, {self},
};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use omp_acp_base::disk::{Disk, Stamp};
use omp_acp_policy::limits;
use rustix::fs::OFlags;

use super::{Content, Ledger, Uncopied, Version};

const UNREADABLE: Version = Version::Uncopied(Uncopied::Unreadable);

/// What is at a path now, not following a last link. A file's content is kept in the ledger.
pub fn look(path: &Path, ledger: &Ledger, disk: Disk) -> Version {
    try_look(path, ledger, disk).unwrap_or(Version::Uncopied(Uncopied::Lost))
}

/// Like [`look`], with an error that says why a content could not be kept.
pub(super) fn try_look(path: &Path, ledger: &Ledger, disk: Disk) -> io::Result<Version> {
    look_with(path, |bytes| ledger.keep(bytes, disk))
}

/// Like [`look`], but keeps nothing, and so needs no room on the disk.
pub(super) fn look_only(path: &Path, _: Disk) -> Version {
    look_with(path, |bytes| Content::of(bytes, io::sink())).unwrap_or(UNREADABLE)
}

/// Editors differ from the disk in line ends, the byte order mark and the last newline.
pub fn looks_like(stored: &str, buffer: &str) -> bool {
    let stored_lines = stored.trim_start_matches('\u{feff}').lines();
    let buffer_lines = buffer.trim_start_matches('\u{feff}').lines();
    stored_lines.eq(buffer_lines)
}

/// Any other error leaves open whether something is there.
pub(super) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

pub(super) fn mode_of(found: &Metadata) -> u32 {
    found.mode() & 0o7777
}

fn look_with(path: &Path, read: impl FnOnce(Take<&File>) -> io::Result<Content>) -> io::Result<Version> {
    let found = match path.symlink_metadata() {
        Ok(found) => found,
        Err(error) if is_absent(&error) => return Ok(Version::Absent),
        Err(_) => return Ok(UNREADABLE),
    };
    if found.is_dir() {
        return Ok(Version::Folder { mode: mode_of(&found) });
    }
    if found.is_symlink() {
        return Ok(fs::read_link(path).map_or(UNREADABLE, |target| Version::Link { target }));
    }
    if !found.is_file() {
        return Ok(Version::Uncopied(Uncopied::Special));
    }
    if found.len() > limits::CHECKPOINT_FILE_BYTES {
        return Ok(Version::Uncopied(Uncopied::TooLarge));
    }
    // It may have become a link or a pipe by now.
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
    let Ok(file) = File::options().read(true).custom_flags(flags).open(path) else {
        return Ok(UNREADABLE);
    };
    let content = read((&file).take(limits::CHECKPOINT_FILE_BYTES))?;
    // What was read during a write may be something that the file never held.
    if Stamp::from(&found) != Stamp::from(&file.metadata()?) {
        return Ok(UNREADABLE);
    }
    Ok(Version::File {
        content,
        mode: mode_of(&found),
    })
}
