//! Tells a file that was moved in from an unwatched place, and so has no other copy, from one that a call has made.

use std::collections::HashSet;

use omp_acp_policy::limits;

use super::Owner;
use super::scan::Origin;
use super::stat::Time;

/// The inodes that have left their paths in each thread's latest turn.
#[derive(Default)]
pub struct Departures(Vec<(Owner, HashSet<u64>)>);

impl Departures {
    /// Returns all of this owner's.
    pub fn add(&mut self, owner: &Owner, inodes: &[u64]) -> &HashSet<u64> {
        self.0
            .retain(|(known, _)| known == owner || known.ledger != owner.ledger);
        let position = self.0.iter().position(|(known, _)| known == owner);
        let position = position.unwrap_or_else(|| {
            self.0.push((owner.clone(), HashSet::new()));
            self.0.len() - 1
        });
        let departed = &mut self.0[position].1;
        if departed.len() > limits::WATCHED_ENTRIES {
            departed.clear();
        }
        departed.extend(inodes);
        departed
    }
}

pub fn is_moved_in(origin: Origin, call_began: Time, departed: &HashSet<u64>) -> bool {
    origin.born.is_surely_before(call_began) && !departed.contains(&origin.inode)
}
