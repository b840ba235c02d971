//! Lends the user's git objects to the copy, as hard links, which outlast the user's `git gc`.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::folder::Folder;
use omp_acp_base::store::{create_private, short_name};
use omp_acp_policy::confinement::Files;
use omp_acp_policy::limits;
use omp_acp_policy::repository::is_hex;
use rayon::prelude::*;

use super::files::{names_in, text_of};
use super::users::GitFolders;
use crate::machine::LENT_FOLDER;

const PACK_ENDINGS: [&str; 4] = [".pack", ".idx", ".rev", ".promisor"];

/// Lends what is new, and points the copy's git directory at all of it.
pub fn lend(users: &GitFolders, git_directory: &Folder, lent: &Path, disk: Disk) -> io::Result<()> {
    let name = short_name(users.common.path().as_os_str().as_encoded_bytes());
    create_private(&lent.join(&name), disk)?;
    let target = Folder::open(&lent.join(&name), disk)?;
    for store in stores(users, disk) {
        let Ok(source) = Folder::open(&store, disk) else {
            continue;
        };
        let folders = names_in(&source, "")?;
        folders
            .par_iter()
            .try_for_each(|folder| lend_folder(&source, &target, folder))?;
    }
    git_directory.write("objects/info/alternates", format!("{LENT_FOLDER}/{name}\n"))
}

/// The repository's own folder of objects, and those that it borrows from.
fn stores(users: &GitFolders, disk: Disk) -> Vec<PathBuf> {
    let own = disk.resolve(&users.common.path().join("objects"));
    let alternates = text_of(&users.common, "objects/info/alternates").unwrap_or_default();
    let mut stores: Vec<PathBuf> = alternates.lines().map(|line| disk.resolve(&own.join(line))).collect();
    stores.push(own);
    stores
}

fn lend_folder(source: &Folder, target: &Folder, folder: &str) -> io::Result<()> {
    let is_object: fn(&str) -> bool = match folder {
        "pack" => |name| PACK_ENDINGS.iter().any(|ending| name.ends_with(ending)),
        _ if folder.len() == 2 && is_hex(folder) => is_hex,
        _ => return Ok(()),
    };
    let Ok(source) = source.folder(folder) else {
        return Ok(());
    };
    let target = target.make_folder(folder)?;
    let lent: HashSet<_> = target.names(usize::MAX)?.into_iter().collect();
    for name in source.names(limits::COPIED_ENTRIES)? {
        if lent.contains(&name) || !name.to_str().is_some_and(is_object) || source.link_into(&name, &target).is_ok() {
            continue;
        }
        // It is on another file system, or git has just packed it.
        if let Ok((mut file, _)) = source.file(&name) {
            target.write_with(&name, |copy| io::copy(&mut file, copy).map(drop))?;
        }
    }
    Ok(())
}
