//! Brings a tree up to date with the disk, one level of folders at a time.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex};
use std::thread;

use omp_acp_base::disk::{Disk, FileTime};
use omp_acp_base::util::Locked;
use omp_acp_policy::limits;

use super::git_rules::GitRules;
use super::node::{FolderNode, Listing};
use super::snapshot::{Scratch, Snapshot};
use super::tree_log::Updates;
use super::visit::visit;

/// Fewer entries are looked at sooner than threads are started.
const ENTRIES_FOR_THREADS: usize = 1000;
const MOST_THREADS: usize = 8;
static THREADS: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

pub struct Difference {
    pub path: PathBuf,
    pub before: Snapshot,
    pub after: Snapshot,
    /// Of a file where there was none.
    pub origin: Option<Origin>,
}

/// What a move leaves the same.
#[derive(Clone, Copy)]
pub struct Origin {
    pub inode: u64,
    pub born: FileTime,
}

#[derive(Default)]
pub struct Findings {
    pub differences: Vec<Difference>,
    /// The inodes of the files that are no longer at their paths as they were.
    pub vanished: Vec<u64>,
    /// The ignored files that have changed.
    pub overwritten: Vec<PathBuf>,
    /// Sentences.
    pub left_out: Vec<String>,
    pub updates: Updates,
}

pub struct Scan<'a> {
    pub root: &'a Path,
    pub home: &'a Path,
    pub store: &'a Path,
    pub scratch: &'a Scratch,
    /// The one path to look at, with the folders that lead to it.
    pub only: Option<&'a Path>,
    pub began: FileTime,
    pub entries: AtomicUsize,
}

/// A folder that is yet to be visited.
pub struct Pending<'a> {
    pub path: PathBuf,
    pub folder: &'a mut FolderNode,
    pub rules: GitRules,
    pub have_rules_changed: bool,
}

impl Scan<'_> {
    /// `None` if there are too many entries. The tree is of no use then.
    pub fn run(&self, top: &mut FolderNode, _: Disk) -> Option<Findings> {
        let mut findings = Findings::default();
        let mut level = vec![Pending {
            path: self.root.to_owned(),
            folder: top,
            rules: GitRules::default(),
            have_rules_changed: false,
        }];
        while !level.is_empty() {
            level = self.visit_level(level, &mut findings);
        }
        if self.is_over_limit() {
            return None;
        }
        Some(findings)
    }

    fn is_over_limit(&self) -> bool {
        self.entries.load(Relaxed) > limits::WATCHED_ENTRIES
    }

    /// Returns the next level.
    fn visit_level<'a>(&self, level: Vec<Pending<'a>>, findings: &mut Findings) -> Vec<Pending<'a>> {
        let threads = threads_for(&level);
        let waiting = Mutex::new(level);
        let next_level = Mutex::new(Vec::new());
        let findings = Mutex::new(findings);
        let work = || {
            #[expect(
                clippy::disallowed_methods,
                reason = "the caller has a `Disk`, or this is a thread of its own"
            )]
            let disk = Disk::here();
            let mut found = Findings::default();
            while !self.is_over_limit() {
                let Some(pending) = waiting.locked().pop() else {
                    break;
                };
                let below = visit(self, pending, &mut found, disk);
                next_level.locked().extend(below);
            }
            let mut findings = findings.locked();
            findings.differences.append(&mut found.differences);
            findings.vanished.append(&mut found.vanished);
            findings.left_out.append(&mut found.left_out);
            findings.overwritten.append(&mut found.overwritten);
            findings.updates.append(found.updates);
        };
        thread::scope(|scope| {
            for _ in 1..threads {
                // If none can be started, this thread does it all.
                thread::Builder::new().spawn_scoped(scope, work).ok();
            }
            work();
        });
        std::mem::take(&mut next_level.locked())
    }
}

fn threads_for(level: &[Pending]) -> usize {
    const GUESS_FOR_NEW_FOLDER: usize = 100;
    let mut entries = 0;
    for pending in level {
        entries += match pending.folder.listing {
            Listing::AsOf(_) => pending.folder.children.len(),
            Listing::Unknown | Listing::Outdated => GUESS_FOR_NEW_FOLDER,
        };
    }
    if entries < ENTRIES_FOR_THREADS {
        return 1;
    }
    level.len().min(*THREADS).min(MOST_THREADS)
}
