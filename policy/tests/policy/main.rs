mod access;
mod commands;
mod hosts;
mod mounts;
mod parsers;
mod permission;
mod protected_files;
mod redaction;

use omp_acp_policy::confinement::Confinement;

/// A thread in `/p`, of a user whose home is `/home`.
fn project() -> Confinement {
    Confinement {
        cwd: "/p".into(),
        home: "/home".into(),
        more_directories: Vec::new(),
        libraries: Vec::new(),
        protected: Vec::new(),
    }
}
