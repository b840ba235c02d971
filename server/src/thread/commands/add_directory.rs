//! `/add-dir` in `plan` and `sandbox`. A runtime that the kernel confines may not widen its own reach, so the daemon adds the
//! directory, and the next turn gets a runtime that can read it.

use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::store::Directories;
use omp_acp_base::util::code_span;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::{self, Files};
use omp_acp_policy::directory;

use super::CommandContext;
use crate::thread::placement::real_directory;
use crate::thread::{Change, Fault};

pub async fn run(argument: &str, context: &CommandContext<'_>) -> Result<String, Fault> {
    let CommandContext {
        thread,
        attachment,
        view,
        ..
    } = context;
    if argument.is_empty() {
        return Ok("Name the directory: `/add-dir PATH`.".to_owned());
    }
    let home = attachment.client.environment.home();
    let path = Path::new(argument.trim_matches(['"', '\'']));
    let named = confinement::locate(path, &view.cwd, &home);
    let roots = thread.threads.roots.clone();
    let directory = match blocking(move |disk| admit(&named, &home, &roots, disk)).await {
        Ok(directory) => directory,
        Err(fault) => return Ok(format!("Not added: {fault}")),
    };
    let name = code_span(&directory.to_string_lossy());
    let mut last = view.settings.directories(&attachment.more_directories);
    if directory == view.cwd || last.contains(&directory) {
        return Ok(format!("{name} is already one of this thread's directories."));
    }
    let mut added = view.settings.directories(&[]);
    added.push(directory.clone());
    last.push(directory);
    thread
        .change(Change::Directories(view.cwd.clone(), Directories { added, last }))
        .await?;
    Ok(format!("Added {name}."))
}

/// Returns the real path.
fn admit(named: &Path, home: &Path, roots: &[PathBuf], disk: Disk) -> Result<PathBuf, Fault> {
    let real = real_directory(named, disk)?;
    let home = disk.resolve(home);
    directory::admit(&real, Authority::Plan, &home, roots).map_err(Fault::about(real.as_path()))?;
    // A broad directory is not added even if a `--root` names it.
    directory::admit(&real, Authority::Plan, &home, &[]).map_err(Fault::about(real.as_path()))?;
    Ok(real)
}
