//! Reads a stored JSON file that states its version.

use std::io;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::disk::Disk;

/// Why a file that is there cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error(transparent)]
    Unread(#[from] io::Error),
    #[error("it is damaged ({0})")]
    Damaged(#[from] serde_json::Error),
    #[error("it has version {0}, which this release does not know")]
    OtherVersion(u64),
}

/// All that a file of any version has.
#[derive(Deserialize)]
struct Heading {
    version: u64,
}

/// `None` if there is no such file.
pub fn read<T: DeserializeOwned>(path: &Path, version: u32, disk: Disk) -> Result<Option<T>, Unusable> {
    match disk.read(path) {
        Ok(bytes) => parse(&bytes, version).map(Some),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// The version is read first, because a later one may have any shape.
pub fn parse<T: DeserializeOwned>(bytes: &[u8], version: u32) -> Result<T, Unusable> {
    // A text editor may have added a byte order mark.
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let heading: Heading = serde_json::from_slice(json)?;
    if heading.version != u64::from(version) {
        return Err(Unusable::OtherVersion(heading.version));
    }
    Ok(serde_json::from_slice(json)?)
}
