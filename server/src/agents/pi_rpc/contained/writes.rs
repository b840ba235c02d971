//! Makes a write that the kernel denies to the runtime.

use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::Files;
use serde::Deserialize;

use super::Containment;
use crate::disk::Disk;
use crate::sandbox::files;

/// What a file is to become.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Content {
    Text(String),
    Deleted,
}

impl Content {
    /// The real path that it changes. Deleting a link leaves what that leads to.
    pub fn destination(&self, path: &Path, disk: Disk) -> PathBuf {
        match (self, path.parent(), path.file_name()) {
            (Self::Deleted, Some(folder), Some(name)) => disk.resolve(folder).join(name),
            _ => disk.resolve(path),
        }
    }
}

/// `destination` has been judged, and has no link in it.
pub async fn write(containment: &Containment, destination: PathBuf, content: Content) -> Result<(), String> {
    let attached = containment.attached().map_err(|error| error.to_string())?;
    let path = destination.clone();
    let change = move |disk| match content {
        Content::Text(text) => files::write(&path, text.as_bytes(), disk),
        Content::Deleted => files::delete(&path, disk),
    };
    let written = attached.sandbox.allowing(destination.clone(), change).await;
    written.map_err(|error| format!("{}: {error}", destination.display()))
}
