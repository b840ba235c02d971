//! The real file system, for the decisions in `policy`.

use std::fs;
use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::Files;

pub struct Disk;

impl Files for Disk {
    fn canonical(&self, path: &Path) -> Option<PathBuf> {
        path.canonicalize().ok()
    }

    /// Only regular files: reading a pipe would never end.
    fn text(&self, path: &Path) -> Option<String> {
        let bytes = fs::read(path.is_file().then_some(path)?).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
    }
}
