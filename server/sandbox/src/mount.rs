//! One piece of the file system that a sandbox sees.

use std::path::PathBuf;

/// A later one lies over an earlier one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mount {
    ReadOnly { source: PathBuf, at: PathBuf },
    Writable { source: PathBuf, at: PathBuf },
}
