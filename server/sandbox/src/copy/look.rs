//! Finds what has changed in the copy since the last look, and notes it for the turn that it belongs to.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;

use omp_acp_base::disk::{Disk, FileTime};
use omp_acp_base::folder::Folder;
use omp_acp_checkpoint::{Change, Entry, Uncopied, Version};
use rayon::prelude::*;

use super::pack::Packed;
use super::table::{Print, Row};
use super::walk::{Found, Walk};
use super::{Copy, below};

impl Copy {
    /// `named` is given for the copy's side.
    pub(super) fn walk<'a>(&'a self, named: Option<&'a BTreeSet<PathBuf>>) -> Walk<'a> {
        Walk {
            rules: &self.rules,
            home: self.environment.home(),
            table: &self.table,
            named,
            entries: AtomicUsize::new(0),
        }
    }

    pub(super) fn look(&mut self, disk: Disk) -> io::Result<()> {
        let mut changed = Vec::new();
        let mut tops = Vec::new();
        for root in self.roots() {
            let tree = self.files.tree(root, disk)?;
            let now = FileTime::now();
            let mut listing = self.walk(Some(&self.named)).list(&tree, root, disk)?;
            let look_at = |found: &Found| self.look_at(found, &tree, root, now);
            changed.par_extend(listing.found.par_iter().filter_map(look_at));
            tops.append(&mut listing.tops);
        }
        let mut entries = self.look_at_refs(&tops, disk)?;
        if let Some(turn) = self.state.turn {
            let ledger = self.ledger()?;
            for (before, row) in changed
                .iter()
                .filter(|(before, row)| before.version != row.seen.version)
            {
                entries.push(Entry::Found(Change {
                    path: row.path.clone(),
                    before: self.pack.lend(before, &ledger, disk)?,
                    after: self.pack.lend(&row.seen, &ledger, disk)?,
                }));
            }
            if !entries.is_empty() {
                ledger.record(turn, &entries, disk)?;
            }
        }
        self.table
            .update(changed.into_iter().map(|(_, row)| row).collect(), disk)?;
        self.named.clear();
        self.written.clear();
        Ok(())
    }

    /// The earlier version and the new row, unless the old row still holds.
    fn look_at(&self, found: &Found, tree: &Folder, root: &Path, now: FileTime) -> Option<(Packed, Row)> {
        let print = Print::of(found.stamp, now);
        let is_named = self.written.contains(&found.path);
        let known = self.table.get(&found.path);
        let has_same_rule = |row: &Row| row.is_ignored == found.is_ignored || row.base().version != Version::Absent;
        let holds = |row: &Row| row.copys_print == print && has_same_rule(row) && (row.is_named || !is_named);
        if print.is_some() && known.is_some_and(holds) {
            return None;
        }
        let mut row = match known {
            None if found.is_shared => Row::agreed(found.path.clone(), self.users_version(root, &found.path)?, true),
            _ => self.table.row(&found.path, found.is_ignored),
        };
        if row.base().version == Version::Absent {
            row.is_ignored = found.is_ignored;
        }
        let before = row.seen.clone();
        let read = self
            .pack
            .read_in(tree, below(root, &found.path), found.stamp, &[&row.seen, row.base()]);
        // It is read again at the next look, and waits until then.
        row.copys_print = print.filter(|_| read.is_ok());
        row.set_seen(read.unwrap_or(Packed::without_bytes(Version::Uncopied(Uncopied::Unreadable))));
        row.is_named |= is_named;
        Some((before, row))
    }

    #[expect(clippy::disallowed_methods, reason = "its caller has a `Disk`, on another thread")]
    fn users_version(&self, root: &Path, path: &Path) -> Option<Packed> {
        let users = Folder::open(root, Disk::here()).ok()?;
        let path = below(root, path);
        self.pack.read_in(&users, path, users.stamp_of(path).ok(), &[]).ok()
    }
}
