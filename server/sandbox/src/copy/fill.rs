//! The first copy of a root, which is made while nothing runs in the sandbox.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, FileTime, Stamp, about};
use omp_acp_base::folder::{Folder, open_file};
use omp_acp_base::repository::top_of;
use omp_acp_base::store::create_private;
use omp_acp_checkpoint::Version;
use rayon::prelude::*;
use rustix::fs::XattrFlags;

use super::Copy;
use super::pack::{FOLDER, PLAIN_BITS, Packed};
use super::table::{Print, Row};
use super::walk::{Found, Listing};
use crate::SandboxSpec;
use crate::own_files::remove_tree;

impl Copy {
    /// The roots that these directories need, beyond those that the copy has.
    pub fn missing_roots(&self, spec: &SandboxSpec, disk: Disk) -> io::Result<Vec<PathBuf>> {
        let home = spec.environment.home();
        let mut wanted: Vec<PathBuf> = spec
            .directories
            .iter()
            .map(|path| root_for(path, &home, disk))
            .collect();
        wanted.sort();
        wanted.dedup_by(|later, earlier| later.starts_with(earlier));
        wanted.retain(|root| self.root_of(root).is_none());
        for root in &wanted {
            let closed = spec.closed.iter().filter(|path| disk.exists(path));
            if let Some(held) = closed.chain(self.roots()).find(|path| path.starts_with(root)) {
                let (root, held) = (root.display(), held.display());
                return Err(io::Error::other(format!(
                    "{root} cannot be copied, since it holds {held}"
                )));
            }
        }
        Ok(wanted)
    }

    pub fn fill(&mut self, root: PathBuf, disk: Disk) -> io::Result<()> {
        let stored = self.files.in_tree(&root);
        // An earlier attempt may have been killed.
        remove_tree(&stored, disk)?;
        create_private(&stored, disk)?;
        let now = FileTime::now();
        let listing = self.walk(None).list(&Folder::open(&root, disk)?, &root, disk)?;
        for found in &listing.found {
            if found.stamp.is_some_and(|stamp| stamp.kind.is_dir()) {
                fs::create_dir(self.files.in_tree(&found.path))?;
            }
        }
        let copy_one = |found: &Found| self.copy_one(found, now).map_err(about(&found.path));
        let (rows, repositories) = rayon::join(
            || listing.found.par_iter().map(copy_one).collect::<io::Result<Vec<Row>>>(),
            || self.copy_repositories(&root, &listing.tops, Disk::here()),
        );
        self.table.update(rows?, disk)?;
        self.add_repositories(repositories?);
        if self.has_overlays() && self.cover_users_folders(&root, &listing).is_err() {
            self.go_without_overlays(disk)?;
        }
        self.installed.note(&root, &listing.left_out, disk);
        self.state.roots.push(root);
        self.save(disk)
    }

    fn copy_one(&self, found: &Found, now: FileTime) -> io::Result<Row> {
        let stored = self.files.in_tree(&found.path);
        let (packed, stamp) = match found.stamp {
            Some(stamp) if stamp.kind.is_dir() => (Packed::without_bytes(FOLDER), Some(stamp)),
            Some(stamp) if stamp.kind.is_file() => self.copy_file(&found.path, &stored)?,
            Some(_) => {
                let target = fs::read_link(&found.path)?;
                std::os::unix::fs::symlink(&target, &stored)?;
                let stamp = Stamp::at(&stored, Disk::here())?;
                (Packed::without_bytes(Version::Link { target }), Some(stamp))
            }
            None => (Packed::ABSENT, None),
        };
        let mut row = Row::agreed(found.path.clone(), packed, found.is_ignored);
        row.users_print = Print::of(found.stamp, now);
        row.copys_print = Print::of(stamp, now);
        Ok(row)
    }

    /// It keeps its time, so that a build finds its results fresh. One that cannot be read is left out.
    fn copy_file(&self, path: &Path, stored: &Path) -> io::Result<(Packed, Option<Stamp>)> {
        let Ok((users, stamp)) = open_file(path, Disk::here()) else {
            return Ok((Packed::ABSENT, None));
        };
        let mode = stamp.mode & PLAIN_BITS;
        let file = File::options().write(true).create_new(true).mode(mode).open(stored)?;
        let packed = self.pack.keep(&users, stamp.size, mode, &file)?;
        file.set_modified(stamp.modified_at.into())?;
        let mut stamp = Stamp::of(&file)?;
        if stamp.mode != mode {
            file.set_permissions(Permissions::from_mode(mode))?;
            stamp = Stamp::of(&file)?;
        }
        Ok((packed, Some(stamp)))
    }

    /// Only what is left out shows through from the user's folder. A folder that is covered can also be renamed.
    fn cover_users_folders(&self, root: &Path, listing: &Listing) -> io::Result<()> {
        let mut open: HashSet<&Path> = listing.left_out.iter().flat_map(|path| path.ancestors()).collect();
        open.insert(root);
        for Found { path, stamp, .. } in &listing.found {
            let is_folder = stamp.is_some_and(|stamp| stamp.kind.is_dir());
            if is_folder && !open.contains(path.as_path()) && path.parent().is_some_and(|parent| open.contains(parent))
            {
                cover(&self.files.in_tree(path))?;
            }
        }
        for top in &listing.tops {
            cover(&self.files.in_tree(&top.join(".git")))?;
        }
        Ok(())
    }
}

/// Keeps an overlay from showing, in this stored folder, what the user has in theirs.
pub fn cover(stored: &Path) -> io::Result<()> {
    Ok(rustix::fs::lsetxattr(
        stored,
        "user.overlay.opaque",
        b"y",
        XattrFlags::empty(),
    )?)
}

/// Git needs all of a work tree. A folder that its repository ignores is none of that repository's business.
fn root_for(directory: &Path, home: &Path, disk: Disk) -> PathBuf {
    let Some(top) = top_of(directory, home, disk).filter(|top| *top != directory) else {
        return directory.to_owned();
    };
    let is_ignored = git2::Repository::open(top).and_then(|repository| repository.is_path_ignored(directory));
    if is_ignored == Ok(false) { top } else { directory }.to_owned()
}
