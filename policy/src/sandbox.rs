//! What the kernel lets a read-only runtime do.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sandbox {
    Landlock,
    Seatbelt,
}

/// Everything may be read but what is `closed`, and what is `hidden` and not `needed`. Nothing may be written or executed but what is named.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grants {
    pub writable_directories: Vec<PathBuf>,
    pub writable_files: Vec<PathBuf>,
    /// Its `TMPDIR`, which lasts as long as it does.
    pub scratch: PathBuf,
    /// Where empty folders may be made and removed, which is how some agents lock a file.
    pub lock_directories: Vec<PathBuf>,
    pub executables: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    pub needed: Vec<PathBuf>,
    /// Closed even inside what is `needed`.
    pub closed: Vec<PathBuf>,
}

impl Grants {
    pub fn directories(&self) -> impl Iterator<Item = &PathBuf> {
        self.writable_directories.iter().chain([&self.scratch])
    }
}

/// The arguments of macOS's `sandbox-exec`, up to the program.
///
/// Paths travel as `-D` parameters, so no file name is ever read as part of the profile.
pub fn seatbelt_arguments(grants: &Grants) -> Vec<OsString> {
    let mut profile = String::from(include_str!("seatbelt.sb"));
    let directories = grants.directories().map(|path| ("allow file-write*", "subpath", path));
    let files = grants
        .writable_files
        .iter()
        .map(|path| ("allow file-write*", "literal", path));
    let locks = grants
        .lock_directories
        .iter()
        .map(|path| ("allow file-write*", "require-all (vnode-type DIRECTORY) (subpath", path));
    let executables = grants
        .executables
        .iter()
        .map(|path| ("allow process-exec*", "literal", path));
    // The last rule for an operation decides, and one for `file-read-data` goes before any for `file-read*`.
    let hidden = grants
        .hidden
        .iter()
        .map(|path| ("deny file-read-data", "subpath", path));
    let needed = grants
        .needed
        .iter()
        .chain(grants.directories())
        .map(|path| ("allow file-read-data", "subpath", path));
    let closed = grants
        .closed
        .iter()
        .map(|path| ("deny file-read-data", "subpath", path));
    let single = executables.chain(hidden).chain(needed).chain(closed);
    let mut arguments = Vec::new();
    for (index, (rule, filter, path)) in directories.chain(files).chain(locks).chain(single).enumerate() {
        let still_open = ")".repeat(filter.matches('(').count() - filter.matches(')').count());
        profile += &format!("({rule} ({filter} (param \"P{index}\"))){still_open}\n");
        let mut parameter = OsString::from(format!("P{index}="));
        parameter.push(path);
        arguments.extend(["-D".into(), parameter]);
    }
    // Bun lists the folders above each module that it loads.
    profile += "(allow file-read-data (vnode-type DIRECTORY))\n";
    arguments.extend(["-p".into(), profile.into()]);
    arguments
}
