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
    let hidden_in_home = directory.parent() == Some(home)
        && directory
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let broad = home.starts_with(directory) || hidden_in_home;
    let profile = Profile::of_mode(mode);
    let is_root = roots.iter().any(|root| root == directory);
    // A sandbox that could write such a directory would hold nothing back, whoever has named it.
    let must_be_narrow = profile.is_contained || (profile.is_gated && !is_root);
    if broad && must_be_narrow {
        return Err(Refusal::BroadDirectory);
    }
    Ok(())
}

pub fn is_under_roots(directory: &Path, roots: &[PathBuf]) -> bool {
    roots.is_empty() || roots.iter().any(|root| directory.starts_with(root))
}
