//! Brings objects from the sandbox into the user's store.
//!
//! They are copied to the quarantine, a git directory that only we write. Git packs the ones that are needed there, and
//! hashes and checks each anew as it unpacks them for the user. So a file under a false name never arrives as that object.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;

use omp_acp_base::disk::Disk;
use omp_acp_policy::limits;
use omp_acp_policy::repository::{is_hex, is_id, is_refusal};
use sha2::{Digest, Sha256};

use super::directories::GitDirectories;
use super::files::{copy, names_in, too_many};

/// From this many on, objects stay in a pack, as they do when git fetches.
const FEWEST_IN_PACK: u32 = 100;

/// What became of an object that the sandbox named.
pub enum Arrival {
    /// The user has it and all that it leads to. This is its type.
    Arrived(String),
    /// The sandbox does not have it either.
    Missing,
    /// Git does not accept it.
    Refused(String),
    /// It may be sound, but a limit or a failure of ours has stopped it.
    Interrupted(String),
}

/// What could not be copied.
#[derive(Default)]
struct LeftOut {
    /// Why. `None` if all of git's own objects were copied.
    cause: Option<String>,
    loose: BTreeSet<String>,
    has_pack: bool,
    /// The blobs that stand for files of Git LFS.
    pointers: BTreeSet<String>,
}

impl LeftOut {
    fn when_missing(&self, id: &str) -> Arrival {
        match &self.cause {
            Some(cause) if self.has_pack || self.loose.contains(id) => Arrival::Interrupted(cause.clone()),
            _ => Arrival::Missing,
        }
    }

    fn when_failed(&self, complaint: String) -> Arrival {
        if !is_refusal(&complaint) {
            return Arrival::Interrupted(complaint);
        }
        match &self.cause {
            Some(cause) => Arrival::Interrupted(cause.clone()),
            None => Arrival::Refused(complaint),
        }
    }
}

/// `known` are objects that the user's refs name. The answer has each of `wanted`.
pub fn carry_each(
    directories: &GitDirectories,
    wanted: &BTreeSet<&str>,
    known: &BTreeSet<&str>,
    disk: Disk,
) -> io::Result<BTreeMap<String, Arrival>> {
    let mut arrivals = BTreeMap::new();
    if wanted.is_empty() {
        return Ok(arrivals);
    }
    let mut left_out = copy_to_quarantine(directories, disk)?;
    left_out.pointers = carry_large_files(directories, disk)?;
    let kinds = kinds_of(directories, wanted.union(known).copied(), disk)?;
    let mut boundary = Vec::new();
    for id in known.iter().filter(|id| kinds.contains_key(**id)) {
        boundary.push(format!("^{id}\n"));
    }
    let boundary = boundary.concat();
    let mut present = Vec::new();
    for id in wanted {
        if kinds.contains_key(*id) {
            present.push(*id);
        } else {
            arrivals.insert((*id).to_owned(), left_out.when_missing(id));
        }
    }
    let together = transfer(directories, &present, &boundary, &left_out, disk);
    let is_worth_parting = together.is_err() && (2..=limits::GIT_SINGLE_REFS).contains(&present.len());
    for id in &present {
        // One bad object must not hold back the others.
        let alone = is_worth_parting.then(|| transfer(directories, &[id], &boundary, &left_out, disk));
        let arrival = match alone.as_ref().unwrap_or(&together) {
            Ok(()) => Arrival::Arrived(kinds[*id].clone()),
            Err(complaint) => left_out.when_failed(complaint.to_string()),
        };
        arrivals.insert((*id).to_owned(), arrival);
    }
    Ok(arrivals)
}

/// The types of those that either side has.
fn kinds_of<'a>(
    directories: &GitDirectories,
    ids: impl Iterator<Item = &'a str>,
    disk: Disk,
) -> io::Result<BTreeMap<String, String>> {
    let lines: Vec<String> = ids.map(|id| format!("{id}\n")).collect();
    let ask = directories.with_both_stores().run(&["cat-file", "--batch-check"]);
    let answer = ask.input(lines.concat())?.output(disk)?;
    let mut kinds = BTreeMap::new();
    for line in String::from_utf8_lossy(&answer).lines() {
        if let [id, kind, _size] = line.split(' ').collect::<Vec<_>>()[..] {
            kinds.insert(id.to_owned(), kind.to_owned());
        }
    }
    Ok(kinds)
}

fn transfer(
    directories: &GitDirectories,
    ids: &[&str],
    boundary: &str,
    left_out: &LeftOut,
    disk: Disk,
) -> io::Result<()> {
    if ids.is_empty() {
        return Ok(());
    }
    let range = format!("{}\n{boundary}", ids.join("\n"));
    let packing = ["pack-objects", "--revs", "--local", "--stdout", "--quiet", "--window=0"];
    let pack = directories
        .with_both_stores()
        .run(&packing)
        .input(&range)?
        .output_file(disk)?;
    let mut count = [0; 4];
    pack.read_exact_at(&mut count, 8)?;
    let unpacking: &[&str] = if u32::from_be_bytes(count) < FEWEST_IN_PACK {
        &["unpack-objects", "--strict", "-q"]
    } else {
        &["index-pack", "--strict", "--stdin"]
    };
    let users = directories.with_users_store();
    users.run(unpacking).input_file(pack)?.output(disk)?;
    // This fails unless the user's store alone has all of it.
    let listing = ["rev-list", "--objects", "--no-object-names", "--stdin"];
    let arrived = users.run(&listing).input(&range)?.output(disk)?;
    let arrived = String::from_utf8_lossy(&arrived);
    if arrived.lines().any(|id| left_out.pointers.contains(id)) {
        return Err(io::Error::other(over_budget()));
    }
    Ok(())
}

fn copy_to_quarantine(directories: &GitDirectories, disk: Disk) -> io::Result<LeftOut> {
    let GitDirectories {
        private, quarantine, ..
    } = directories;
    copy("shallow", &directories.common, quarantine)?;
    let mut left_out = LeftOut::default();
    let mut budget = Budget::new();
    for prefix in names_in(private, "objects")? {
        if prefix.len() != 2 || !is_hex(&prefix) {
            continue;
        }
        for rest in names_in(private, &format!("objects/{prefix}"))? {
            let path = format!("objects/{prefix}/{rest}");
            if is_id(&format!("{prefix}{rest}"))
                && !directories.common.has(&path)
                && let Ok((file, _)) = private.file(&path)
            {
                let Some(content) = budget.spend(&file)? else {
                    left_out.cause = Some(over_budget());
                    left_out.loose.insert(format!("{prefix}{rest}"));
                    continue;
                };
                quarantine.write_from(&path, content, None)?;
            }
        }
    }
    for name in names_in(private, "objects/pack")? {
        let id = name.strip_prefix("pack-").and_then(|rest| rest.strip_suffix(".pack"));
        let path = format!("objects/pack/{name}");
        if id.is_some_and(is_id)
            && let Ok((file, _)) = private.file(&path)
        {
            let Some(content) = budget.spend(&file)? else {
                left_out.cause = Some(over_budget());
                left_out.has_pack = true;
                continue;
            };
            quarantine.write_from(&path, content, None)?;
            // The sandbox's own index of the pack is never read. A pack that has none is ignored.
            let pack = quarantine.path().join(&path);
            let indexing = ["index-pack", &pack.to_string_lossy()];
            if let Err(error) = directories.with_both_stores().run(&indexing).output(disk)
                && !is_refusal(&error.to_string())
            {
                left_out.cause = Some(error.to_string());
                left_out.has_pack = true;
            }
        }
    }
    Ok(left_out)
}

/// Those of Git LFS. Each is named by its SHA-256. Returns the blobs that stand for those left out.
fn carry_large_files(directories: &GitDirectories, disk: Disk) -> io::Result<BTreeSet<String>> {
    let mut pointers = BTreeSet::new();
    let mut budget = Budget::new();
    let mut paths = vec!["lfs/objects".to_owned()];
    for _level in 0..3 {
        let mut below = Vec::new();
        for path in paths {
            let names = names_in(&directories.private, &path)?
                .into_iter()
                .filter(|name| is_hex(name));
            below.extend(names.map(|name| format!("{path}/{name}")));
            if below.len() > limits::GIT_ENTRIES {
                return Err(too_many("lfs/objects"));
            }
        }
        paths = below;
    }
    for path in paths {
        if directories.common.has(&path) {
            continue;
        }
        let Ok((file, _)) = directories.private.file(&path) else {
            continue;
        };
        let Some(mut content) = budget.spend(&file)? else {
            if pointers.len() == limits::GIT_SINGLE_REFS {
                return Err(io::Error::other(over_budget()));
            }
            pointers.insert(pointer_to(directories, &path, &file, disk)?);
            continue;
        };
        let mut copy = tempfile::tempfile_in(directories.quarantine.path())?;
        io::copy(&mut content, &mut copy)?;
        let hash = sha256_of(&mut copy)?;
        if path == format!("lfs/objects/{}/{}/{hash}", &hash[..2], &hash[2..4]) {
            copy.rewind()?;
            directories.common.write_from(&path, copy, None)?;
        }
    }
    Ok(pointers)
}

/// The id of the blob that Git LFS commits in the place of this file.
fn pointer_to(directories: &GitDirectories, path: &str, file: &File, disk: Disk) -> io::Result<String> {
    let hash = path.rsplit('/').next().unwrap_or_default();
    let size = file.metadata()?.len();
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{hash}\nsize {size}\n");
    let hashing = directories.with_both_stores().run(&["hash-object", "--stdin"]);
    let id = hashing.input(pointer)?.output(disk)?;
    Ok(String::from_utf8_lossy(&id).trim_end().to_owned())
}

fn over_budget() -> String {
    format!("the new objects are larger than {} bytes", limits::GIT_OBJECT_BYTES)
}

fn sha256_of(file: &mut File) -> io::Result<String> {
    file.rewind()?;
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            length => hasher.update(&buffer[..length]),
        }
    }
}

/// The bytes that may still be copied.
struct Budget(u64);

impl Budget {
    fn new() -> Self {
        Self(limits::GIT_OBJECT_BYTES)
    }

    /// `None` if the file is larger than what is left.
    fn spend<'a>(&mut self, file: &'a File) -> io::Result<Option<io::Take<&'a File>>> {
        let length = file.metadata()?.len();
        let Some(left) = self.0.checked_sub(length) else {
            return Ok(None);
        };
        self.0 = left;
        Ok(Some(file.take(length)))
    }
}
