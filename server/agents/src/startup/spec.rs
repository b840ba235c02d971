//! What is fixed about a runtime once it has started.

use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_base::disk::Disk;
use omp_acp_policy::confinement::Confinement;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::profile::Profile;
use omp_acp_sandbox::{CopyId, SandboxSpec};
use serde::Serialize;

/// Everything about a runtime that is fixed once it has started.
#[derive(Clone, Default)]
pub struct Spec {
    pub place: Place,
    pub profile: Profile,
    pub environment: Arc<Environment>,
    /// Whether the editor can put a question to the user.
    pub questions: bool,
    /// The editor's services. Set only for an agent that is told them once, as it starts.
    pub services: Services,
    /// In a sandbox: the thread's copy, if it has one. Otherwise the runtime makes one, which its first thread adopts.
    pub copy: Option<CopyId>,
}

impl Spec {
    /// Only a runtime that has loaded nothing of its project, and has no copy of it, can move.
    pub fn could_become(&self, other: &Self) -> bool {
        self.profile != Profile::Trusted && !self.profile.is_sandboxed() && self.starts_like(other)
    }

    /// `agents_files` are shown read-only.
    pub fn for_sandbox(&self, confinement: &Confinement, agents_files: Vec<PathBuf>) -> SandboxSpec {
        SandboxSpec {
            directories: self.place.directories().cloned().collect(),
            environment: self.environment.clone(),
            agents_files,
            closed: confinement.protected.clone(),
        }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.place == other.place && self.starts_like(other)
    }

    fn starts_like(&self, other: &Self) -> bool {
        self.profile == other.profile
            && self.services == other.services
            && (!self.profile.asks_questions() || self.questions == other.questions)
            && self.environment.is_like(&other.environment)
    }
}

/// A thread's directories as they are now, with their symlinks resolved.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Place {
    pub cwd: PathBuf,
    pub more: Vec<PathBuf>,
    /// Of each directory and its parents. A project that has been removed and made again is another place.
    pub inodes: Vec<(PathBuf, u64)>,
}

impl Place {
    pub fn new(cwd: PathBuf, more: Vec<PathBuf>, disk: Disk) -> Self {
        let mut inodes = Vec::new();
        for directory in std::iter::once(&cwd).chain(&more) {
            for folder in directory.ancestors() {
                if let Some(inode) = disk.folder_inode(folder) {
                    inodes.push((folder.to_owned(), inode));
                }
            }
        }
        Self { cwd, more, inodes }
    }

    pub fn directories(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.cwd).chain(&self.more)
    }
}

/// What an editor does for the agent.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Services {
    pub read_text_file: bool,
    pub write_text_file: bool,
    pub terminal: bool,
}

impl Services {
    /// Those that a runtime with this profile may use.
    pub fn for_runtime(self, profile: Profile) -> Self {
        if profile.is_sandboxed() {
            return Self::default();
        }
        Self {
            read_text_file: self.read_text_file,
            write_text_file: self.write_text_file && !profile.only_reads(),
            terminal: self.terminal && !profile.only_reads(),
        }
    }
}
