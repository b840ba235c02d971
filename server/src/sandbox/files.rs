//! The writes that the daemon makes for a runtime. A command may swap a link in at any moment, so none is followed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, unlinkat};
use rustix::io::Errno;

use crate::disk::Disk;

#[cfg(target_os = "linux")]
const ONLY_TO_PASS: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const ONLY_TO_PASS: OFlags = OFlags::RDONLY;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Missing {
    Make,
    Fail,
}

/// In place, so that the file keeps its mode. `real` has no link in it.
pub fn write(real: &Path, content: &[u8], _: Disk) -> io::Result<()> {
    let (folder, name) = open_parent(real, Missing::Make)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut file = File::from(openat(folder, name, flags, Mode::from_raw_mode(0o666))?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    file.set_len(0)?;
    file.write_all(content)
}

/// A file, or a link itself.
pub fn delete(real: &Path, _: Disk) -> io::Result<()> {
    let (folder, name) = open_parent(real, Missing::Fail)?;
    Ok(unlinkat(folder, name, AtFlags::empty())?)
}

fn open_parent(real: &Path, missing: Missing) -> io::Result<(OwnedFd, &OsStr)> {
    let (Some(parent), Some(name)) = (real.parent(), real.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let flags = ONLY_TO_PASS | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut folder = rustix::fs::open("/", flags, Mode::empty())?;
    for part in parent.iter().skip(1) {
        folder = match openat(&folder, part, flags, Mode::empty()) {
            Err(Errno::NOENT) if missing == Missing::Make => {
                // Another write may make it at the same moment, so only the opening has to succeed.
                let made = mkdirat(&folder, part, Mode::from_raw_mode(0o777));
                openat(&folder, part, flags, Mode::empty()).map_err(|error| made.err().unwrap_or(error))?
            }
            opened => opened?,
        };
    }
    Ok((folder, name))
}
