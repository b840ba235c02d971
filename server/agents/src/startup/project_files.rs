//! What in a project would run in an agent or configure it. This only decides whether to ask: an untrusted
//! project's files stay closed whether or not they are named here.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_policy::agent_files::{self, Kind, Reader};

use super::discovery::{self, MOST_ENTRIES};

/// A question names no more files than this.
const MOST_NAMES: usize = 40;

/// One agent's part of [`agent_files::TABLE`].
pub struct ProjectFiles(Reader);

impl ProjectFiles {
    /// For an agent whose discovery we do not know.
    pub const ANY: Self = Self(Reader::Unknown);
    pub const OMP: Self = Self(Reader::Omp);
    pub const PI: Self = Self(Reader::Pi);

    /// The names for the question of trust, as the user would write them from `cwd`.
    pub fn found(&self, cwd: &Path, home: &Path, disk: Disk) -> Vec<String> {
        let mut paths = Vec::new();
        for path in self.paths(cwd, home, disk) {
            if disk.folder_inode(&path).is_some() {
                paths.extend(disk.children(&path).take(MOST_NAMES));
            } else {
                paths.push(path);
            }
        }
        let names: BTreeSet<String> = paths
            .iter()
            .map(|path| path.strip_prefix(cwd).unwrap_or(path).display().to_string())
            .collect();
        names.into_iter().take(MOST_NAMES).collect()
    }

    /// The files and folders of code that exist. What is in the home directory is the user's own, and is left out.
    pub(super) fn paths(&self, cwd: &Path, home: &Path, disk: Disk) -> BTreeSet<PathBuf> {
        let mut paths = BTreeSet::new();
        if cwd != home {
            for file in agent_files::code(Kind::File, self.0) {
                paths.extend(discovery::paths_of(file, cwd, disk));
            }
        }
        for folder in cwd.ancestors().filter(|folder| *folder != home) {
            for own in agent_files::code(Kind::OwnFolder, self.0) {
                let children = disk.children(&folder.join(own.name)).take(MOST_ENTRIES);
                paths.extend(children.filter(|path| agent_files::is_code_in_own_folder(discovery::name_of(path))));
            }
            for shared in agent_files::code(Kind::SharedFolder, self.0) {
                if !disk.exists(&folder.join(shared.name)) {
                    continue;
                }
                for inside in agent_files::code(Kind::InFolder, self.0) {
                    paths.insert(folder.join(shared.name).join(inside.name));
                }
            }
        }
        paths.retain(|path| disk.exists(path));
        paths
    }
}
