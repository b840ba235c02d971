//! Which directories a thread may be opened in.

use std::path::{Path, PathBuf};

use crate::authority::Authority;
use crate::profile::Profile;
use crate::refusal::Refusal;

/// All paths have their symlinks resolved.
pub fn admit(directory: &Path, mode: Authority, home: &Path, roots: &[PathBuf]) -> Result<(), Refusal> {
    if !is_under_roots(directory, roots) {
        return Err(Refusal::OutsideRoots);
    }
    let profile = Profile::of_mode(mode);
    let is_root = roots.iter().any(|root| root == directory);
    let must_be_narrow = profile.is_sandboxed() || (profile.only_reads() && !is_root);
    if must_be_narrow && is_broad(directory, home) {
        return Err(Refusal::BroadDirectory);
    }
    Ok(())
}

/// The home directory, a parent of it, or a hidden folder in it.
pub fn is_broad(directory: &Path, home: &Path) -> bool {
    let hidden_in_home = directory.parent() == Some(home)
        && directory
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    home.starts_with(directory) || hidden_in_home
}

/// Whether one yes may open this path, outside its directories, to a thread that plans.
/// The home directory's hidden folders and the kernel's own files hold credentials that no list names.
pub fn may_ask_to_read(path: &Path, home: &Path) -> bool {
    let first_in_home = path.strip_prefix(home).ok().and_then(|inside| inside.iter().next());
    let is_hidden = first_in_home.is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_kernels = ["/proc", "/sys", "/dev"].iter().any(|folder| path.starts_with(folder));
    !is_hidden && !is_kernels && !home.starts_with(path)
}

pub fn is_under_roots(directory: &Path, roots: &[PathBuf]) -> bool {
    roots.is_empty() || roots.iter().any(|root| directory.starts_with(root))
}
