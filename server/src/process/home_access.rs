//! What a sandboxed runtime must read in the home directory's hidden folders, which are otherwise closed to it.

use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;

use crate::disk::Disk;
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

/// Hidden files too, and what a hidden link leads to elsewhere in the home directory.
pub fn hidden_in(home: &Path, disk: Disk) -> Vec<PathBuf> {
    let hidden = disk.children(home).filter(|path| {
        path.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    });
    let hidden = hidden.chain(crate::platform::HIDDEN_BY_NAME.iter().map(|name| home.join(name)));
    hidden
        .map(|path| disk.resolve(&path))
        .filter(|real| real.starts_with(home) && real != home)
        .collect()
}

/// The user's files for this agent, what its variables name, and the installs of these programs.
pub fn needed(startup: &Startup, environment: &Environment, programs: &[PathBuf], disk: Disk) -> Vec<PathBuf> {
    let home = &startup.confinement.home;
    let mut needed = Vec::from(ALWAYS.map(|name| home.join(name)));
    needed.extend(
        programs
            .iter()
            .flat_map(|program| install_of(&disk.resolve(program), home, disk)),
    );
    needed.extend(
        startup
            .credentials
            .folders
            .iter()
            .chain(&startup.confinement.libraries)
            .cloned(),
    );
    [
        resolved(needed, disk),
        named_by(environment, disk),
        users_own(&startup.files, home, disk),
    ]
    .concat()
}

/// The certificates, libraries and logins that these variables name.
pub fn named_by(environment: &Environment, disk: Disk) -> Vec<PathBuf> {
    let variables = environment.iter().filter(|(name, _)| {
        PATH_VARIABLES
            .iter()
            .any(|ending| name.as_encoded_bytes().ends_with(ending.as_bytes()))
    });
    resolved(
        variables.flat_map(|(_, value)| std::env::split_paths(value)).collect(),
        disk,
    )
}

/// The user's settings, logins and instructions for an agent.
pub fn users_own(files: &UserFiles, home: &Path, disk: Disk) -> Vec<PathBuf> {
    let mut own = crate::startup::users_instructions(&files.agent, home, disk);
    own.extend(
        [&files.agent]
            .into_iter()
            .chain(&files.dotenv)
            .chain(&files.more_credentials)
            .cloned(),
    );
    resolved(own, disk)
}

fn resolved(paths: Vec<PathBuf>, disk: Disk) -> Vec<PathBuf> {
    paths
        .iter()
        .filter(|path| path.is_absolute())
        .map(|path| disk.resolve(path))
        .collect()
}

/// A script needs the packages around it, and an interpreter the libraries beside its folder.
fn install_of(program: &Path, home: &Path, disk: Disk) -> Vec<PathBuf> {
    let folders = program.ancestors().skip(1).take_while(|folder| *folder != home);
    let is_package = |folder: &&Path| folder.ends_with("node_modules") || disk.exists(&folder.join("package.json"));
    let libraries = program.ancestors().nth(2).map(|prefix| prefix.join("lib"));
    folders
        .filter(is_package)
        .map(Path::to_owned)
        .chain(libraries)
        .chain([program.to_owned()])
        .collect()
}
