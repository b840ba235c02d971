//! What both sides last agreed on. It is stored, so that what one daemon has not carried the next one does.

use std::io;
use std::path::Path;

use omp_acp_base::disk::Disk;
use omp_acp_base::store::{versioned, write_whole};
use serde::{Deserialize, Serialize};

use super::ref_files::Refs;

const VERSION: u32 = 1;

/// With an empty one nothing is deleted, and the user's side wins wherever the two differ.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Base {
    pub refs: Refs,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    base: Base,
}

impl Base {
    pub fn read(path: &Path, _: Disk) -> Self {
        #[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
        let bytes = std::fs::read(path).unwrap_or_default();
        let stored = versioned::parse::<Stored>(&bytes, VERSION);
        stored.map(|stored| stored.base).unwrap_or_default()
    }

    pub fn write(&self, path: &Path, disk: Disk) -> io::Result<()> {
        let stored = Stored {
            version: VERSION,
            base: self.clone(),
        };
        write_whole(path, &serde_json::to_vec(&stored)?, disk)
    }
}
