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

    /// Where `path` leads, whether or not its last parts exist.
    fn resolve(&self, path: &Path) -> PathBuf {
        path.ancestors()
            .find_map(|known| Some(self.canonical(known)?.join(path.strip_prefix(known).ok()?)))
            .map_or_else(|| normalize(path), |resolved| normalize(&resolved))
    }
}

/// Folds `.` and `..` by the text alone, as the runtime does before it opens a path.
pub fn normalize(path: &Path) -> PathBuf {
    let mut folded = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(folded.pop()),
            Component::CurDir => {}
            other => folded.push(other),
        }
    }
    folded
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
        Self { more_directories: [&self.more_directories[..], &self.libraries].concat(), ..self.clone() }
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
        if self.protected.iter().any(|closed| closed.starts_with(&real) && files.canonical(closed).is_some()) {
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
