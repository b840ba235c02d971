//! Where a read-only thread may read.

use std::path::{Component, Path, PathBuf};

use crate::refusal::Refusal;

/// The file system, as far as a decision needs it.
pub trait Files {
    /// The real path of something that exists.
    fn canonical(&self, path: &Path) -> Option<PathBuf>;
    /// Empty for a folder or a pipe. `None` for what is missing, closed or too large.
    fn text(&self, path: &Path) -> Option<String>;

    /// The symlinks directly in a folder.
    fn links_in(&self, _folder: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    /// What a symlink holds, whether or not that exists.
    fn link_target(&self, _link: &Path) -> Option<PathBuf> {
        None
    }

    /// `None` if nothing is there.
    fn facts(&self, _path: &Path) -> Option<Facts> {
        None
    }

    /// Where `path` leads, whether or not its last parts exist, also through a link to what does not exist yet.
    fn resolve(&self, path: &Path) -> PathBuf {
        let mut path = path.to_owned();
        for _ in 0..MOST_LINKS {
            let known = path
                .ancestors()
                .find_map(|known| Some((self.canonical(known)?, path.strip_prefix(known).ok()?)));
            let Some((real, missing)) = known else { break };
            let mut parts = missing.components();
            let dangling = parts.next().and_then(|first| self.link_target(&real.join(first)));
            match dangling {
                Some(target) => path = real.join(target).join(parts),
                None => return normalize(&real.join(missing)),
            }
        }
        normalize(&path)
    }
}

/// The kernel follows no more links than this in one path.
const MOST_LINKS: usize = 40;

/// What an existing file or folder is.
#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "callers ask each question by itself")]
pub struct Facts {
    pub is_folder: bool,
    /// A pipe, a socket or a device.
    pub is_special: bool,
    /// Only of a file.
    pub is_executable: bool,
    /// A file with a hard link, which may be anywhere.
    pub has_other_names: bool,
}

/// Folds `.` and `..` by the text alone, as the runtime does before it opens a path.
pub fn normalize(path: &Path) -> PathBuf {
    let mut folded = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => {
                folded.pop();
            }
            Component::CurDir => {}
            other => folded.push(other),
        }
    }
    folded
}

/// A path as it was typed: absolute, from `cwd`, or from `~`.
pub fn locate(path: &Path, cwd: &Path, home: &Path) -> PathBuf {
    match path.strip_prefix("~") {
        Ok(inside) => home.join(inside),
        Err(_) => cwd.join(path),
    }
}

/// All paths have their symlinks resolved.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Confinement {
    pub cwd: PathBuf,
    pub more_directories: Vec<PathBuf>,
    /// Open to the model's tools, but not to a project's instructions.
    pub libraries: Vec<PathBuf>,
    pub home: PathBuf,
    /// Credentials and our own files, which stay closed even inside the thread's directories.
    pub protected: Vec<PathBuf>,
}

impl Confinement {
    pub fn with_libraries(&self) -> Self {
        Self {
            more_directories: [&self.more_directories[..], &self.libraries].concat(),
            ..self.clone()
        }
    }

    /// May this absolute path be opened?
    pub fn admit(&self, path: &Path, files: &impl Files) -> Result<(), Refusal> {
        // `link/..` means one place to the kernel and another once folded, so both must be inside.
        for real in [files.resolve(path), files.resolve(&normalize(path))] {
            if !self.directories().any(|directory| real.starts_with(directory)) {
                return Err(Refusal::OutsidePath);
            }
            if self.is_protected(&real) {
                return Err(Refusal::ProtectedPath);
            }
        }
        Ok(())
    }

    /// May everything beneath this absolute path be searched?
    pub fn admit_search(&self, path: &Path, files: &impl Files) -> Result<(), Refusal> {
        self.admit(path, files)?;
        let real = files.resolve(&normalize(path));
        let is_beneath = |closed: &PathBuf| closed.starts_with(&real) && files.canonical(closed).is_some();
        if self.protected.iter().any(is_beneath) {
            return Err(Refusal::ProtectedPath);
        }
        Ok(())
    }

    pub(crate) fn is_protected(&self, real: &Path) -> bool {
        self.protected.iter().any(|closed| real.starts_with(closed))
    }

    pub fn directories(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.cwd).chain(&self.more_directories)
    }
}
