//! What tells, without reading a file, that it has not changed.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{FileType, Mode, OFlags};

const SECOND: i64 = 1_000_000_000;
/// Well over one tick of the clock that stamps files.
const FINE_TICK: i64 = SECOND / 20;
/// The same on a file system that keeps whole seconds, or only every other one.
const COARSE_TICK: i64 = 2 * SECOND + FINE_TICK;

/// Nanoseconds since 1970.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(i64);

impl Time {
    pub fn new(seconds: i64, nanoseconds: i64) -> Self {
        Self(seconds.saturating_mul(SECOND).saturating_add(nanoseconds))
    }

    pub fn now() -> Self {
        let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self(i64::try_from(elapsed.as_nanos()).unwrap_or_default())
    }

    pub fn seconds(self) -> i64 {
        self.0 / SECOND
    }

    /// Whether a file got this stamp before `now`, though the clock that stamps files lags by up to a tick.
    pub fn is_surely_before(self, now: Self) -> bool {
        let is_coarse = self.0 % SECOND == 0;
        let tick = if is_coarse { COARSE_TICK } else { FINE_TICK };
        self.0 <= now.0 - tick
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stat {
    pub kind: FileType,
    /// The permission bits.
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    pub modified: Time,
    pub changed: Time,
}

impl From<rustix::fs::Stat> for Stat {
    #[allow(
        clippy::cast_possible_wrap,
        clippy::unnecessary_cast,
        clippy::useless_conversion,
        reason = "the types of these fields differ between systems"
    )]
    fn from(raw: rustix::fs::Stat) -> Self {
        Self {
            kind: FileType::from_raw_mode(raw.st_mode),
            mode: u32::from(raw.st_mode) & 0o7777,
            size: raw.st_size.cast_unsigned(),
            inode: raw.st_ino,
            modified: Time::new(raw.st_mtime, raw.st_mtime_nsec as i64),
            changed: Time::new(raw.st_ctime, raw.st_ctime_nsec as i64),
        }
    }
}

impl Stat {
    /// Whether a write after `now` could leave this stat as it is, by falling into the same tick.
    pub fn is_racy(&self, now: Time) -> bool {
        !self.changed.is_surely_before(now)
    }
}

/// Follows no last link, and does not wait for a pipe that has taken the file's place.
pub fn open_file(folder: impl AsFd, name: impl rustix::path::Arg) -> io::Result<(File, Stat)> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = rustix::fs::openat(folder, name, flags, Mode::empty())?;
    let stat = Stat::from(rustix::fs::fstat(&file)?);
    if stat.kind != FileType::RegularFile {
        return Err(io::Error::other("it is not a plain file"));
    }
    Ok((File::from(file), stat))
}

/// When a file was made, if its file system tells. A move does not change it.
#[cfg(target_os = "linux")]
pub fn birth(path: &Path) -> Option<Time> {
    use rustix::fs::{AtFlags, CWD, StatxFlags};
    let found = rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BTIME).ok()?;
    let is_told = found.stx_mask & StatxFlags::BTIME.bits() != 0 && found.stx_btime.tv_sec > 0;
    is_told.then(|| Time::new(found.stx_btime.tv_sec, found.stx_btime.tv_nsec.into()))
}

#[cfg(not(target_os = "linux"))]
pub fn birth(path: &Path) -> Option<Time> {
    let found = rustix::fs::lstat(path).ok()?;
    (found.st_birthtime > 0).then(|| Time::new(found.st_birthtime, found.st_birthtime_nsec))
}
