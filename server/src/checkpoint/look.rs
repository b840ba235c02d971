//! Finding out what is at a path.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use omp_acp_policy::limits;
use rustix::fs::OFlags;

use super::{Ledger, Uncopied, Version};
use crate::disk::{Disk, Stamp};

/// What is at a path now, not following a last link. A file's content is kept in the ledger.
pub fn look(path: &Path, ledger: &Ledger, disk: Disk) -> Version {
    let found = match path.symlink_metadata() {
        Ok(found) => found,
        Err(error) if is_absent(&error) => return Version::Absent,
        Err(_) => return Version::Uncopied(Uncopied::Unreadable),
    };
    if found.is_dir() {
        return Version::Folder { mode: mode_of(&found) };
    }
    if found.is_symlink() {
        return match fs::read_link(path) {
            Ok(target) => Version::Link { target },
            Err(_) => Version::Uncopied(Uncopied::Unreadable),
        };
    }
    if !found.is_file() {
        return Version::Uncopied(Uncopied::Special);
    }
    copy(path, ledger, disk).unwrap_or_else(Version::Uncopied)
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

fn copy(path: &Path, ledger: &Ledger, disk: Disk) -> Result<Version, Uncopied> {
    // It may have become a link or a pipe by now.
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let opened = File::options()
        .read(true)
        .custom_flags(flags.bits().cast_signed())
        .open(path);
    let file = opened.map_err(|_| Uncopied::Unreadable)?;
    let before = file.metadata().map_err(|_| Uncopied::Unreadable)?;
    if !before.is_file() {
        return Err(Uncopied::Special);
    }
    if before.len() > limits::CHECKPOINT_FILE_BYTES {
        return Err(Uncopied::TooLarge);
    }
    let bytes = io::Read::take(&file, limits::CHECKPOINT_FILE_BYTES);
    let content = ledger.keep(bytes, disk).map_err(|_| Uncopied::Lost)?;
    let after = file.metadata().map_err(|_| Uncopied::Unreadable)?;
    // A copy that was made during a write may be of something that the file never held.
    if Stamp::from(&before) != Stamp::from(&after) {
        return Err(Uncopied::Unreadable);
    }
    Ok(Version::File {
        content,
        mode: mode_of(&before),
    })
}
