//! What the kernel lets a read-only runtime do.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Jail {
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
    let mut profile = Seatbelt {
        text: include_str!("seatbelt.sb").to_owned(),
        parameters: Vec::new(),
    };
    profile.add("allow file-write*", Filter::Beneath, grants.directories());
    profile.add("allow file-write*", Filter::Exactly, &grants.writable_files);
    profile.add("allow file-write*", Filter::FoldersBeneath, &grants.lock_directories);
    profile.add("allow process-exec*", Filter::Exactly, &grants.executables);
    // The last rule for an operation decides, and one for `file-read-data` goes before any for `file-read*`.
    profile.add("deny file-read-data", Filter::Beneath, &grants.hidden);
    profile.add("allow file-read-data", Filter::Beneath, &grants.needed);
    profile.add("allow file-read-data", Filter::Beneath, grants.directories());
    profile.add("deny file-read-data", Filter::Beneath, &grants.closed);
    // Bun lists the folders above each module that it loads.
    profile.text += "(allow file-read-data (vnode-type DIRECTORY))\n";

    let mut arguments = Vec::new();
    for parameter in profile.parameters {
        arguments.extend(["-D".into(), parameter]);
    }
    arguments.extend(["-p".into(), profile.text.into()]);
    arguments
}

/// A profile of `sandbox-exec` while it is being written.
struct Seatbelt {
    text: String,
    /// Each is `NAME=PATH`.
    parameters: Vec<OsString>,
}

/// What a rule applies to, given a path.
#[derive(Clone, Copy)]
enum Filter {
    Exactly,
    Beneath,
    FoldersBeneath,
}

impl Seatbelt {
    fn add<'a>(&mut self, rule: &str, filter: Filter, paths: impl IntoIterator<Item = &'a PathBuf>) {
        for path in paths {
            let name = format!("P{}", self.parameters.len());
            let value = format!("(param \"{name}\")");
            let condition = match filter {
                Filter::Exactly => format!("(literal {value})"),
                Filter::Beneath => format!("(subpath {value})"),
                Filter::FoldersBeneath => format!("(require-all (vnode-type DIRECTORY) (subpath {value}))"),
            };
            writeln!(self.text, "({rule} {condition})").expect("a String takes any text");

            let mut parameter = OsString::from(format!("{name}="));
            parameter.push(path);
            self.parameters.push(parameter);
        }
    }
}
