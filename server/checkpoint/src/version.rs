//! What is at a path at one moment.

use std::io::{self, Read, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A file's bytes, as the ledger has them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Content {
    /// SHA-256, in hex.
    pub hash: String,
    pub size: u64,
}

impl Content {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self {
            hash: hex::encode(Sha256::digest(bytes)),
            size: bytes.len() as u64,
        }
    }

    /// Reads the bytes to their end and passes them on to `copy`. They are never in memory whole.
    pub fn of(mut bytes: impl Read, mut copy: impl Write) -> io::Result<Self> {
        let mut digest = Sha256::new();
        let mut size = 0;
        let mut buffer = [0; 16 * 1024];
        loop {
            let length = bytes.read(&mut buffer)?;
            if length == 0 {
                break;
            }
            digest.update(&buffer[..length]);
            copy.write_all(&buffer[..length])?;
            size += length as u64;
        }
        let hash = hex::encode(digest.finalize());
        Ok(Self { hash, size })
    }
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
        #[serde(with = "super::any_path")]
        target: PathBuf,
    },
    Folder {
        mode: u32,
    },
    /// Something is there, or may be. It never counts as absent.
    Uncopied(Uncopied),
}

impl Version {
    pub fn content(&self) -> Option<&Content> {
        match self {
            Self::File { content, .. } => Some(content),
            _ => None,
        }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    /// Anything but a folder or nothing.
    pub fn is_file(&self) -> bool {
        !matches!(self, Self::Folder { .. } | Self::Absent)
    }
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
    #[error("it was moved here from a place that is not watched")]
    MovedIn,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Absolute, with no link in its folders.
    #[serde(with = "super::any_path")]
    pub path: PathBuf,
    pub before: Version,
    pub after: Version,
}
