//! Noticing that a file which an agent reads as it starts has changed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_policy::agent_files;
use omp_acp_policy::confinement::{Confinement, Files};
use omp_acp_policy::instructions::Imports;
use walkdir::DirEntry;

use super::discovery::{self, MOST_ENTRIES};
use super::{ProjectFiles, UserFiles};

const STATE_FOLDERS: [&str; 4] = ["cache", "logs", "node_modules", "sessions"];
const STATE_EXTENSIONS: [&str; 6] = ["db", "db-shm", "db-wal", "jsonl", "lock", "log"];

/// Of the files that the agent reads as it starts. A waiting runtime with another digest has gone stale.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Digest {
    pub user: u64,
    pub project: u64,
}

pub fn of_user(home: &Path, files: &UserFiles, executable: &Path, logins: &[String], disk: Disk) -> u64 {
    let mut paths = discovery::files_in(home, disk);
    paths.extend(discovery::in_agents_folder(&files.agent, disk).map(DirEntry::into_path));
    paths.extend(files.dotenv.iter().cloned());
    paths.push(executable.to_owned());

    let mut hasher = DefaultHasher::new();
    logins.hash(&mut hasher);
    hash_files(paths, Imports::new(home, &disk, |_| true), &mut hasher, disk);
    hasher.finish()
}

pub fn of_project(home: &Path, confinement: &Confinement, disk: Disk) -> u64 {
    let cwd = &confinement.cwd;
    let mut hasher = DefaultHasher::new();
    // A link may be under a name that an agent reads and we do not know.
    for link in disk.children(cwd).take(MOST_ENTRIES).filter(|path| path.is_symlink()) {
        disk.resolve(&link).hash(&mut hasher);
        link.hash(&mut hasher);
    }

    let mut paths = Vec::new();
    for folder in cwd.ancestors().filter(|folder| *folder != home) {
        paths.extend(discovery::files_in(folder, disk));
    }
    let code = project_code(confinement, disk);
    // The names count too, because a folder has no stamp.
    code.hash(&mut hasher);
    paths.extend(code);

    // A project's imports are read only inside it. Of any other, only the stamp is looked at.
    let imports = Imports::new(home, &disk, |path| confinement.admit(path, &disk).is_ok());
    hash_files(paths, imports, &mut hasher, disk);
    hasher.finish()
}

/// All that the question of trust can name for any agent, and what is inside it.
fn project_code(confinement: &Confinement, disk: Disk) -> Vec<PathBuf> {
    let named = ProjectFiles::ANY.paths(&confinement.cwd, &confinement.home, disk);
    let mut paths = Vec::new();
    for path in named.into_iter().filter(|path| !is_state(path)) {
        let inside = discovery::in_code_folder(&path, disk).take(MOST_ENTRIES);
        paths.extend(inside.map(DirEntry::into_path).filter(|path| !is_state(path)));
        paths.push(path);
    }
    paths
}

/// What agents write into their folders all the time, and do not load as code or settings.
fn is_state(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    STATE_FOLDERS.contains(&discovery::name_of(path)) || STATE_EXTENSIONS.iter().any(|state| extension == *state)
}

/// Hashes the stamps of these files and of all that they import.
fn hash_files(
    mut paths: Vec<PathBuf>,
    mut imports: Imports<Disk, impl Fn(&Path) -> bool>,
    hasher: &mut DefaultHasher,
    disk: Disk,
) {
    for path in &paths {
        if agent_files::is_context(discovery::name_of(path)) {
            imports.follow(path.clone());
        }
    }
    paths.extend(imports.into_files());
    for path in paths {
        if let Some(stamp) = disk.stamp(&path) {
            stamp.hash(hasher);
            path.hash(hasher);
        }
    }
}

#[cfg(test)]
mod tests {
    use omp_acp_policy::agent_files::{Kind, Reader};
    use omp_acp_policy::plain_files::is_plain_file;

    use super::*;

    /// A file for each way in which the table can make something code.
    fn code_files() -> Vec<String> {
        let names = |kind| agent_files::code(kind, Reader::Unknown).map(|entry| entry.name);
        let mut files: Vec<String> = names(Kind::File).map(|name| name.replace('*', "staging")).collect();
        for folder in names(Kind::OwnFolder) {
            files.push(format!("{folder}/unlisted.ts"));
            files.push(format!("{folder}/unlisted/index.ts"));
        }
        for folder in names(Kind::OwnFolder).chain(names(Kind::SharedFolder)) {
            for inside in names(Kind::InFolder) {
                if inside.contains('.') {
                    files.push(format!("{folder}/{inside}"));
                } else {
                    files.push(format!("{folder}/{inside}/index.ts"));
                }
            }
        }
        files
    }

    #[test]
    fn whatever_the_question_of_trust_names_makes_a_spare_stale_and_is_protected() {
        let disk = Disk::here();
        for name in code_files() {
            let folder = tempfile::tempdir().unwrap();
            let home = disk.resolve(folder.path());
            let confinement = Confinement {
                cwd: home.join("project"),
                more_directories: Vec::new(),
                libraries: Vec::new(),
                home: home.clone(),
                protected: Vec::new(),
            };
            let file = confinement.cwd.join(&name);

            let without = of_project(&home, &confinement, disk);
            disk.write(&file, b"first").unwrap();
            let created = of_project(&home, &confinement, disk);
            assert_eq!(created, of_project(&home, &confinement, disk), "{name}");
            disk.write(&file, b"the second").unwrap();
            let changed = of_project(&home, &confinement, disk);

            let asked_about = ProjectFiles::ANY.found(&confinement.cwd, &home, disk);
            assert!(asked_about.contains(&name), "{name} is not asked about");
            assert!(without != created && created != changed, "{name} is not noticed");
            assert!(!is_plain_file(&file, &confinement, &disk), "{name} is not protected");
        }
    }
}
