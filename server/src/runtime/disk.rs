//! The real file system, for the decisions in `policy`.

use std::fs;
use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::Files;
use omp_acp_policy::limits;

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
        let metadata = path.metadata().ok().filter(|metadata| metadata.len() <= limits::TEXT_FILE_BYTES)?;
        // Reading a pipe would never end.
        let bytes = if metadata.is_file() { fs::read(path).ok()? } else { Vec::new() };
        Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
    }
}
