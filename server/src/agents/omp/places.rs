//! The folders that hold OMP's threads.

use std::io;
use std::path::Path;

use omp_acp_policy::environment::Environment;

use super::layout::Layout;
use crate::agent::Host;
use crate::store::Disk;

/// Remembers a folder in which OMP keeps a thread, unless we look there already.
#[allow(dead_code)]
pub fn note_history_folder(folder: &Path, environment: &Environment, host: &Host, disk: Disk) -> io::Result<()> {
    let default = Layout::new(environment, &host.launcher, disk).sessions();
    if folder.parent() == Some(&default) || host.store.history_folders(&default, disk).iter().any(|it| it == folder) {
        return Ok(());
    }
    host.store.add_history_folder(&default, folder, disk)
}
