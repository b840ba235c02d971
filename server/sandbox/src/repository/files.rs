//! The files of a git directory, within the limits that hold for one.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;

use omp_acp_base::folder::Folder;
use omp_acp_policy::limits;

/// The names at a path that are UTF-8. There are none if it is missing or is no folder.
pub fn names_in(folder: &Folder, path: &str) -> io::Result<Vec<String>> {
    let Ok(folder) = folder.folder(path) else {
        return Ok(Vec::new());
    };
    let names = folder.names(limits::GIT_ENTRIES + 1)?;
    if names.len() > limits::GIT_ENTRIES {
        return Err(too_many(path));
    }
    Ok(names.into_iter().filter_map(|name| name.into_string().ok()).collect())
}

/// A small file without its last line break. `None` unless it can be read.
pub fn text_of(folder: &Folder, path: &str) -> Option<String> {
    let bytes = folder.read(path, limits::GIT_FILE_BYTES).ok()??;
    let text = String::from_utf8_lossy(&bytes);
    Some(text.trim_end_matches(['\n', '\r']).to_owned())
}

/// Copies a plain file, if it can be read. It keeps its time, by which git doubts the stamps in an index.
pub fn copy(path: &str, from: &Folder, to: &Folder) -> io::Result<()> {
    let Ok((mut file, stamp)) = from.file(path) else {
        return Ok(());
    };
    to.write_with(path, |copy| {
        io::copy(&mut file, copy)?;
        copy.set_permissions(Permissions::from_mode(stamp.mode))?;
        copy.set_modified(stamp.modified_at.into())
    })
}

pub fn too_many(path: &str) -> io::Error {
    io::Error::other(format!("{path} has more than {} entries", limits::GIT_ENTRIES))
}
