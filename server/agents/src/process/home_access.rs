//! What a jailed runtime must read in the home directory's hidden folders, which are otherwise closed to it.

use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;

use crate::startup::{Startup, UserFiles};

/// Cloud providers' logins, and settings that hold none.
const ALWAYS: [&str; 6] = [
    ".aws",
    ".config/gcloud",
    ".bunfig.toml",
    ".config/git/ignore",
    ".gitignore",
    ".gitignore_global",
];
/// Variables with these endings name certificates, libraries or a provider's login.
const PATH_VARIABLES: [&str; 8] = [
    "_FILE",
    "_FILES",
    "_CERT",
    "_CERTS",
    "_CERT_DIR",
    "_BUNDLE",
    "_CREDENTIALS",
    "LIBRARY_PATH",
];

/// The real paths of the home directory's hidden folders and files. A hidden link counts if it leads elsewhere in there.
pub fn hidden_in(home: &Path, disk: Disk) -> Vec<PathBuf> {
    let with_dot = disk.children(home).filter(|path| starts_with_dot(path));
    let without_dot = omp_acp_base::platform::HIDDEN_BY_NAME
        .iter()
        .map(|name| home.join(name));
    with_dot
        .chain(without_dot)
        .map(|path| disk.resolve(&path))
        .filter(|real| real.starts_with(home) && real != home)
        .collect()
}

fn starts_with_dot(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b".")
}

/// The user's files for this agent, what its variables name, and the installs of these programs.
pub fn needed(startup: &Startup, environment: &Environment, programs: &[PathBuf], disk: Disk) -> Vec<PathBuf> {
    let home = &startup.confinement.home;
    let mut paths = Vec::from(ALWAYS.map(|name| home.join(name)));
    for program in programs {
        paths.extend(install_of(&disk.resolve(program), home, disk));
    }
    paths.extend(startup.credentials.folders.iter().cloned());
    paths.extend(startup.confinement.libraries.iter().cloned());

    let mut needed = resolved(&paths, disk);
    needed.extend(named_by(environment, disk));
    needed.extend(users_own(&startup.files, home, disk));
    needed
}

/// The certificates, libraries and logins that these variables name.
pub fn named_by(environment: &Environment, disk: Disk) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for (name, value) in environment.iter() {
        let name = name.as_encoded_bytes();
        if PATH_VARIABLES.iter().any(|ending| name.ends_with(ending.as_bytes())) {
            paths.extend(std::env::split_paths(value));
        }
    }
    resolved(&paths, disk)
}

/// The user's settings, logins and instructions for an agent.
pub fn users_own(files: &UserFiles, home: &Path, disk: Disk) -> Vec<PathBuf> {
    let mut own = crate::startup::users_instructions(&files.agent, home, disk);
    own.push(files.agent.clone());
    own.extend(files.dotenv.iter().cloned());
    own.extend(files.more_credentials.iter().cloned());
    resolved(&own, disk)
}

/// The real paths of those that are absolute.
fn resolved(paths: &[PathBuf], disk: Disk) -> Vec<PathBuf> {
    paths
        .iter()
        .filter(|path| path.is_absolute())
        .map(|path| disk.resolve(path))
        .collect()
}

/// A script needs the packages around it, and an interpreter the libraries beside its folder.
pub fn install_of(program: &Path, home: &Path, disk: Disk) -> Vec<PathBuf> {
    let mut install = Vec::new();
    let folders_above = program.ancestors().skip(1);
    for folder in folders_above.take_while(|folder| *folder != home) {
        if folder.ends_with("node_modules") || disk.exists(&folder.join("package.json")) {
            install.push(folder.to_owned());
        }
    }
    // For `PREFIX/bin/node` they are in `PREFIX/lib`.
    if let Some(prefix) = program.ancestors().nth(2) {
        install.push(prefix.join("lib"));
    }
    install.push(program.to_owned());
    install
}
