//! Where a thread may work, and which runtime it needs there.

use std::path::{Path, PathBuf};

use omp_acp_agents::startup::{Place, Services, Spec};
use omp_acp_base::disk::{Disk, blocking};
use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::directory;
use omp_acp_policy::profile::Profile;
use omp_acp_policy::refusal::Refusal;

use super::{Client, Fault, Threads};

pub fn real_directory(path: &Path, disk: Disk) -> Result<PathBuf, Fault> {
    let refused = |refusal| Err(Fault::about(path)(refusal));
    if path.is_relative() {
        return refused(Refusal::RelativeDirectory);
    }
    if disk.is_closed(path) {
        return refused(Refusal::ClosedDirectory);
    }
    match disk.canonical(path) {
        Some(real) if disk.folder_inode(&real).is_some() => Ok(real),
        _ => refused(Refusal::MissingDirectory),
    }
}

/// The runtime that this editor needs in these directories, if it may work there in this mode. It trusts nothing.
pub async fn spec(
    threads: &Threads,
    client: &Client,
    cwd: &Path,
    added: &[PathBuf],
    mode: Authority,
) -> Result<Spec, Fault> {
    let profile = Profile::of_mode(mode);
    if profile.only_reads() && threads.pool.host.launcher.arguments.is_some() {
        return Err(Fault::about(mode.id())(Refusal::RuntimeArguments));
    }
    let home = client.environment.home();
    let cwd = cwd.to_owned();
    let mut added = added.to_vec();
    let roots = threads.roots.clone();
    let place = blocking(move |disk| {
        let home = disk.resolve(&home);
        let admit = |path: &Path| directory::admit(path, mode, &home, &roots);
        // A mode goes on without a directory that is too broad for it.
        added.retain(|path| disk.exists(path) && admit(path) != Err(Refusal::BroadDirectory));
        let place = Place::new(real_directory(&cwd, disk)?, added, disk);
        for path in place.directories() {
            admit(path).map_err(Fault::about(path))?;
        }
        Ok::<_, Fault>(place)
    })
    .await?;
    let services = if threads.pool.agent.binds_services() {
        client.services
    } else {
        Services::default()
    };
    Ok(Spec {
        place,
        profile,
        environment: client.environment.clone(),
        questions: client.questions,
        services,
        copy: None,
    })
}

/// Those of an editor's directories that the runtime goes without.
pub fn left_out(directories: &[PathBuf], spec: &Spec) -> Vec<PathBuf> {
    let is_left_out = |directory: &&PathBuf| !spec.place.more.contains(directory);
    directories.iter().filter(is_left_out).cloned().collect()
}
