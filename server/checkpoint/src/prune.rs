//! Keeping the store within its limits. Only contents go, so an old turn can still name its files.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::time::SystemTime;

use omp_acp_base::disk::Disk;
use omp_acp_base::store::{Store, remove};
use omp_acp_policy::limits;

use super::Ledger;
use super::ledger::{hashes_in, remove_folder, room_for};

/// `keep` is the ledger in use. While the store is within its limits, this reads one small file a thread.
pub fn prune(store: &Store, keep: &Ledger, disk: Disk) {
    let of_thread = prune_thread(keep, limits::THREAD_CHECKPOINT_BYTES, disk);
    let of_others = prune_others(store, keep, limits::ALL_CHECKPOINT_BYTES, disk);
    if let Err(error) = of_thread.and(of_others) {
        tracing::warn!("cannot remove old checkpoints: {error}");
    }
}

/// Removes the versions from the middle of turns, then the contents that have been unused for longest. What the last
/// turn began and ended with stays, and so does all from after it.
pub(super) fn prune_thread(ledger: &Ledger, limit: u64, disk: Disk) -> io::Result<()> {
    let usage = ledger.usage(disk)?;
    if usage == 0 {
        return Ok(());
    }
    if usage <= limit {
        return ledger.set_usage(usage, disk);
    }

    let mut needed_at: HashMap<OsString, SystemTime> = HashMap::new();
    let mut last_turn = SystemTime::UNIX_EPOCH;
    for file in ledger.turn_files(disk) {
        last_turn = last_turn.max(modified(&file)?);
        for hash in hashes_in(&file, disk)? {
            needed_at.insert(hash.into(), last_turn);
        }
    }
    let mut objects = Vec::new();
    let mut usage = 0;
    for path in disk.children(&ledger.objects()) {
        let Ok(found) = path.metadata() else { continue };
        let kept_at = found.modified()?;
        let needed = needed_at.get(path.file_name().unwrap_or_default());
        let used_at = needed.map_or(kept_at, |needed| kept_at.max(*needed));
        usage += room_for(found.len());
        if used_at < last_turn {
            objects.push((needed.is_some(), used_at, room_for(found.len()), path));
        }
    }
    objects.sort();
    // Well under the limit, so that the next turn need not list them all again.
    let enough = limit / 4 * 3;
    for (_, _, room, path) in objects {
        if usage <= enough {
            break;
        }
        remove(&path)?;
        usage -= room;
    }
    ledger.set_usage(usage, disk)
}

/// Removes all contents of the threads that have been unused for longest.
pub(super) fn prune_others(store: &Store, keep: &Ledger, limit: u64, disk: Disk) -> io::Result<()> {
    let mut total: u64 = 0;
    let mut others = Vec::new();
    for ledger in Ledger::all(store, disk) {
        let Ok(usage) = ledger.usage(disk) else { continue };
        if ledger == *keep {
            // Other threads do not pay for one turn that is over its thread's limit.
            total = total.saturating_add(usage.min(limits::THREAD_CHECKPOINT_BYTES));
        } else if usage > 0 {
            total = total.saturating_add(usage);
            others.push((ledger, usage));
        }
    }
    if total <= limit {
        return Ok(());
    }
    others.sort_by_cached_key(|(ledger, _)| modified(&ledger.usage_file()).ok());
    for (ledger, usage) in others {
        remove_folder(&ledger.objects(), disk)?;
        remove(&ledger.usage_file())?;
        total = total.saturating_sub(usage);
        if total <= limit {
            break;
        }
    }
    Ok(())
}

fn modified(path: &Path) -> io::Result<SystemTime> {
    path.metadata()?.modified()
}
