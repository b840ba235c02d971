//! Where our own programs are, for a file that will name them.

use std::path::{Path, PathBuf};

/// The program beside this one, or else on `PATH`. If `PATH` has a link to the one beside us, the link is
/// chosen: Homebrew's upgrade keeps the link and removes the file that it led to.
pub fn program(name: &str) -> Result<PathBuf, String> {
    let on_path = which::which(name).ok().filter(|found| found.is_absolute());
    let on_path = on_path.as_deref().map(lasting);
    match (beside_us(name), on_path) {
        (Some(beside), Some(link)) if link.canonicalize().ok() == beside.canonicalize().ok() => Ok(link),
        (Some(found), _) | (None, Some(found)) => Ok(found),
        (None, None) => Err(format!("{name} is neither beside this program nor on PATH. Install it")),
    }
}

/// The same place, without a link that ends with this shell or session. fnm makes one for each shell.
/// Other links stay, because an upgrade keeps them and removes what they led to.
pub fn lasting(path: &Path) -> PathBuf {
    let session = super::arguments::variable("XDG_RUNTIME_DIR");
    for folder in path.ancestors() {
        let is_shells = folder
            .parent()
            .is_some_and(|parent| parent.ends_with("fnm_multishells"));
        let is_sessions = session.as_ref().is_some_and(|session| folder.starts_with(session));
        if (is_shells || is_sessions)
            && folder.is_symlink()
            && let Ok(real) = folder.canonicalize()
            && let Ok(below) = path.strip_prefix(folder)
        {
            return real.join(below);
        }
    }
    path.to_owned()
}

fn beside_us(name: &str) -> Option<PathBuf> {
    let own = std::env::current_exe().ok()?.canonicalize().ok()?;
    let beside = own.with_file_name(name);
    if beside.exists() { Some(beside) } else { None }
}
