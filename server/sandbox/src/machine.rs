//! What all sandboxes on this machine have in common, and what one of them sees of it.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::repository::top_of;
use omp_acp_base::store::Store;
use omp_acp_policy::mounts::{Content, View, ViewSpec};

use super::mount::Mount;
use super::{Allowances, SandboxSpec};

const READABLE_BY_ALL: u32 = 0o004;

pub struct Machine {
    pub store: Store,
    pub allowances: Allowances,
    /// No sandbox may ever reach it.
    pub daemons_port: u16,
}

impl Machine {
    /// `mounts` lie over the sandbox's directories.
    pub fn view(&self, spec: &SandboxSpec, mounts: Vec<Mount>, has_overlays: bool, disk: Disk) -> View {
        let mut overrides = Vec::new();
        // Root needs no capability to read its own files.
        if rustix::process::geteuid().is_root() {
            for path in private_files_in(Path::new("/etc"), disk) {
                overrides.push((path, Content::Hidden));
            }
        }
        for mount in mounts {
            overrides.push(match mount {
                Mount::ReadOnly { source, at } => (at, Content::ReadOnly(source)),
                Mount::Writable { source, at } => (at, Content::Writable(source)),
            });
        }
        let home = spec.environment.home();
        let mut readable = self.allowances.readable.clone();
        for directory in &spec.directories {
            readable.extend(top_of(directory, &home, disk).map(Path::to_owned));
        }
        let mut closed = spec.closed.clone();
        closed.push(self.store.path().to_owned());
        let view_spec = ViewSpec {
            environment: &spec.environment,
            directories: &spec.directories,
            readable: &readable,
            agents_files: &spec.agents_files,
            closed: &closed,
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
