//! What `policy` asks about the real file system.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::{Facts, Files};

use crate::disk::Disk;

impl Files for Disk {
    fn canonical(&self, path: &Path) -> Option<PathBuf> {
        super::real_path(path)
    }

    fn links_in(&self, folder: &Path) -> Vec<PathBuf> {
        self.children(folder).filter(|path| path.is_symlink()).collect()
    }

    fn link_target(&self, link: &Path) -> Option<PathBuf> {
        link.read_link().ok()
    }

    fn facts(&self, path: &Path) -> Option<Facts> {
        let found = path.metadata().ok()?;
        Some(Facts {
            is_folder: found.is_dir(),
            is_special: !found.is_dir() && !found.is_file(),
            is_executable: found.is_file() && found.mode() & 0o111 != 0,
            has_other_names: found.is_file() && found.nlink() > 1,
        })
    }

    fn text(&self, path: &Path) -> Option<String> {
        match self.read(path) {
            Ok(bytes) => Some(
                String::from_utf8_lossy(&bytes)
                    .trim_start_matches('\u{feff}')
                    .to_owned(),
            ),
            // A folder, a pipe or a device is there, but has no text.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Some(String::new()),
            Err(_) => None,
        }
    }
}
