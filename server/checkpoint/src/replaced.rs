//! What undos have replaced. Each is stored like a turn that would bring it back.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use omp_acp_base::disk::Disk;

use super::{Change, Entry, Ledger, Mark, NetChanges, Side, TurnId, Undo};

impl Ledger {
    /// Before an undo makes these changes.
    pub fn note_undo(&self, of_turn: TurnId, side: Side, made: &[Change], disk: Disk) -> io::Result<()> {
        if made.is_empty() {
            return Ok(());
        }
        let mut entries = vec![Entry::Side(side)];
        for Change { path, before, after } in made.iter().cloned() {
            entries.push(Entry::Written(Change {
                path,
                before: after,
                after: before,
            }));
        }
        let id = TurnId::now();
        self.record(id, &entries, disk)?;
        self.mark(&Mark::Replaced(Undo { id, of_turn }), disk)
    }

    /// After a part of a turn has been taken back.
    pub fn note_taken_back(&self, turn: TurnId, paths: &[PathBuf], disk: Disk) -> io::Result<()> {
        let entries: Vec<Entry> = paths.iter().cloned().map(Entry::TakenBack).collect();
        self.record_or_keep(turn, &entries, disk)
    }

    /// After these files are as the undo has found them. An earlier undo of them is the next to be asked.
    pub fn note_brought_back(&self, undo: Undo, paths: &[PathBuf], disk: Disk) -> io::Result<()> {
        let entries: Vec<Entry> = paths.iter().cloned().map(Entry::PutBack).collect();
        let counted = self.record_or_keep(undo.of_turn, &entries, disk);
        self.note_taken_back(undo.id, paths, disk).and(counted)
    }

    /// The changes that bring back what is at or below these paths, each file from its latest undo. The latest first.
    pub fn replaced(&self, paths: &[PathBuf], disk: Disk) -> io::Result<Vec<(Undo, NetChanges)>> {
        let mut seen = BTreeSet::new();
        let mut found = Vec::new();
        for undo in self.timeline(disk)?.undos.into_iter().rev() {
            let mut changes = self.changes(&[undo.id], disk)?;
            changes.keep_within(paths);
            changes
                .paths
                .retain(|path, net| !net.is_file() || seen.insert(path.clone()));
            if changes.files().next().is_some() {
                found.push((undo, changes));
            }
        }
        Ok(found)
    }
}
