//! The paths that are protected because a protected one leads to them.

use std::path::{Component, Path, PathBuf};

use omp_acp_policy::confinement::Files;
use omp_acp_policy::plain_files::OBEYED_BESIDE_HEAD;

use super::snapshot::{Content, Snapshot};
use crate::disk::Disk;

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;

/// Where the links in a snapshot of `path` lead, and the settings of a bare repository.
pub fn of(path: &Path, snapshot: &Snapshot, disk: Disk) -> Vec<PathBuf> {
    let mut leads = Vec::new();
    snapshot.visit(path, &mut |link, inner| {
        if let Content::Link(target) = &inner.content {
            leads.extend(way_to(&link.with_file_name("").join(target), disk));
        }
    });
    // A link to one of its own parents would close the whole project.
    leads.retain(|lead| !lead.starts_with(path) && !path.starts_with(lead));
    if path.ends_with("HEAD") && disk.exists(&path.with_file_name("refs")) {
        leads.extend(OBEYED_BESIDE_HEAD.iter().map(|name| path.with_file_name(name)));
    }
    leads
}

/// Each link on the way to `path`, and then its real path, which need not exist.
pub fn way_to(path: &Path, disk: Disk) -> Vec<PathBuf> {
    let mut way = Vec::new();
    let real = walk(PathBuf::new(), path, &mut way, disk);
    way.push(real);
    way
}

fn walk(mut reached: PathBuf, path: &Path, links: &mut Vec<PathBuf>, disk: Disk) -> PathBuf {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(reached.pop()),
            _ => reached.push(component),
        }
        if links.len() < MOST_LINKS
            && let Some(target) = disk.link_target(&reached)
        {
            links.push(reached.clone());
            reached.pop();
            reached = walk(reached, &target, links, disk);
        }
    }
    reached
}
