//! Gathering from the disk what the decision needs.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, FileId, Stamp};
use omp_acp_policy::limits;

use super::decide::{Case, Cases, NonFolder, OnDisk, Reason};
use super::journal::JournalEntry;
use super::merge_back::merge_back;
use super::{Unsaved, Way, databases};
use crate::look::{look_only, try_look};
use crate::{Ledger, Net, NetChanges, Uncopied, Version, looks_like};

/// Keeps in the ledger what is at each path.
pub fn of_changes(ledger: &Ledger, changes: &NetChanges, way: Way, unsaved: &Unsaved, disk: Disk) -> io::Result<Cases> {
    let mut cases = Cases::new();
    for (path, net) in &changes.paths {
        let mut on_disk = way_to(path, disk);
        if on_disk.non_folder.is_none() {
            let now = try_look(path, ledger, disk).map_err(|error| {
                io::Error::new(
                    error.kind(),
                    format!("cannot keep a copy of {}: {error}", path.display()),
                )
            })?;
            on_disk.fill(path, now, disk);
        }
        let (from, goal) = net.ends(way);
        let mut case = Case {
            from: from.clone(),
            goal: goal.clone(),
            is_mixed: net.is_mixed(),
            merged_from: None,
            veto: None,
            on_disk,
        };
        let is_saved = |text| is_saved_as(ledger, text, &case.on_disk.now, disk);
        if !net.is_by_command && (is_saved(from) || is_saved(goal)) {
            case.from = case.on_disk.now.clone();
        }
        if goal.content().is_some_and(|content| !ledger.is_intact(content, disk)) {
            case.goal = Version::Uncopied(Uncopied::Lost);
        }
        let users = match unsaved.texts.get(path) {
            Some(buffer) => ledger.with_unsaved(from, &case.on_disk.now, buffer, disk)?,
            None => Some(case.on_disk.now.clone()),
        };
        match users.filter(|users| unsaved.can_be_replaced || *users == case.on_disk.now) {
            Some(users) => merge_if_changed(&mut case, users, net, way, ledger, disk)?,
            None => case.veto = Some(Reason::ChangedSince),
        }
        cases.insert(path.clone(), case);
    }
    veto_two_spellings(&mut cases);
    databases::veto_those_with_logs(&mut cases, ledger, disk);
    Ok(cases)
}

/// `users` is what is on the disk, or the unsaved text.
fn merge_if_changed(
    case: &mut Case,
    users: Version,
    net: &Net,
    way: Way,
    ledger: &Ledger,
    disk: Disk,
) -> io::Result<()> {
    let is_saved = users == case.on_disk.now;
    if is_saved && (users == case.goal || (users == case.from && !case.is_mixed)) {
        return Ok(());
    }
    if let Some(merged) = merge_back(ledger, net, way, &users, disk)? {
        case.from = case.on_disk.now.clone();
        case.goal = merged;
        case.is_mixed = false;
        case.merged_from = Some(users);
    } else if !is_saved {
        case.veto = Some(Reason::ChangedSince);
    }
    Ok(())
}

/// Some of the entries may have been carried out, and anything may have changed since they were planned.
pub fn of_journal(entries: &[JournalEntry], disk: Disk) -> Cases {
    let mut cases = Cases::new();
    for entry in entries {
        let on_disk = look_at(&entry.path, disk);
        let is_half_swapped = entry.is_swap() && on_disk.now == Version::Absent;
        let case = Case {
            from: if is_half_swapped {
                Version::Absent
            } else {
                entry.from.clone()
            },
            goal: entry.goal.clone(),
            is_mixed: false,
            merged_from: None,
            veto: None,
            on_disk,
        };
        cases.insert(entry.path.clone(), case);
    }
    cases
}

/// Keeps nothing in the ledger.
pub fn look_at(path: &Path, disk: Disk) -> OnDisk {
    let mut on_disk = way_to(path, disk);
    if on_disk.non_folder.is_none() {
        on_disk.fill(path, look_only(path, disk), disk);
    }
    on_disk
}

/// Whether half of the lines of the shorter text are in the other.
pub fn are_similar(ledger: &Ledger, one: &Version, other: &Version, disk: Disk) -> bool {
    let (Some(one), Some(other)) = (short_text(ledger, one, disk), short_text(ledger, other, disk)) else {
        return false;
    };
    let one = lines_of(&one);
    let other = lines_of(&other);
    let shared = one.intersection(&other).count();
    shared > 0 && shared * 2 >= one.len().min(other.len())
}

fn lines_of(text: &str) -> HashSet<&str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty()).collect()
}

impl OnDisk {
    fn fill(&mut self, path: &Path, now: Version, disk: Disk) {
        if now.is_folder() {
            self.children = disk.children(path).collect();
        }
        self.now = now;
    }
}

/// Goes down from the root for as long as there are real folders. The path itself is not looked at.
fn way_to(path: &Path, _: Disk) -> OnDisk {
    let mut on_disk = OnDisk {
        now: Version::Absent,
        nearest_folder: PathBuf::new(),
        non_folder: None,
        children: Vec::new(),
    };
    let folders: Vec<&Path> = path.ancestors().skip(1).collect();
    for folder in folders.into_iter().rev() {
        // A look at the path itself meets the same error, and tells an absent folder from a closed one.
        let Ok(found) = folder.symlink_metadata() else { break };
        if !found.is_dir() {
            on_disk.non_folder = Some(NonFolder {
                path: folder.to_owned(),
                is_link: found.is_symlink(),
            });
            break;
        }
        folder.clone_into(&mut on_disk.nearest_folder);
    }
    on_disk
}

/// Whether `now` is what an editor may have made of a recorded text when it saved it.
fn is_saved_as(ledger: &Ledger, recorded: &Version, now: &Version, disk: Disk) -> bool {
    let (Version::File { mode, .. }, Version::File { mode: mode_now, .. }) = (recorded, now) else {
        return false;
    };
    if mode != mode_now {
        return false;
    }
    if recorded == now {
        return true;
    }
    match (short_text(ledger, now, disk), short_text(ledger, recorded, disk)) {
        (Some(stored), Some(buffer)) => looks_like(&stored, &buffer),
        _ => false,
    }
}

fn short_text(ledger: &Ledger, version: &Version, disk: Disk) -> Option<String> {
    if version.content()?.size > limits::COMPARED_TEXT_BYTES {
        return None;
    }
    ledger.text(version, disk)
}

/// Where case does not count, a file that was renamed from `a` to `A` is at both paths. Deleting one deletes both.
fn veto_two_spellings(cases: &mut Cases) {
    let mut spellings: HashMap<FileId, Vec<&mut Case>> = HashMap::new();
    for (path, case) in cases {
        if case.on_disk.now.is_file()
            && let Ok(found) = path.symlink_metadata()
            && found.nlink() == 1
        {
            spellings.entry(Stamp::from(&found).id).or_default().push(case);
        }
    }
    for case in spellings.into_values().filter(|same| same.len() > 1).flatten() {
        case.veto = Some(Reason::TwoSpellings);
    }
}
