//! Brings into the copy what the user has changed since the two last agreed.

use std::io;
use std::path::Path;

use omp_acp_base::disk::{Disk, FileTime};
use omp_acp_base::folder::Folder;
use omp_acp_base::util::path_list;
use omp_acp_checkpoint::{Merged, Version, merge};
use rayon::prelude::*;

use super::pack::Packed;
use super::table::{Print, Row};
use super::walk::Found;
use super::{Access, Copy, below};

impl Copy {
    pub fn bring_in(&mut self, access: &dyn Access, disk: Disk) -> io::Result<()> {
        self.look(disk)?;
        for root in self.roots().to_vec() {
            // The project may have been renamed.
            let Ok(users) = Folder::open(&root, disk) else { continue };
            let now = FileTime::now();
            let listing = self.walk(None).list(&users, &root, disk)?;
            let read = |found: &Found| self.read_users(found, &users, now);
            let changed: Vec<(Row, Packed)> = listing.found.par_iter().filter_map(read).collect();
            if !changed.is_empty() {
                self.take_in(changed, &access.view(&root, disk)?, disk)?;
            }
            self.installed.note(&root, &listing.left_out, disk);
            self.bring_in_commits(&root, &listing.tops, access, disk)?;
        }
        Ok(())
    }

    /// `None` if it is as it was, or cannot be read.
    fn read_users(&self, found: &Found, users: &Folder, now: FileTime) -> Option<(Row, Packed)> {
        let print = Print::of(found.stamp, now);
        let is_current = |row: &Row| row.users_print == print && (row.is_ignored == found.is_ignored);
        if print.is_some() && self.table.get(&found.path).is_some_and(is_current) {
            return None;
        }
        let mut row = self.table.row(&found.path, found.is_ignored);
        // A file that only the copy has is no news.
        if found.stamp.is_none() && row.base().version == Version::Absent {
            return None;
        }
        let path = below(users.path(), &found.path);
        let version = self.pack.read_in(users, path, found.stamp, &[row.base(), &row.seen]);
        row.users_print = print;
        row.is_ignored = found.is_ignored;
        Some((row, version.ok()?))
    }

    fn take_in(&mut self, changed: Vec<(Row, Packed)>, view: &Folder, disk: Disk) -> io::Result<()> {
        let stored = self.files.tree(view.path(), disk)?;
        let mut rows = Vec::new();
        let mut conflicts = Vec::new();
        for (mut row, users) in in_writing_order(changed, |(row, users)| (&row.path, &users.version)) {
            // A job may have written it since the look. The next prompt then merges the two.
            let path = below(view.path(), &row.path);
            let now = self
                .pack
                .read_in(&stored, path, stored.stamp_of(path).ok(), &[&row.seen]);
            if now.is_ok_and(|now| now.version != row.seen.version && now.version.is_file()) {
                continue;
            }
            let is_file = row.seen.version.is_file() || users.version.is_file();
            if !self.take_one(&mut row, users, view)? && is_file && is_worth_naming(&row) {
                conflicts.push(row.path.clone());
            }
            rows.push(row);
        }
        if !conflicts.is_empty() {
            let names = path_list(&conflicts, view.path());
            let note = format!("Both you and the agent have changed {names}. The copy keeps the agent's version.");
            self.notes.push(note);
        }
        self.table.update(rows, disk)
    }

    /// False on a conflict.
    fn take_one(&self, row: &mut Row, users: Packed, view: &Folder) -> io::Result<bool> {
        if users.version == row.base().version {
            return Ok(true);
        }
        let versions = [row.base(), &users, &row.seen];
        let open = |version: &Version| {
            let packed = versions.into_iter().find(|packed| packed.version == *version)?;
            Some(self.pack.bytes(packed))
        };
        let goal = match merge(&row.base().version, &users.version, &row.seen.version, open) {
            Merged::Users => users.clone(),
            Merged::Others => row.seen.clone(),
            Merged::Both { bytes, mode } => self.pack.keep(&bytes[..], bytes.len() as u64, mode, io::sink())?,
            Merged::Conflict => return Ok(false),
        };
        if goal.version != row.seen.version {
            if let Err(error) = self.pack.put(&goal, view, below(view.path(), &row.path)) {
                // It is tried again at the next prompt.
                row.users_print = None;
                return if is_in_the_way(&error) { Ok(false) } else { Err(error) };
            }
            row.copys_print = None;
        }
        row.set(users, goal);
        Ok(true)
    }
}

/// An ignored file may be a log that both sides write all the time. One such as `.env` is not.
fn is_worth_naming(row: &Row) -> bool {
    let is_hidden = row
        .path
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !row.is_ignored || row.is_named || is_hidden
}

/// Whether a write has failed because of what else the copy has.
pub(super) fn is_in_the_way(error: &io::Error) -> bool {
    use io::ErrorKind::{DirectoryNotEmpty, IsADirectory, NotADirectory, PermissionDenied};
    matches!(
        error.kind(),
        DirectoryNotEmpty | IsADirectory | NotADirectory | PermissionDenied
    )
}

/// What goes comes first, from the inside out. Then a folder comes before what is in it.
pub(super) fn in_writing_order<T>(mut all: Vec<T>, goal: impl Fn(&T) -> (&Path, &Version)) -> Vec<T> {
    all.sort_by(|one, other| goal(one).0.cmp(goal(other).0));
    let (mut ordered, coming): (Vec<T>, Vec<T>) = all.into_iter().partition(|one| *goal(one).1 == Version::Absent);
    ordered.reverse();
    ordered.extend(coming);
    ordered
}
