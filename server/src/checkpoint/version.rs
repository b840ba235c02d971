//! What is at a path at one moment.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A file's bytes, as the ledger has them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Content {
    /// SHA-256, in hex.
    pub hash: String,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Version {
    Absent,
    File {
        content: Content,
        /// The permission bits.
        mode: u32,
    },
    Link {
        target: PathBuf,
    },
    Folder {
        mode: u32,
    },
    /// Something is there, or may be. It never counts as absent.
    Uncopied(Uncopied),
}

/// Each reads as the reason why a file is kept as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum Uncopied {
    #[error("it is too large to have a copy")]
    TooLarge,
    #[error("it could not be read")]
    Unreadable,
    #[error("it is no plain file")]
    Special,
    #[error("there is no copy of it")]
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Absolute, with no link in its folders.
    pub path: PathBuf,
    pub before: Version,
    pub after: Version,
}
