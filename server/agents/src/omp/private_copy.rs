//! The OMP that `omp-acp install-omp` keeps for omp-acp alone.
//!
//! Each install has a folder of its own. A marker names the one in use, so writing it is the one step that switches.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::store;
use omp_acp_shim::state;
use serde::{Deserialize, Serialize};

/// In the state directory.
pub const FOLDER: &str = "omp";
pub const MARKER: &str = "installed.json";
/// In an install's folder: the script that starts OMP with the Bun beside it.
pub const LAUNCHER: &str = "omp";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Marker {
    version: u32,
    release: String,
    folder: String,
}

pub struct PrivateCopy {
    pub release: String,
    pub folder: PathBuf,
}

impl PrivateCopy {
    /// Always in the real state directory, also for a command whose other files are thrown away.
    pub fn find(disk: Disk) -> io::Result<Option<Self>> {
        let marker = state::directory()?.join(FOLDER).join(MARKER);
        if !disk.exists(&marker) {
            return Ok(None);
        }
        Self::read(&marker, disk).map(Some).map_err(|error| {
            io::Error::other(format!(
                "the OMP that {} names cannot be used: {error}. Run `omp-acp install-omp` again, or add `--remove` to go back to your own",
                marker.display()
            ))
        })
    }

    fn read(path: &Path, disk: Disk) -> io::Result<Self> {
        let marker: Marker = serde_json::from_slice(&disk.read(path)?)?;
        if marker.version != VERSION {
            return Err(io::Error::other(format!(
                "the file has version {}, not {VERSION}",
                marker.version
            )));
        }
        if Path::new(&marker.folder).file_name() != Some(marker.folder.as_ref()) {
            return Err(io::Error::other("its folder is not beside the file"));
        }
        let copy = Self {
            release: marker.release,
            folder: path.with_file_name(marker.folder),
        };
        if !disk.exists(&copy.launcher()) {
            return Err(io::Error::other("its files are gone"));
        }
        Ok(copy)
    }

    pub fn launcher(&self) -> PathBuf {
        self.folder.join(LAUNCHER)
    }

    /// Every runtime that starts after this is this copy.
    pub fn put_in_use(&self, disk: Disk) -> io::Result<()> {
        let folder = self.folder.file_name().unwrap_or_default();
        let marker = Marker {
            version: VERSION,
            release: self.release.clone(),
            folder: folder.to_string_lossy().into_owned(),
        };
        store::write_whole(&self.folder.with_file_name(MARKER), &serde_json::to_vec(&marker)?, disk)
    }
}
