//! Takes back a turn that has worked on the copy, or puts it back.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use omp_acp_base::disk::Disk;
use omp_acp_base::folder::Folder;
use omp_acp_checkpoint::{Fate, Ledger, Merged, NetChanges, Version, Way, merge};

use super::bring_in::in_writing_order;
use super::table::Row;
use super::{Access, Copy, below};

impl Copy {
    /// Folders are not in the result.
    pub fn go(
        &mut self,
        changes: &NetChanges,
        way: Way,
        access: &dyn Access,
        disk: Disk,
    ) -> io::Result<BTreeMap<PathBuf, Fate>> {
        self.look(disk)?;
        let ledger = self.ledger()?;
        let mut steps = Vec::new();
        let mut fates = BTreeMap::new();
        for (path, net) in &changes.paths {
            // A change of the user's has come in between two of the turn's, and would go with them.
            if net.is_mixed() {
                fates.insert(
                    path.clone(),
                    Fate::Kept("something else changed it during that turn".to_owned()),
                );
                continue;
            }
            let (from, goal) = net.ends(way);
            steps.push((path, from, goal));
        }
        let steps = in_writing_order(steps, |(path, _, goal)| (path, goal));
        let mut rows = Vec::new();
        for root in self.roots() {
            let view = access.view(root, disk)?;
            for (path, from, goal) in steps.iter().filter(|(path, ..)| path.starts_with(root)) {
                let mut row = self.table.row(path, false);
                let fate = match self.go_one(&mut row, from, goal, &view, &ledger, disk) {
                    Ok(()) if **goal == Version::Absent => Fate::Deleted,
                    Ok(()) => Fate::Restored,
                    Err(error) => Fate::Kept(error.to_string()),
                };
                if from.is_file() || goal.is_file() {
                    fates.insert(row.path.clone(), fate);
                }
                rows.push(row);
            }
        }
        self.table.update(rows, disk)?;
        self.move_copys_refs(&changes.refs, way, access, disk)?;
        Ok(fates)
    }

    /// What has come into the file since, such as a change of the user's, stays if it can.
    fn go_one(
        &self,
        row: &mut Row,
        from: &Version,
        goal: &Version,
        view: &Folder,
        ledger: &Ledger,
        disk: Disk,
    ) -> io::Result<()> {
        let now = self.pack.lend(&row.seen, ledger, disk)?;
        let open = |version: &Version| ledger.open(version.content()?, disk).ok();
        let packed = match (merge(from, &now, goal, open), goal) {
            (Merged::Users, _) => return Ok(()),
            (Merged::Others, _) => self.pack.take_from(ledger, goal, disk)?,
            (Merged::Both { bytes, mode }, _) => self.pack.keep(&bytes[..], bytes.len() as u64, mode, io::sink())?,
            (Merged::Conflict, Version::Uncopied(reason)) => return Err(io::Error::other(*reason)),
            (Merged::Conflict, _) => return Err(io::Error::other("it has changed since")),
        };
        self.pack.put(&packed, view, below(view.path(), &row.path))?;
        row.set_seen(packed);
        row.copys_print = None;
        // A conflict with the user's version may be over.
        row.users_print = None;
        Ok(())
    }
}
