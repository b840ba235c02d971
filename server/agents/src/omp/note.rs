//! A file which says only that a slow check has passed, so that the next start can skip it.

use std::path::PathBuf;

use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::store::{self, Store};

pub struct Note {
    file: PathBuf,
    pub exists: bool,
}

impl Note {
    /// `checked` describes all that the check depends on.
    pub fn find(store: &Store, folder: &str, checked: &str, disk: Disk) -> Self {
        let name = format!("{}.json", store::short_name(checked));
        let file = store.path().join(folder).join(name);
        let exists = disk.exists(&file);
        Self { file, exists }
    }

    pub async fn write(self) {
        let written = blocking(move |disk| store::remember(&self.file, br#"{"version":1}"#, disk));
        if let Err(error) = written.await {
            tracing::warn!(%error, "cannot note a check of OMP, so each start will repeat it");
        }
    }
}
