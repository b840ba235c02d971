//! What all sandboxes on this machine have in common, and what one of them sees of it.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use omp_acp_base::disk::Disk;
use omp_acp_base::store::Store;
use omp_acp_policy::mounts::{Content, View, ViewSpec};

use super::{Allowances, SandboxSpec};

/// Inside, the folder for the agent's own files.
pub const AGENTS_FOLDER: &str = "/omp-acp/run";
/// Inside, the read-only folder of the user's git objects.
pub const LENT_FOLDER: &str = "/omp-acp/lent";
const READABLE_BY_ALL: u32 = 0o004;

pub struct Machine {
    pub store: Store,
    pub allowances: Allowances,
    /// No sandbox may ever reach it.
    pub daemons_port: OnceLock<u16>,
}

impl Machine {
    /// `lent` is shown as [`LENT_FOLDER`].
    pub(crate) fn view(&self, spec: &SandboxSpec, lent: PathBuf, has_overlays: bool, disk: Disk) -> View {
        let mut overrides = vec![
            (AGENTS_FOLDER.into(), Content::Own),
            (LENT_FOLDER.into(), Content::ReadOnly(lent)),
        ];
        // Root needs no capability to read its own files.
        if rustix::process::geteuid().is_root() {
            for path in private_files_in(Path::new("/etc"), disk) {
                overrides.push((path, Content::Hidden));
            }
        }
        let view_spec = ViewSpec {
            environment: &spec.environment,
            directories: &spec.directories,
            readable: &self.allowances.readable,
            agents_files: &spec.agents_files,
            closed: &spec.closed,
            overrides: &overrides,
            has_overlays,
        };
        View::of(&view_spec, &disk)
    }
}

/// What other accounts may not read.
fn private_files_in(top: &Path, disk: Disk) -> Vec<PathBuf> {
    let mut private = Vec::new();
    let mut unvisited = vec![top.to_owned()];
    while let Some(path) = unvisited.pop() {
        match path.symlink_metadata() {
            Ok(found) if found.mode() & READABLE_BY_ALL == 0 => private.push(path),
            Ok(found) if found.is_dir() => unvisited.extend(disk.children(&path)),
            _ => {}
        }
    }
    private
}
