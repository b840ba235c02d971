//! What an OMP in the mode `sandbox` needs in order to reach its thread's sandbox.

use std::io;
use std::path::PathBuf;

use omp_acp_policy::agent_files;
use omp_acp_policy::confinement::Files;

use super::layout::Layout;
use crate::agents::pi_rpc::contained::Entrance;
use crate::contract::Executable;
use crate::disk::Disk;
use crate::process::{Program, home_access};
use crate::sandbox::door;
use crate::store::create_private;

/// Our own file. After an upgrade, the kernel marks the name of the one that is running, and the new one will do.
pub fn door_executable() -> io::Result<PathBuf> {
    let own = std::env::current_exe()?;
    match own.to_str().and_then(|name| name.strip_suffix(" (deleted)")) {
        Some(name) => Ok(name.into()),
        None => Ok(own),
    }
}

/// Opens the door's socket in the temporary folder of a program that has been confined.
pub fn prepare(program: &mut Program, omp: &Executable, layout: &Layout, disk: Disk) -> io::Result<Entrance> {
    let grants = program.grants.as_mut().ok_or(io::ErrorKind::Unsupported)?;
    let folder = grants.scratch.clone();
    create_private(&folder, disk)?;
    grants.socket_directories.push(folder.clone());
    // Commands do not run in OMP's own shell, so the model must not be promised that shell's programs.
    program
        .variables
        .insert("PI_DISABLE_UUTILS_BUILTINS".into(), "1".into());
    let door = [door_executable()?, "door".into(), folder.clone()];
    Ok(Entrance {
        listener: door::listen(&folder, disk)?,
        door: door.iter().map(|word| word.display().to_string()).collect(),
        agents_files: agents_files(omp, layout, disk),
    })
}

/// JavaScript `eval` and the keeper of services are OMP's own executable, and a skill may have scripts.
fn agents_files(omp: &Executable, layout: &Layout, disk: Disk) -> Vec<PathBuf> {
    let mut files = vec![layout.natives.clone(), layout.agent.join("skills")];
    files.extend(agent_files::folders().map(|folder| layout.home.join(folder).join("skills")));
    files.push(omp.executable.clone());
    if let Some(script) = &omp.script {
        let install = home_access::install_of(&disk.resolve(script), &layout.home, disk);
        // A folder above the packages may be a project of the user's, with more in it than OMP.
        files.extend(install.into_iter().filter(|path| path.ends_with("node_modules")));
        files.push(script.clone());
    }
    files.iter().filter_map(|path| disk.canonical(path)).collect()
}
