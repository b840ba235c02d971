//! The folders that hold OMP's threads.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::store;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;

use super::paths::{OmpPaths, SESSIONS_VARIABLE};
use crate::contract::Host;
use crate::process::Program;
use crate::startup::Place;

/// The subfolder of the default folder that threads go to when the user has chosen a relative folder.
const FOR_RELATIVE_CHOICE: &str = "omp-acp";

/// The folders of threads that the default folder does not cover, each once.
pub fn more_folders(paths: &OmpPaths, host: &Host, disk: Disk) -> Vec<PathBuf> {
    let mut folders = store::history_folders::list(&host.store, &paths.sessions(), disk);
    folders.extend(paths.chosen_sessions());
    for folder in &mut folders {
        *folder = disk.resolve(folder);
    }
    let default = disk.resolve(&paths.sessions());
    folders.retain(|folder| !covers(&default, folder));
    folders.sort();
    folders.dedup();
    folders
}

/// Whether listing the default folder finds the threads in `folder`.
fn covers(default: &Path, folder: &Path) -> bool {
    folder == default || folder.parent() == Some(default)
}

/// Remembers a folder in which OMP keeps a thread, unless we look there already.
pub fn note_history_folder(folder: &Path, environment: &Environment, host: &Host, disk: Disk) -> io::Result<()> {
    let paths = OmpPaths::new(environment, &host.launcher, disk);
    let default = paths.sessions();
    if covers(&default, folder) {
        return Ok(());
    }
    let real = disk.resolve(folder);
    if folder.is_relative() || real.starts_with(host.store.path().join("empty")) {
        return Err(io::Error::other(format!(
            "OMP would keep this thread in {}, which depends on where it starts. Set {SESSIONS_VARIABLE} to an absolute path",
            folder.display()
        )));
    }
    if covers(&disk.resolve(&default), &real) || more_folders(&paths, host, disk).contains(&real) {
        return Ok(());
    }
    store::history_folders::add(&host.store, &default, &real, disk)
}

/// For a runtime that starts in our empty directory. A relative choice means a folder of the project, whose
/// links could lead anywhere and which read-only must not change. So such threads stay in the default folder.
pub fn without_relative_choice(mut program: Program, disk: Disk) -> Program {
    let paths = OmpPaths::of(&program.environment(), disk);
    let chosen = paths.environment.path(SESSIONS_VARIABLE);
    if chosen.is_some_and(|folder| folder.is_relative()) {
        // If it were unset or empty, OMP's `.env` files would set it again.
        program.variables.insert(
            SESSIONS_VARIABLE.into(),
            paths.sessions().join(FOR_RELATIVE_CHOICE).into(),
        );
    }
    program
}

/// The folders of threads that a jail may write. `launched` is what the runtime will see, and `listed` what
/// the editor's variables say: a launcher can make them differ.
pub fn writable(
    launched: &OmpPaths,
    listed: &OmpPaths,
    place: &Place,
    host: &Host,
    disk: Disk,
) -> io::Result<Vec<PathBuf>> {
    let protected = protected_folders(launched, listed, place, host, disk);
    let protected_in = |folder: &Path| protected.iter().find(|path| path.starts_with(folder));

    let mut folders = Vec::new();
    let mut wanted = vec![launched.sessions()];
    wanted.extend(launched.chosen_sessions());
    for folder in wanted {
        let real = disk.resolve(&folder);
        if let Some(endangered) = protected_in(&real) {
            return Err(io::Error::other(format!(
                "OMP keeps its threads in {}, so a read-only thread could change {}. Set {SESSIONS_VARIABLE} to a folder that holds only threads",
                folder.display(),
                endangered.display()
            )));
        }
        folders.push(real);
    }

    // Where earlier threads are. A noted folder that has become a link is no longer the one that OMP named.
    let mut earlier = store::history_folders::list(&host.store, &listed.sessions(), disk);
    earlier.retain(|folder| disk.resolve(folder) == *folder);
    earlier.push(disk.resolve(&listed.sessions()));
    earlier.extend(listed.chosen_sessions().map(|folder| disk.resolve(&folder)));
    for folder in earlier {
        if !folders.contains(&folder) && protected_in(&folder).is_none() && disk.folder_inode(&folder).is_some() {
            folders.push(folder);
        }
    }
    Ok(folders)
}

/// What a writable folder of threads must not contain: projects, settings, code and secrets.
fn protected_folders(launched: &OmpPaths, listed: &OmpPaths, place: &Place, host: &Host, disk: Disk) -> Vec<PathBuf> {
    let users = [
        &launched.home,
        &launched.root,
        &launched.agent,
        &launched.data,
        &listed.agent,
    ];
    let mut folders = Vec::from(users.map(|folder| disk.resolve(folder)));
    folders.extend(place.directories().map(|folder| disk.resolve(folder)));
    folders.extend(launched.daemon_folders().iter().map(|folder| disk.resolve(folder)));
    folders.extend(["guard", "empty"].map(|name| host.store.path().join(name)));
    folders
}
