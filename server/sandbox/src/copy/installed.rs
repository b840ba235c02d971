//! Notices that the user has installed dependencies anew, below an overlay that goes on showing parts of the old ones.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, FileId, FileTime, Stamp};

/// Other ignored folders change all the time, and a stale view of them breaks nothing.
const FOLDERS: &[&str] = &["node_modules", ".venv", "venv", "vendor", "target"];

/// Each such folder of the user's, as it was when the running sandbox first knew of it.
#[derive(Default)]
pub struct Installed(HashMap<PathBuf, Option<(FileId, FileTime)>>);

impl Installed {
    /// `left_out` are the root's ignored folders.
    pub fn note(&mut self, root: &Path, left_out: &[PathBuf], disk: Disk) {
        let is_installed = |path: &&PathBuf| FOLDERS.iter().any(|name| path.ends_with(name));
        for path in left_out.iter().filter(is_installed) {
            self.0.entry(path.clone()).or_insert_with(|| state_of(path, disk));
        }
        // The overlay also remembers that one was not there.
        for path in FOLDERS.iter().map(|name| root.join(name)) {
            if state_of(&path, disk).is_none() {
                self.0.entry(path).or_default();
            }
        }
    }

    pub fn changed(&self, disk: Disk) -> Vec<PathBuf> {
        let changed = self.0.iter().filter(|(path, state)| state_of(path, disk) != **state);
        changed.map(|(path, _)| path.clone()).collect()
    }

    /// The sandbox is about to be mounted anew.
    pub fn accept(&mut self, disk: Disk) {
        for (path, state) in &mut self.0 {
            *state = state_of(path, disk);
        }
    }
}

fn state_of(path: &Path, disk: Disk) -> Option<(FileId, FileTime)> {
    let stamp = Stamp::at(path, disk).ok()?;
    Some((stamp.id, stamp.modified_at))
}
