//! The folders that hold OMP's threads.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;

use super::layout::{Layout, SESSIONS_VARIABLE};
use crate::contract::Host;
use crate::disk::Disk;
use crate::process::Program;
use crate::startup::Place;

/// Among the default folder's folders, the one for threads that a relative choice cannot place.
const UNPLACED: &str = "omp-acp";

/// The folders of threads that the default folder does not cover, each once.
pub fn more_folders(layout: &Layout, host: &Host, disk: Disk) -> Vec<PathBuf> {
    let noted = host.store.history_folders(&layout.sessions(), disk);
    let mut folders: Vec<PathBuf> = layout
        .chosen_sessions()
        .iter()
        .chain(&noted)
        .map(|it| disk.resolve(it))
        .collect();
    let default = disk.resolve(&layout.sessions());
    folders.retain(|folder| !covers(&default, folder));
    folders.sort();
    folders.dedup();
    folders
}

fn covers(default: &Path, folder: &Path) -> bool {
    folder == default || folder.parent() == Some(default)
}

/// Remembers a folder in which OMP keeps a thread, unless we look there already.
pub fn note_history_folder(folder: &Path, environment: &Environment, host: &Host, disk: Disk) -> io::Result<()> {
    let layout = Layout::new(environment, &host.launcher, disk);
    let default = layout.sessions();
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
    if covers(&disk.resolve(&default), &real) || more_folders(&layout, host, disk).contains(&real) {
        return Ok(());
    }
    host.store.add_history_folder(&default, &real, disk)
}

/// For a runtime that starts in our empty directory. A relative choice means a folder of the project, whose
/// links could lead anywhere and which read-only must not change. So such threads stay in the default folder.
pub fn without_relative_choice(mut program: Program, disk: Disk) -> Program {
    let layout = Layout::of(&program.environment(), disk);
    if layout
        .environment
        .path(SESSIONS_VARIABLE)
        .is_some_and(|folder| folder.is_relative())
    {
        // If it were unset or empty, OMP's `.env` files would set it again.
        program
            .variables
            .insert(SESSIONS_VARIABLE.into(), layout.sessions().join(UNPLACED).into());
    }
    program
}

/// The folders of threads that a sandbox may write. `launched` is what the runtime will see, and `listed` what
/// the editor's variables say: a launcher can make them differ.
pub fn writable(
    launched: &Layout,
    listed: &Layout,
    place: &Place,
    host: &Host,
    disk: Disk,
) -> io::Result<Vec<PathBuf>> {
    // What no such folder may hold: projects, settings, code and secrets.
    let own = [
        &launched.home,
        &launched.root,
        &launched.agent,
        &launched.data,
        &listed.agent,
    ];
    let mut kept: Vec<PathBuf> = own
        .into_iter()
        .chain(place.directories())
        .map(|it| disk.resolve(it))
        .collect();
    kept.extend(launched.daemon_folders().iter().map(|folder| disk.resolve(folder)));
    kept.extend(["guard", "empty"].map(|name| host.store.path().join(name)));
    let kept_in = |folder: &Path| kept.iter().find(|kept| kept.starts_with(folder));

    let mut folders = Vec::new();
    for folder in [launched.sessions()].into_iter().chain(launched.chosen_sessions()) {
        let real = disk.resolve(&folder);
        if let Some(kept) = kept_in(&real) {
            return Err(io::Error::other(format!(
                "OMP keeps its threads in {}, so a read-only thread could change {}. Set {SESSIONS_VARIABLE} to a folder that holds only threads",
                folder.display(),
                kept.display()
            )));
        }
        folders.push(real);
    }

    // Where earlier threads are. A noted folder that has become a link is no longer the one that OMP named.
    let mut earlier = host.store.history_folders(&listed.sessions(), disk);
    earlier.retain(|folder| disk.resolve(folder) == *folder);
    earlier.push(disk.resolve(&listed.sessions()));
    earlier.extend(listed.chosen_sessions().map(|folder| disk.resolve(&folder)));
    for folder in earlier {
        if !folders.contains(&folder) && kept_in(&folder).is_none() && disk.folder_inode(&folder).is_some() {
            folders.push(folder);
        }
    }
    Ok(folders)
}
