//! The real file system, for the decisions in `policy`.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::Files;
use omp_acp_policy::limits;
use rustix::fs::OFlags;

use crate::platform;

pub struct Disk;

impl Files for Disk {
    fn canonical(&self, path: &Path) -> Option<PathBuf> {
        // Where it leads for us says nothing of where it leads for a runtime, so it counts as outside.
        if platform::depends_on_process(path) {
            return Some("/proc/self".into());
        }
        path.canonicalize().ok()
    }

    fn text(&self, path: &Path) -> Option<String> {
        // Opening or reading a pipe would never end, and the size that a file states can be false.
        if !path.metadata().ok()?.is_file() {
            return Some(String::new());
        }
        let file = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path).ok()?;
        let mut bytes = Vec::new();
        file.take(limits::TEXT_FILE_BYTES + 1).read_to_end(&mut bytes).ok()?;
        if bytes.len() as u64 > limits::TEXT_FILE_BYTES {
            return None;
        }
        Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
    }
}
