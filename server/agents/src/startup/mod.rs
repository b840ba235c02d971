//! All that is read from disk for one start of a runtime, read once.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

mod credentials;
mod digest;
mod discovery;
mod project_files;
mod spec;
mod user_files;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_base::disk::Disk;
use omp_acp_base::store::Store;
use omp_acp_policy::confinement::Confinement;
use omp_acp_policy::profile::Loads;

pub use self::credentials::Credentials;
pub use self::digest::Digest;
pub(crate) use self::discovery::users_instructions;
pub use self::project_files::ProjectFiles;
pub use self::spec::{Place, Services, Spec};
pub use self::user_files::UserFiles;
pub(crate) use self::user_files::with_dotenv;

pub struct Startup {
    pub spec: Arc<Spec>,
    pub digest: Digest,
    pub executable: PathBuf,
    pub files: UserFiles,
    pub credentials: Credentials,
    /// Where it may read if it is confined.
    pub confinement: Confinement,
    /// A directory in which nothing can be loaded.
    pub empty: PathBuf,
}

impl Startup {
    pub fn read(spec: Arc<Spec>, executable: PathBuf, files: UserFiles, store: &Store, disk: Disk) -> io::Result<Self> {
        let home = spec.environment.home();
        let loaded_project = match spec.profile.loads() {
            Loads::Project => Some(spec.place.cwd.as_path()),
            Loads::Nothing | Loads::Users => None,
        };
        let credentials = Credentials::read(&files, &spec.environment, loaded_project, disk);
        let confinement = files.confinement(&spec, store, disk);
        let digest = Digest {
            user: digest::of_user(&home, &files, &executable, &credentials.logins, disk),
            project: digest::of_project(&home, &confinement, disk),
        };
        let empty = store.folder("empty", disk)?;
        Ok(Self {
            spec,
            digest,
            executable,
            files,
            credentials,
            confinement,
            empty,
        })
    }
}
