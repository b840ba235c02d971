//! What waits in the copy, and the two ways in which it stops waiting.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_checkpoint::{Change, Entry, NetChanges, TurnId, Version, Way, look_only};

use super::bring_in::{in_writing_order, is_in_the_way};
use super::table::Row;
use super::{Access, Copy, below};
use crate::repository::CopiedRepository;

#[derive(Clone, Default)]
pub struct Waiting {
    /// From each base to the copy's version. The thread's ledger has their bytes.
    pub changes: NetChanges,
    /// The ignored files that the agent has written by name. They are applied only by name.
    pub ignored: Vec<PathBuf>,
    /// Each branch, tag or stash with commits that the user lacks, in words.
    pub commits: Vec<String>,
}

impl Waiting {
    /// Whether an apply with no paths has anything to do.
    pub fn can_be_applied(&self) -> bool {
        self.changes.files().next().is_some() || !self.commits.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.can_be_applied() && self.ignored.is_empty()
    }
}

impl Copy {
    pub fn waiting(&mut self, paths: &[PathBuf], disk: Disk) -> io::Result<Waiting> {
        for path in paths {
            // A folder with ignored files in it does not name those.
            if self.table.get(path).is_none_or(|row| row.is_ignored) {
                self.name(path.clone());
            }
        }
        self.look(disk)?;
        let mut settled = Vec::new();
        for row in self.table.rows().filter(|row| row.waits() && is_users_too(row, disk)) {
            let mut row = row.clone();
            row.set_base(row.seen.clone());
            settled.push(row);
        }
        self.table.update(settled, disk)?;
        self.last_seen(paths, disk)
    }

    /// What waited at the last look.
    pub fn last_seen(&self, paths: &[PathBuf], disk: Disk) -> io::Result<Waiting> {
        let ledger = self.ledger()?;
        let mut waiting = Waiting::default();
        for row in self.table.rows().filter(|row| row.waits()) {
            if self.is_selected(row, paths) {
                waiting.changes.add(Entry::Found(Change {
                    path: row.path.clone(),
                    before: self.pack.lend(row.base(), &ledger, disk)?,
                    after: self.pack.lend(&row.seen, &ledger, disk)?,
                }));
            } else if paths.is_empty() && row.is_ignored && row.is_named && row.seen.version.is_file() {
                waiting.ignored.push(row.path.clone());
            }
        }
        waiting.ignored.sort();
        if paths.is_empty() {
            waiting.commits = self
                .state
                .repositories
                .iter()
                .flat_map(CopiedRepository::waiting)
                .collect();
        }
        Ok(waiting)
    }

    fn is_selected(&self, row: &Row, paths: &[PathBuf]) -> bool {
        if !row.is_ignored {
            return paths.is_empty() || paths.iter().any(|path| row.path.starts_with(path));
        }
        let names_it =
            |path: &PathBuf| row.path.starts_with(path) && self.table.get(path).is_some_and(|row| row.is_ignored);
        paths.iter().any(names_it)
    }

    /// The user's files have taken these changes, or lost them again.
    pub fn agree_on(&mut self, changes: &NetChanges, way: Way, disk: Disk) -> io::Result<()> {
        let ledger = self.ledger()?;
        let mut rows = Vec::new();
        for (path, net) in &changes.paths {
            let version = match way {
                Way::Forward => &net.after,
                Way::Back => &net.before,
            };
            let mut row = self.table.row(path, false);
            if row.seen.version == *version {
                row.set_base(row.seen.clone());
            } else {
                row.set_base(self.pack.take_from(&ledger, version, disk)?);
            }
            row.users_print = None;
            rows.push(row);
        }
        self.table.update(rows, disk)
    }

    /// Returns what was dropped.
    pub fn discard(
        &mut self,
        paths: &[PathBuf],
        turn: Option<TurnId>,
        access: &dyn Access,
        disk: Disk,
    ) -> io::Result<Waiting> {
        let dropped = self.waiting(paths, disk)?;
        self.begin_turn(turn, disk)?;
        let dropped_paths = dropped.changes.paths.keys().chain(&dropped.ignored);
        let rows: Vec<Row> = dropped_paths.map(|path| self.table.row(path, false)).collect();
        let mut rows = in_writing_order(rows, |row| (&row.path, &row.base().version));
        for root in self.roots() {
            let view = access.view(root, disk)?;
            for row in rows.iter_mut().filter(|row| row.path.starts_with(root)) {
                match self.pack.put(row.base(), &view, below(root, &row.path)) {
                    Err(error) if !is_in_the_way(&error) => return Err(error),
                    // What the user has changed there can come in now.
                    _ => row.users_print = None,
                }
            }
        }
        self.table.update(rows, disk)?;
        if paths.is_empty() {
            self.discard_commits(access, disk)?;
        } else if self.has_undelivered_commits() {
            let names = dropped
                .changes
                .paths
                .keys()
                .map(|path| path.to_string_lossy().into_owned());
            self.state.discarded.extend(names);
            self.save(disk)?;
        }
        self.bring_in(access, disk)?;
        Ok(dropped)
    }

    pub(super) fn waits(&self, path: &Path) -> bool {
        self.table.get(path).is_some_and(Row::waits)
    }
}

/// Whether the user has made the same change, or an apply was killed after it had written the file.
fn is_users_too(row: &Row, disk: Disk) -> bool {
    match (look_only(&row.path, disk), &row.seen.version) {
        (Version::Uncopied(_), _) => false,
        (Version::Folder { .. }, seen) => seen.is_folder(),
        (users, seen) => users == *seen,
    }
}
