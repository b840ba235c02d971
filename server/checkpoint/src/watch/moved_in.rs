//! Tells a file that was moved in from an unwatched place, and so has no other copy, from one that a call has made.

use std::collections::HashSet;

use omp_acp_base::disk::FileTime;
use omp_acp_policy::limits;

use super::Owner;
use super::scan::Origin;

/// The inodes that have left their paths in each thread's latest turn.
#[derive(Default)]
pub struct MovedAway(Vec<(Owner, HashSet<u64>)>);

impl MovedAway {
    /// Returns all of this owner's.
    pub fn add(&mut self, owner: &Owner, inodes: &[u64]) -> &HashSet<u64> {
        self.0
            .retain(|(known, _)| known == owner || known.ledger != owner.ledger);
        let position = self.0.iter().position(|(known, _)| known == owner);
        let position = position.unwrap_or_else(|| {
            self.0.push((owner.clone(), HashSet::new()));
            self.0.len() - 1
        });
        let moved_away = &mut self.0[position].1;
        if moved_away.len() > limits::WATCHED_ENTRIES {
            moved_away.clear();
        }
        moved_away.extend(inodes);
        moved_away
    }
}

pub fn is_moved_in(origin: Origin, call_began: FileTime, moved_away: &HashSet<u64>) -> bool {
    origin.born.is_surely_before(call_began) && !moved_away.contains(&origin.inode)
}
