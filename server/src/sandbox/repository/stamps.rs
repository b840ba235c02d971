//! Tells by a few calls of `stat` that nothing has changed. Git renames a new file into place, which stamps its folder.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::disk::{Disk, Stamp};

/// Well over one tick of the clock that stamps files, and the same where a file system keeps whole seconds.
const FINE_TICK: Duration = Duration::from_millis(25);
const COARSE_TICK: Duration = Duration::from_secs(3);

pub struct Stamps(Vec<(PathBuf, Option<Stamp>)>);

impl Stamps {
    /// `None` if one changed so shortly before `start`, or after it, that its stamp might miss another change.
    pub fn take(paths: Vec<PathBuf>, start: SystemTime, _: Disk) -> Option<Self> {
        let mut stamps = Vec::new();
        for path in paths {
            let found = path.symlink_metadata().ok();
            if let Some(found) = &found {
                let nanoseconds = u32::try_from(found.ctime_nsec()).ok()?;
                let changed = UNIX_EPOCH + Duration::new(found.ctime().try_into().ok()?, nanoseconds);
                let tick = if nanoseconds == 0 { COARSE_TICK } else { FINE_TICK };
                if changed + tick > start {
                    return None;
                }
            }
            stamps.push((path, found.as_ref().map(Stamp::from)));
        }
        Some(Self(stamps))
    }

    pub fn still_hold(&self, _: Disk) -> bool {
        let mut stamps = self.0.iter();
        stamps.all(|(path, stamp)| path.symlink_metadata().ok().as_ref().map(Stamp::from) == *stamp)
    }
}
