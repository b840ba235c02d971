//! What tells, without reading a file, whether it is still the same.

use std::fs::Metadata;
use std::hash::{Hash, Hasher};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{FileType, RawMode};
use serde::{Deserialize, Serialize};

use crate::disk::Disk;

const PERMISSION_BITS: u32 = 0o7777;
const SECOND: i64 = 1_000_000_000;
/// Well over one tick of the clock that stamps files.
const FINE_TICK: i64 = SECOND / 20;
/// The same on a file system that keeps whole seconds, or only every other one.
const COARSE_TICK: i64 = 2 * SECOND + FINE_TICK;

/// Differs whenever a file has been written or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredStamp", into = "StoredStamp")]
pub struct Stamp {
    pub id: FileId,
    pub kind: FileType,
    /// The permission bits.
    pub mode: u32,
    pub size: u64,
    pub modified_at: FileTime,
    pub changed_at: FileTime,
}

/// Without the names of its fields, since one is stored for each file of a project.
#[derive(Serialize, Deserialize)]
struct StoredStamp(u64, u64, RawMode, u32, u64, FileTime, FileTime);

/// The part of a [`Stamp`] that a write or a move leaves the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    device: u64,
    pub inode: u64,
}

/// Nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileTime(i64);

impl Stamp {
    /// Of what is at this path, not following a last link.
    pub fn at(path: &Path, _: Disk) -> io::Result<Self> {
        Ok(rustix::fs::lstat(path)?.into())
    }

    pub fn of(open: impl AsFd) -> io::Result<Self> {
        Ok(rustix::fs::fstat(open)?.into())
    }

    /// When the file was last written, moved or given other rights.
    pub fn changed(self) -> SystemTime {
        self.changed_at.into()
    }

    /// Whether a write after `now` could leave this stamp as it is, by falling into the same tick.
    pub fn is_racy(&self, now: FileTime) -> bool {
        !self.changed_at.is_surely_before(now)
    }
}

impl Hash for Stamp {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.id, self.size, self.changed_at).hash(hasher);
    }
}

impl From<Stamp> for StoredStamp {
    fn from(stamp: Stamp) -> Self {
        let FileId { device, inode } = stamp.id;
        let kind = stamp.kind.as_raw_mode();
        Self(
            device,
            inode,
            kind,
            stamp.mode,
            stamp.size,
            stamp.modified_at,
            stamp.changed_at,
        )
    }
}

impl From<StoredStamp> for Stamp {
    fn from(StoredStamp(device, inode, kind, mode, size, modified_at, changed_at): StoredStamp) -> Self {
        Self {
            id: FileId { device, inode },
            kind: FileType::from_raw_mode(kind),
            mode,
            size,
            modified_at,
            changed_at,
        }
    }
}

impl From<&Metadata> for Stamp {
    #[allow(clippy::cast_possible_truncation, reason = "a mode has 16 bits on macOS")]
    fn from(found: &Metadata) -> Self {
        Self {
            id: FileId {
                device: found.dev(),
                inode: found.ino(),
            },
            kind: FileType::from_raw_mode(found.mode() as RawMode),
            mode: found.mode() & PERMISSION_BITS,
            size: found.len(),
            modified_at: FileTime::new(found.mtime(), found.mtime_nsec()),
            changed_at: FileTime::new(found.ctime(), found.ctime_nsec()),
        }
    }
}

impl From<rustix::fs::Stat> for Stamp {
    #[allow(
        clippy::cast_possible_wrap,
        clippy::cast_sign_loss,
        clippy::unnecessary_cast,
        clippy::useless_conversion,
        reason = "the types of these fields differ between systems"
    )]
    fn from(found: rustix::fs::Stat) -> Self {
        Self {
            id: FileId {
                device: found.st_dev as u64,
                inode: found.st_ino,
            },
            kind: FileType::from_raw_mode(found.st_mode),
            mode: u32::from(found.st_mode) & PERMISSION_BITS,
            size: found.st_size.cast_unsigned(),
            modified_at: FileTime::new(found.st_mtime, found.st_mtime_nsec as i64),
            changed_at: FileTime::new(found.st_ctime, found.st_ctime_nsec as i64),
        }
    }
}

#[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
impl FileId {
    /// `None` if nothing is there, or the way to it has a link.
    pub fn at_real_path(path: &Path, disk: Disk) -> Option<Self> {
        let stamp = Stamp::at(path, disk).ok()?;
        if path.canonicalize().ok()? != path {
            return None;
        }
        Some(stamp.id)
    }
}

impl From<FileTime> for SystemTime {
    fn from(time: FileTime) -> Self {
        UNIX_EPOCH + Duration::from_nanos(u64::try_from(time.0).unwrap_or_default())
    }
}

impl FileTime {
    pub fn new(seconds: i64, nanoseconds: i64) -> Self {
        Self(seconds.saturating_mul(SECOND).saturating_add(nanoseconds))
    }

    pub fn now() -> Self {
        let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self(i64::try_from(elapsed.as_nanos()).unwrap_or_default())
    }

    /// When a file was made, if its file system tells. A move does not change it.
    #[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
    pub fn of_birth(path: &Path, _: Disk) -> Option<Self> {
        let born = path.symlink_metadata().ok()?.created().ok()?;
        let nanoseconds = i64::try_from(born.duration_since(UNIX_EPOCH).ok()?.as_nanos()).ok()?;
        (nanoseconds >= SECOND).then_some(Self(nanoseconds))
    }

    pub fn seconds(self) -> i64 {
        self.0 / SECOND
    }

    /// Whether a file got this time before `now`, though the clock that stamps files lags by up to a tick.
    pub fn is_surely_before(self, now: Self) -> bool {
        let is_coarse = self.0 % SECOND == 0;
        let tick = if is_coarse { COARSE_TICK } else { FINE_TICK };
        self.0 <= now.0 - tick
    }
}
