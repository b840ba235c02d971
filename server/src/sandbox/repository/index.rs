//! Exchanges the index.
//!
//! The sandbox gets the user's file. The user never gets the sandbox's, whose cached trees, stamps and flags could
//! hide a change or slip one into a commit: git is given the entries that changed, and checks their paths.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::SystemTime;

use omp_acp_policy::limits;
use omp_acp_policy::repository::nests_with;

use super::exchange::Round;
use super::folder::{Folder, busy, read_all};
use super::objects;
use super::refs::{Head, Seen};
use super::sides::Sides;
use crate::disk::Disk;
use crate::git_program::Run;
use crate::store::short_name;
use crate::util::code_span;

const INDEX: &str = "index";
/// At the desk: the index that the sandbox's changes are measured from, and the one that git is working on.
const BASE: &str = "index-base";
const SCRATCH: &str = "index-scratch";
pub const SUBMODULE: &str = "160000";
const EMPTY_BLOBS: [&str; 2] = [
    "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391",
    "473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813",
];
const EMPTY_TREES: [&str; 2] = [
    "4b825dc642cb6eb9a060e54bf8d69288fbee4904",
    "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321",
];

struct IndexFile {
    bytes: Vec<u8>,
    /// Git doubts the stamps of files that are as new as this, so a copy must keep it.
    modified: SystemTime,
}

#[derive(PartialEq, Eq)]
struct Entry {
    mode: String,
    id: String,
    stage: String,
    /// A sparse checkout leaves its file out.
    is_skipped: bool,
}

/// A path has several while it is in conflict.
type Entries = BTreeMap<Vec<u8>, Vec<Entry>>;

impl IndexFile {
    fn read(folder: &Folder, name: &str) -> io::Result<Option<Self>> {
        if !folder.has(name) {
            return Ok(None);
        }
        let file = folder.file(name)?;
        Ok(Some(Self {
            modified: file.metadata()?.modified()?,
            bytes: read_all(&file, limits::GIT_LIST_BYTES)?,
        }))
    }
}

fn digest(file: Option<&IndexFile>) -> String {
    file.map(|file| short_name(&file.bytes)).unwrap_or_default()
}

fn put_on_desk(sides: &Sides, name: &str, file: Option<&IndexFile>) -> io::Result<()> {
    sides.desk.remove(&format!("{name}.lock"))?;
    match file {
        Some(file) => sides.desk.write_from(name, &file.bytes[..], Some(file.modified)),
        None => sides.desk.remove(name),
    }
}

pub fn exchange(round: &mut Round, seen: &Seen, head: Head) -> io::Result<()> {
    let sides = round.sides;
    let private = IndexFile::read(&sides.private, INDEX).unwrap_or_default();
    let private_digest = digest(private.as_ref());
    if round.base.index.private.as_ref() != Some(&private_digest) {
        let may_carry = round.base.index.private.is_some() && head != Head::Overruled;
        let outcome = match &private {
            Some(private) if may_carry => carry_back(round, seen, private, head)?,
            _ => Outcome::Differs,
        };
        match outcome {
            Outcome::Held => return Ok(()),
            Outcome::Alike => {}
            Outcome::Differs => round.base.index.users = None,
        }
        put_on_desk(sides, BASE, private.as_ref())?;
        round.base.index.private = Some(private_digest.clone());
    }
    let users = IndexFile::read(&sides.users, INDEX)?;
    let users_digest = digest(users.as_ref());
    if round.base.index.users.as_ref() == Some(&users_digest) {
        return Ok(());
    }
    let given = match users {
        Some(users) => Some(unsplit(sides, users, round.disk)?),
        None => None,
    };
    let lock = sides.private.lock(INDEX)?;
    if digest(IndexFile::read(&sides.private, INDEX).unwrap_or_default().as_ref()) != private_digest {
        return Err(busy(INDEX));
    }
    match &given {
        Some(given) => lock.commit(&given.bytes, Some(given.modified))?,
        None => sides.private.remove(INDEX)?,
    }
    put_on_desk(sides, BASE, given.as_ref())?;
    round.base.index.users = Some(users_digest);
    round.base.index.private = Some(digest(given.as_ref()));
    Ok(())
}

/// How the sandbox's index stands after its changes were looked at.
enum Outcome {
    /// It has the entries that the user's had when that was last exchanged.
    Alike,
    /// The user's is to replace it.
    Differs,
    /// It stays as it is, and its changes are looked at again.
    Held,
}

fn carry_back(round: &mut Round, seen: &Seen, private: &IndexFile, head: Head) -> io::Result<Outcome> {
    let sides = round.sides;
    let disk = round.disk;
    put_on_desk(sides, SCRATCH, Some(private))?;
    let Ok(ours) = list(sides, SCRATCH, disk) else {
        round.tell("The index was damaged in the sandbox, and was put back.".to_owned());
        return Ok(Outcome::Differs);
    };
    let base = list(sides, BASE, disk)?;
    if ours == base {
        return Ok(Outcome::Alike);
    }
    // This is also what git makes of an index that was deleted.
    if ours.is_empty() && head == Head::Unmoved {
        return Ok(Outcome::Held);
    }
    // The user's branch may have moved already, and a shell's prompt rewrites the index at any time.
    for _ in 0..limits::GIT_INDEX_TRIES {
        if let Some(outcome) = try_merge(round, seen, &base, &ours)? {
            return Ok(outcome);
        }
    }
    Err(busy(INDEX))
}

/// `None` if the user's git got to its index first.
fn try_merge(round: &mut Round, seen: &Seen, base: &Entries, ours: &Entries) -> io::Result<Option<Outcome>> {
    let sides = round.sides;
    let disk = round.disk;
    let users_file = IndexFile::read(&sides.users, INDEX)?;
    let users_digest = digest(users_file.as_ref());
    let users_file = users_file.map(|file| unsplit(sides, file, disk)).transpose()?;
    put_on_desk(sides, SCRATCH, users_file.as_ref())?;
    let users = list(sides, SCRATCH, disk)?;

    let paths = choose(round, base, &users, ours);
    let entries = paths.iter().filter_map(|path| ours.get(*path)).flatten();
    let blobs = entries.filter(|entry| entry.mode != SUBMODULE);
    let wanted = blobs.map(|entry| entry.id.as_str()).collect();
    let arrivals = objects::carry(sides, &wanted, &seen.users_ids(), disk)?;
    if !arrivals.values().all(|arrival| arrival.is("blob")) {
        round.tell("What the sandbox staged was not carried back: its objects are missing or damaged.".to_owned());
        return Ok(Some(Outcome::Differs));
    }
    if paths.is_empty() {
        return Ok(Some(Outcome::Differs));
    }
    apply(sides, &paths, ours, disk)?;
    let is_alike = list(sides, SCRATCH, disk)? == *ours;
    let merged = IndexFile::read(&sides.desk, SCRATCH)?.ok_or(io::ErrorKind::NotFound)?;
    sides.users.wait_until_unlocked(INDEX)?;
    let lock = match sides.users.lock(INDEX) {
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => return Ok(None),
        lock => lock?,
    };
    if digest(IndexFile::read(&sides.users, INDEX)?.as_ref()) != users_digest {
        return Ok(None);
    }
    lock.commit(&merged.bytes, Some(merged.modified))?;
    round.base.index.users = Some(digest(Some(&merged)));
    Ok(Some(if is_alike { Outcome::Alike } else { Outcome::Differs }))
}

/// The paths at which the user's index is to follow the sandbox's.
fn choose<'a>(round: &mut Round, base: &'a Entries, users: &Entries, ours: &'a Entries) -> Vec<&'a [u8]> {
    let is_submodule =
        |entries: Option<&Vec<Entry>>| entries.into_iter().flatten().any(|entry| entry.mode == SUBMODULE);
    let users_changes: BTreeSet<&[u8]> = users
        .keys()
        .filter(|path| users.get(*path) != base.get(*path))
        .map(Vec::as_slice)
        .collect();
    let mut chosen = Vec::new();
    let mut contested = Vec::new();
    let mut submodules = Vec::new();
    for path in base.keys().chain(ours.keys().filter(|path| !base.contains_key(*path))) {
        let entries = ours.get(path);
        if entries == base.get(path) || entries == users.get(path) {
            continue;
        }
        let would_replace = entries.is_some() && nests_with(path, &users_changes);
        if users.get(path) != base.get(path) || would_replace {
            contested.push(path);
        } else if is_submodule(entries) && !is_submodule(users.get(path)) {
            // The user's `git status` would go into that folder, and obey the settings there.
            submodules.push(path);
        } else {
            chosen.push(path.as_slice());
        }
    }
    if !contested.is_empty() {
        let paths = some_of(&contested);
        round.tell(format!("Both sides staged {paths}. The index has the user's version."));
    }
    if !submodules.is_empty() {
        let paths = some_of(&submodules);
        round.tell(format!(
            "The sandbox cannot add a submodule, so {paths} was left out of the index."
        ));
    }
    chosen
}

fn some_of(paths: &[&Vec<u8>]) -> String {
    let first = code_span(&String::from_utf8_lossy(paths[0]));
    match paths.len() {
        1 => first,
        count => format!("{first} and {} more", count - 1),
    }
}

fn on_index(sides: &Sides, name: &str, arguments: &[&str]) -> Run {
    let run = sides
        .with_both_stores()
        .run(arguments)
        .with("GIT_WORK_TREE", &sides.top);
    run.with("GIT_INDEX_FILE", sides.desk.path().join(name))
}

/// Changes the index on the desk.
fn apply(sides: &Sides, paths: &[&[u8]], ours: &Entries, disk: Disk) -> io::Result<()> {
    let mut removals = Vec::new();
    let mut additions = Vec::new();
    let mut skipped = Vec::new();
    let zeros = sides.zeros();
    for path in paths {
        removals.extend([b"0 ", zeros.as_bytes(), b"\t", path, b"\0"].concat());
        for entry in ours.get(*path).into_iter().flatten() {
            let fields = format!("{} {} {}\t", entry.mode, entry.id, entry.stage);
            additions.extend([fields.as_bytes(), path, b"\0"].concat());
            if entry.is_skipped {
                skipped.extend([*path, b"\0"].concat());
            }
        }
    }
    let update = |arguments: &[&str]| on_index(sides, SCRATCH, &[&["update-index"], arguments].concat());
    update(&["-z", "--index-info"])
        .input([removals, additions].concat())?
        .output(disk)?;
    if !skipped.is_empty() {
        update(&["-z", "--skip-worktree", "--stdin"])
            .input(skipped)?
            .output(disk)?;
    }
    // It only saves the user's git from reading the files again.
    let _ = update(&["-q", "--unmerged", "--ignore-submodules", "--refresh"]).output(disk);
    Ok(())
}

/// A path that is only marked to be added later is left out.
fn list(sides: &Sides, name: &str, disk: Disk) -> io::Result<Entries> {
    let listing = on_index(sides, name, &["ls-files", "--stage", "-t", "-z"]).output(disk)?;
    let is_sparse = sides.settings.is_on("core.sparsecheckout");
    let mut entries = Entries::new();
    let mut empty_tree = None;
    for line in listing.split(|byte| *byte == 0).filter(|line| !line.is_empty()) {
        let tab = memchr::memchr(b'\t', line).ok_or(io::ErrorKind::InvalidData)?;
        let fields = String::from_utf8_lossy(&line[..tab]);
        let [tag, mode, id, stage] = fields.split(' ').collect::<Vec<_>>()[..] else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        if !matches!(mode, "100644" | "100755" | "120000" | SUBMODULE) {
            return Err(io::Error::other(format!("the index has an entry of mode {mode}")));
        }
        if let Some(format) = EMPTY_BLOBS.iter().position(|empty| *empty == id) {
            empty_tree = Some(EMPTY_TREES[format]);
        }
        entries.entry(line[tab + 1..].to_vec()).or_default().push(Entry {
            mode: mode.to_owned(),
            id: id.to_owned(),
            stage: stage.to_owned(),
            is_skipped: is_sparse && tag == "S",
        });
    }
    // Such a path is listed as an empty file.
    if let Some(tree) = empty_tree {
        let options = "diff-index --cached --name-only -z --ita-invisible-in-index --ignore-submodules=none";
        let arguments: Vec<&str> = options.split(' ').chain([tree]).collect();
        let names = on_index(sides, name, &arguments).output(disk)?;
        let added: BTreeSet<&[u8]> = names.split(|byte| *byte == 0).collect();
        entries.retain(|path, _| added.contains(path.as_slice()));
    }
    Ok(entries)
}

/// The user's index as one file, if git keeps a part of it in another.
fn unsplit(sides: &Sides, users: IndexFile, disk: Disk) -> io::Result<IndexFile> {
    let mut parts = sides.users.names("")?;
    parts.retain(|name| name.starts_with("sharedindex."));
    if parts.is_empty() {
        return Ok(users);
    }
    for name in &parts {
        put_on_desk(sides, name, IndexFile::read(&sides.users, name)?.as_ref())?;
    }
    put_on_desk(sides, SCRATCH, Some(&users))?;
    on_index(sides, SCRATCH, &["update-index", "--no-split-index"]).output(disk)?;
    for name in &parts {
        sides.desk.remove(name)?;
    }
    Ok(IndexFile::read(&sides.desk, SCRATCH)?.unwrap_or(users))
}
