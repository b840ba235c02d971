//! Where our own programs are, for a file that will name them.

#![expect(clippy::disallowed_methods, reason = "a command that serves no editor")]

use std::path::PathBuf;

/// Beside this program, or else on `PATH`. A link there is kept: Homebrew's upgrade removes what it led to.
pub fn program(name: &str) -> Result<PathBuf, String> {
    let own = std::env::current_exe().and_then(|own| own.canonicalize());
    let beside = own
        .ok()
        .map(|own| own.with_file_name(name))
        .filter(|beside| beside.exists());
    let is_same = |found: &PathBuf| {
        beside
            .as_ref()
            .is_none_or(|beside| found.canonicalize().ok() == beside.canonicalize().ok())
    };
    let found = which::which(name)
        .ok()
        .filter(|found| found.is_absolute() && is_same(found));
    found
        .or(beside)
        .ok_or_else(|| format!("{name} is neither beside this program nor on PATH. Install it"))
}
