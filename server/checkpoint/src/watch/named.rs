//! Calls that name the files that they change.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use omp_acp_base::disk::Disk;
use omp_acp_base::util::Locked;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::limits;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::{Named, Owner, quoted};
use crate::{Change, Entry, Ledger, Uncopied, Version, look, looks_like};

/// Of a file that only an editor has.
const BUFFER_MODE: u32 = 0o644;

/// The open calls that have named their files.
#[derive(Default)]
pub struct Claims {
    open: Mutex<Vec<Weak<Claim>>>,
    /// The files that an undo or an apply is replacing.
    exempt: Mutex<Vec<Weak<BTreeSet<PathBuf>>>>,
    /// Held to take a look, so that two calls on one file see its versions in one order.
    looking: Mutex<()>,
}

/// While it lives, no scan gives the changes of its paths to anyone.
pub struct Claim {
    owner: Owner,
    pub paths: BTreeSet<PathBuf>,
    before: Mutex<BTreeMap<PathBuf, Seen>>,
    certainty: Certainty,
}

/// How it is known that a change of a claimed file is the call's.
#[derive(Clone, Copy)]
pub enum Certainty {
    ByName,
    ByTime,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Seen {
    on_disk: Version,
    /// What an editor has instead.
    buffer: Option<Version>,
}

impl Claims {
    pub fn paths(&self) -> BTreeSet<PathBuf> {
        let mut paths = BTreeSet::new();
        for claim in self.all() {
            paths.extend(claim.paths.iter().cloned());
        }
        for exempt in self.exempt.locked().iter().filter_map(Weak::upgrade) {
            paths.extend(exempt.iter().cloned());
        }
        paths
    }

    /// While the result lives, no scan gives the changes of these paths to anyone.
    pub fn exempt(&self, paths: BTreeSet<PathBuf>) -> Arc<BTreeSet<PathBuf>> {
        let paths = Arc::new(paths);
        let mut exempt = self.exempt.locked();
        exempt.retain(|paths| paths.strong_count() > 0);
        exempt.push(Arc::downgrade(&paths));
        paths
    }

    pub fn begin(
        &self,
        owner: Owner,
        paths: &BTreeSet<PathBuf>,
        files: &[Named],
        certainty: Certainty,
        disk: Disk,
    ) -> Arc<Claim> {
        let _looking = self.looking.locked();
        let texts = texts(files, disk);
        let mut before = BTreeMap::new();
        for path in paths {
            let text = texts.get(path).copied().flatten();
            before.insert(path.clone(), Seen::now(path, text, &owner.ledger, disk));
        }
        self.open(owner, before, certainty)
    }

    pub fn open(&self, owner: Owner, before: BTreeMap<PathBuf, Seen>, certainty: Certainty) -> Arc<Claim> {
        let claim = Arc::new(Claim {
            owner,
            paths: before.keys().cloned().collect(),
            before: Mutex::new(before),
            certainty,
        });
        let mut open = self.open.locked();
        open.retain(|claim| claim.strong_count() > 0);
        open.push(Arc::downgrade(&claim));
        claim
    }

    pub fn end(&self, claim: &Claim, disk: Disk) {
        let _looking = self.looking.locked();
        let ledger = &claim.owner.ledger;
        let seen = std::mem::take(&mut *claim.before.locked());
        let mut entries = Vec::new();
        for (path, before) in seen {
            let after = Seen::now(&path, None, ledger, disk);
            // Two versions without a copy may differ.
            let is_certain = !matches!(after.on_disk, Version::Uncopied(_));
            let is_untouched = before.on_disk == after.on_disk;
            if is_certain && (is_untouched || before.version() == after.version()) {
                continue;
            }
            if matches!(before.on_disk, Version::Folder { .. }) && after.on_disk == Version::Absent {
                entries.push(Entry::LeftOut(format!("What was in {} has no copy.", quoted(&path))));
            }
            self.pass_on(&path, &after, ledger, disk);
            let change = Change {
                path,
                before: before.version().clone(),
                after: after.version().clone(),
            };
            entries.push(match claim.certainty {
                Certainty::ByName => Entry::Written(change),
                Certainty::ByTime => Entry::Found(change),
            });
        }
        claim.owner.record(entries, disk);
    }

    /// Other open calls that have named this path go on from this version.
    fn pass_on(&self, path: &Path, seen: &Seen, from: &Ledger, disk: Disk) {
        for other in self.all() {
            if let Some(before) = other.before.locked().get_mut(path) {
                let to = &other.owner.ledger;
                before.on_disk = copy(&seen.on_disk, from, to, disk);
                before.buffer = seen.buffer.as_ref().map(|buffer| copy(buffer, from, to, disk));
            }
        }
    }

    fn all(&self) -> Vec<Arc<Claim>> {
        self.open.locked().iter().filter_map(Weak::upgrade).collect()
    }
}

impl Claim {
    pub fn seen(&self) -> BTreeMap<PathBuf, Seen> {
        self.before.locked().clone()
    }
}

impl Seen {
    fn now(path: &Path, text: Option<&str>, ledger: &Ledger, disk: Disk) -> Self {
        let on_disk = look(path, ledger, disk);
        let buffer = text.and_then(|text| unsaved(text, &on_disk, ledger, disk));
        Self { on_disk, buffer }
    }

    fn version(&self) -> &Version {
        self.buffer.as_ref().unwrap_or(&self.on_disk)
    }
}

/// The real files, the named links to them, and the folders that they lack.
pub fn paths_of(files: &[Named], disk: Disk) -> BTreeSet<PathBuf> {
    let mut paths = BTreeSet::new();
    for file in files {
        paths.insert(disk.resolve_folders(&file.path));
        let real = disk.resolve(&file.path);
        let folders = real.ancestors().skip(1);
        let missing = folders.take_while(|folder| matches!(rustix::fs::lstat(*folder), Err(Errno::NOENT)));
        paths.extend(missing.map(Path::to_owned));
        paths.insert(real);
    }
    paths
}

/// By their real paths.
fn texts(files: &[Named], disk: Disk) -> BTreeMap<PathBuf, Option<&str>> {
    let files = files.iter();
    files
        .map(|file| (disk.resolve(&file.path), file.text.as_deref()))
        .collect()
}

/// `None` if the disk counts.
fn unsaved(text: &str, on_disk: &Version, ledger: &Ledger, disk: Disk) -> Option<Version> {
    let mode = match on_disk {
        Version::Absent if !text.is_empty() => BUFFER_MODE,
        Version::File { content, mode } if content.size <= limits::TEXT_FILE_BYTES => {
            // An editor has decoded what is not UTF-8, and its text would not give the bytes back.
            let stored = std::io::read_to_string(ledger.open(content, disk).ok()?).ok()?;
            if looks_like(&stored, text) {
                return None;
            }
            *mode
        }
        _ => return None,
    };
    match ledger.keep(text.as_bytes(), disk) {
        Ok(content) => Some(Version::File { content, mode }),
        Err(_) => Some(Version::Uncopied(Uncopied::Lost)),
    }
}

fn copy(version: &Version, from: &Ledger, to: &Ledger, disk: Disk) -> Version {
    if let Version::File { content, .. } = version
        && from != to
        && from.open(content, disk).and_then(|file| to.keep(file, disk)).is_err()
    {
        return Version::Uncopied(Uncopied::Lost);
    }
    version.clone()
}
