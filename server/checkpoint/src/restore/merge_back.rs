//! Takes a turn's changes out of a file, or puts them in, around what others have changed in it.

use std::io;

use omp_acp_base::disk::Disk;
use omp_acp_policy::limits;

use super::Way;
use crate::{Ledger, Net, Version};

/// What `present` becomes. `None` if the changes overlap, or the file is no longer one.
pub fn merge_back(ledger: &Ledger, net: &Net, way: Way, present: &Version, disk: Disk) -> io::Result<Option<Version>> {
    let is_usable = |version: &Version| {
        let content = version.content();
        content.is_some_and(|content| content.size <= limits::UNDO_BUFFER_BYTES && ledger.is_intact(content, disk))
    };
    let mut version = present.clone();
    for (from, goal) in net.stretches(way) {
        if ![from, &version, goal].into_iter().all(is_usable) {
            return Ok(None);
        }
        match ledger.merged(from, &version, goal, disk)? {
            Some(merged) => version = merged,
            None => return Ok(None),
        }
    }
    Ok(Some(version))
}
