//! Where our own programs are, for a file that will name them.

#![expect(clippy::disallowed_methods, reason = "a command that serves no editor")]

use std::path::PathBuf;

/// The program beside this one, or else on `PATH`. If `PATH` has a link to the one beside us, the link is
/// chosen: Homebrew's upgrade keeps the link and removes the file that it led to.
pub fn program(name: &str) -> Result<PathBuf, String> {
    let on_path = which::which(name).ok().filter(|found| found.is_absolute());
    match (beside_us(name), on_path) {
        (Some(beside), Some(link)) if link.canonicalize().ok() == beside.canonicalize().ok() => Ok(link),
        (Some(found), _) | (None, Some(found)) => Ok(found),
        (None, None) => Err(format!("{name} is neither beside this program nor on PATH. Install it")),
    }
}

fn beside_us(name: &str) -> Option<PathBuf> {
    let own = std::env::current_exe().ok()?.canonicalize().ok()?;
    let beside = own.with_file_name(name);
    if beside.exists() { Some(beside) } else { None }
}
