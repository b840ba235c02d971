//! Ends the calls of a process that was killed, so that what they have changed is found after all.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use omp_acp_base::disk::{Disk, FileTime};
use omp_acp_base::store::Store;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::named::{Certainty, Claim, Claims, Seen};
use super::tree::WatchedTree;
use super::{Owner, held_file};
use crate::{Ledger, TurnId, any_path};

const CALL: &str = "call";

/// What is stored of a call while it is open.
#[derive(Serialize, Deserialize)]
struct StoredCall {
    /// The name of its folder.
    ledger: String,
    turn: TurnId,
    began: FileTime,
    /// The logs of those that it watches.
    trees: Vec<StoredPath>,
    /// The files that it has named, as it has found them.
    files: Vec<(StoredPath, Seen)>,
}

#[derive(Serialize, Deserialize)]
struct StoredPath(#[serde(with = "any_path")] PathBuf);

/// The call counts as open for as long as the file is there.
pub fn store_call(
    store: &Store,
    owner: &Owner,
    logs: Vec<PathBuf>,
    claim: &Claim,
    disk: Disk,
) -> io::Result<NamedTempFile> {
    let files = claim.seen().into_iter();
    let call = StoredCall {
        ledger: owner.ledger.name(),
        turn: owner.turn,
        began: FileTime::now(),
        trees: logs.into_iter().map(StoredPath).collect(),
        files: files.map(|(path, seen)| (StoredPath(path), seen)).collect(),
    };
    let mut file = held_file::create(store, &format!(".{CALL}"), disk)?;
    file.write_all(&serde_json::to_vec(&call)?)?;
    Ok(file)
}

/// Whether any process is watching a call of this thread.
pub fn has_open_call(store: &Store, ledger: &Ledger, disk: Disk) -> bool {
    let read = |path: PathBuf| serde_json::from_slice::<StoredCall>(&disk.read(&path).ok()?).ok();
    let files = disk.children(&held_file::folder(store)).filter(|path| is_call(path));
    files.filter_map(read).any(|call| call.ledger == ledger.name())
}

fn is_call(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == CALL)
}

/// Also removes all else that a killed process has left of its watching.
pub fn recover(store: &Store, disk: Disk) {
    let folder = held_file::folder(store);
    // One at a time, so that a call and its trees go to the same process.
    let Ok(lock) = File::open(&folder) else { return };
    if lock.lock().is_err() {
        return;
    }
    let mut left = BTreeMap::new();
    for path in disk.children(&folder) {
        if let Some(file) = held_file::take_over(&path, disk) {
            left.insert(path, file);
        }
    }
    let mut calls: Vec<StoredCall> = Vec::new();
    for (path, file) in &left {
        if is_call(path) {
            calls.extend(serde_json::from_reader(BufReader::new(file.as_file())).ok());
        }
    }
    calls.sort_by_key(|call| call.began);
    end_all(calls, &mut left, store, disk);
    drop(left);
    // Closing is not enough: a child that is just being started shares the descriptor for a moment.
    lock.unlock().ok();
}

fn end_all(calls: Vec<StoredCall>, left: &mut BTreeMap<PathBuf, NamedTempFile>, store: &Store, disk: Disk) {
    let claims = Arc::new(Claims::default());
    let mut trees: BTreeMap<PathBuf, WatchedTree> = BTreeMap::new();
    let mut open = Vec::new();
    for call in calls {
        let ledger = Ledger::named(store, &call.ledger);
        // Its thread may have been deleted.
        if !disk.exists(ledger.folder()) {
            continue;
        }
        let owner = Arc::new(Owner::new(ledger, call.turn));
        for StoredPath(log) in call.trees {
            if let Some(tree) = WatchedTree::left_by_kill(&log, left, store, &claims) {
                trees.insert(log.clone(), tree);
            }
            if let Some(tree) = trees.get_mut(&log) {
                tree.note_open(&owner, call.began);
            }
        }
        let files = call.files.into_iter().map(|(StoredPath(path), seen)| (path, seen));
        let claim = claims.open(Owner::clone(&owner), files.collect(), Certainty::ByTime);
        // A call is open in its trees for as long as its owner is held.
        open.push((owner, claim));
    }
    for tree in trees.values_mut() {
        tree.look(disk);
    }
    for (_, claim) in open {
        claims.end(&claim, disk);
    }
}
