//! The "always" answers of each project, in `rules/HASH.json`. All our processes share them, so none keeps a copy.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use omp_acp_policy::limits;
use omp_acp_policy::rules::{Project, Rules};
use serde::{Deserialize, Serialize};

use super::files::remove;
use super::{Store, short_name, versioned, write_whole};
use crate::disk::{Disk, about};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct StoredRules {
    version: u32,
    /// For a person who looks into the folder. The file's name decides whose rules they are.
    project: String,
    #[serde(flatten)]
    rules: Rules,
}

fn file_path(store: &Store, project: &Project) -> PathBuf {
    let name = short_name(project.folder.as_os_str().as_bytes());
    store.path().join("rules").join(format!("{name}.json"))
}

pub fn read(store: &Store, project: &Project, disk: Disk) -> io::Result<Rules> {
    let path = file_path(store, project);
    match versioned::read::<StoredRules>(&path, VERSION, disk) {
        Ok(Some(stored)) => Ok(stored.rules),
        Ok(None) => Ok(Rules::default()),
        Err(error) => Err(io::Error::other(format!(
            "{}: {error}. It allows nothing, and is left as it is until you mend or delete it",
            path.display()
        ))),
    }
}

/// A file that cannot be read is not changed.
pub fn change(store: &Store, project: &Project, change: impl FnOnce(&mut Rules), disk: Disk) -> io::Result<()> {
    let _lock = store.lock("rules", disk)?;
    let mut rules = read(store, project, disk)?;
    let count_before = rules.len();
    change(&mut rules);
    let path = file_path(store, project);
    if rules.is_empty() {
        return remove(&path);
    }
    // Other threads may have used up the room since the question was put.
    if rules.len() > count_before && rules.len() > limits::RULES {
        return Err(io::Error::other(format!(
            "a project has at most {} rules",
            limits::RULES
        )));
    }
    let stored = StoredRules {
        version: VERSION,
        project: project.folder.display().to_string(),
        rules,
    };
    write(&path, &stored, disk)
}

fn write(path: &Path, stored: &StoredRules, disk: Disk) -> io::Result<()> {
    let json = serde_json::to_vec_pretty(stored)?;
    if json.len() as u64 > limits::TEXT_FILE_BYTES {
        return Err(about(path)(io::Error::other("it would be too large to be read again")));
    }
    write_whole(path, &json, disk)
}
