//! What the mode `sandbox` of an earlier release has left in the store. None of it expires.

use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::folder::Folder;
use omp_acp_base::store::Store;
use omp_acp_policy::confinement::Files;

use crate::repository::commits_in;

pub struct Leftover {
    /// The id of the thread that it is from.
    pub thread: String,
    /// That thread's directory, if its record is still there.
    pub project: Option<PathBuf>,
    pub kind: LeftoverKind,
}

pub enum LeftoverKind {
    /// A file or a folder that was moved out of the project. Its path ends in the one that it had there.
    Moved(PathBuf),
    /// A ref whose commit the project's repository lacks.
    Commit {
        git_directory: PathBuf,
        name: String,
        id: String,
    },
}

pub fn find(store: &Store, disk: Disk) -> Vec<Leftover> {
    let mut found = Vec::new();
    for parent in ["aside", "sandboxes"] {
        for folder in disk.children(&store.path().join(parent)) {
            let thread = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let project = store.record(&thread, disk).map(|record| PathBuf::from(record.cwd));
            let kinds = match parent {
                "aside" => moved(&folder, disk),
                _ => uncarried(&folder, project.as_deref(), disk),
            };
            found.extend(kinds.into_iter().map(|kind| Leftover {
                thread: thread.clone(),
                project: project.clone(),
                kind,
            }));
        }
    }
    found
}

/// Each move has a numbered folder.
fn moved(folder: &Path, disk: Disk) -> Vec<LeftoverKind> {
    let mut paths: Vec<PathBuf> = disk.children(folder).flat_map(|batch| disk.children(&batch)).collect();
    paths.sort();
    paths.into_iter().map(LeftoverKind::Moved).collect()
}

fn uncarried(folder: &Path, project: Option<&Path>, disk: Disk) -> Vec<LeftoverKind> {
    let users = project.and_then(|project| git2::Repository::discover(project).ok());
    let has = |id: &str| users.as_ref().is_some_and(|users| users.revparse_single(id).is_ok());
    let mut found = Vec::new();
    for repository in disk.children(&folder.join("git")) {
        let git_directory = disk.resolve(&repository).join("git");
        let Ok(opened) = Folder::open(&git_directory, disk) else {
            continue;
        };
        for (name, id) in commits_in(&opened).into_iter().filter(|(_, id)| !has(id)) {
            let git_directory = git_directory.clone();
            found.push(LeftoverKind::Commit {
                git_directory,
                name,
                id,
            });
        }
    }
    found
}
