//! Sees what changes while a call runs, and decides whose change it is.
//!
//! A command could change anything, so its roots are scanned before and after it. What a scan finds belongs to the
//! calls that are open on that root, or else to the user. A call that names its files needs no scan.

mod brought;
mod git_rules;
mod head;
mod held_file;
mod index;
mod moved_in;
mod named;
mod node;
mod owner;
mod patterns;
mod recorder;
mod recovery;
mod scan;
mod snapshot;
#[cfg(test)]
mod tests;
mod tree;
mod tree_log;
mod visit;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use omp_acp_base::disk::Disk;
use omp_acp_base::repository::is_git_directory;
use omp_acp_base::store::Store;
use omp_acp_base::util::{Locked, code_span};
use omp_acp_policy::confinement::Files;
use omp_acp_policy::limits;
use tempfile::NamedTempFile;

pub use self::git_rules::{GitRules, IgnoreFile, OuterRules};
use self::named::{Certainty, Claim, Claims};
pub use self::owner::Owner;
pub use self::recovery::{has_open_call, recover};
use self::tree::WatchedTree;
use super::{Entry, Ledger, TurnId};

type SharedTree = Arc<Mutex<WatchedTree>>;

/// One for a process.
pub struct Watcher {
    store: Store,
    /// By their roots.
    trees: Mutex<BTreeMap<PathBuf, SharedTree>>,
    claims: Arc<Claims>,
    /// The files that calls have named lately, the latest last.
    named: Mutex<VecDeque<(TurnId, PathBuf)>>,
}

pub struct Named {
    pub path: PathBuf,
    /// The editor's buffer. It counts instead of the disk, unless it differs only in line ends and the like.
    pub text: Option<String>,
}

/// What a call can change.
pub enum Reach {
    Files(Vec<Named>),
    Folders { roots: Vec<PathBuf>, home: PathBuf },
}

/// It is open until it is ended or dropped.
pub struct WatchedCall {
    owner: Arc<Owner>,
    trees: Vec<SharedTree>,
    /// Of the files that it has named. For a command, of those that the turn has named and that no tree watches.
    claim: Arc<Claim>,
    /// For the next process, if this one is killed.
    stored: Option<NamedTempFile>,
}

impl Watcher {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            trees: Mutex::default(),
            claims: Arc::default(),
            named: Mutex::default(),
        }
    }

    /// Before a call runs. What fails is recorded as left out.
    pub fn begin(&self, owner: Owner, reach: Reach, disk: Disk) -> WatchedCall {
        let owner = Arc::new(owner);
        let mut trees = Vec::new();
        let claim = match reach {
            Reach::Files(files) => {
                let paths = named::paths_of(&files, disk);
                self.catch_up(&paths, disk);
                self.note_named(owner.turn, &paths);
                self.claims
                    .begin(Owner::clone(&owner), &paths, &files, Certainty::ByName, disk)
            }
            Reach::Folders { roots, home } => {
                trees = self.trees_of(&roots, &disk.resolve(&home), &owner, disk);
                for tree in &trees {
                    tree.locked().begin(&owner, disk);
                }
                let unwatched = self.named_and_unwatched(owner.turn, &trees, disk);
                self.claims
                    .begin(Owner::clone(&owner), &unwatched, &[], Certainty::ByTime, disk)
            }
        };
        let logs = trees.iter().filter_map(|tree| tree.locked().log()).collect();
        // Without it a kill leaves the turn's changes unknown, and an undo says so.
        let stored = recovery::store_call(&self.store, &owner, logs, &claim, disk).ok();
        WatchedCall {
            owner,
            trees,
            claim,
            stored,
        }
    }

    /// After a call has run.
    pub fn end(&self, call: WatchedCall, disk: Disk) {
        for tree in &call.trees {
            tree.locked().end(&call.owner, disk);
        }
        // While the claim lasts, so that the trees take these changes in and give them to nobody.
        self.catch_up(&call.claim.paths, disk);
        self.claims.end(&call.claim, disk);
        drop(call.stored);
    }

    /// Records what the thread's open commands have changed so far.
    pub fn look_again(&self, ledger: &Ledger, disk: Disk) {
        let trees: Vec<SharedTree> = self.trees.locked().values().cloned().collect();
        for tree in trees {
            tree.locked().look_for(ledger, disk);
        }
    }

    /// For an undo or an apply: what changes at these paths until [`Self::end_exemption`] is no running command's.
    pub fn exempt(&self, paths: BTreeSet<PathBuf>, disk: Disk) -> Arc<BTreeSet<PathBuf>> {
        self.catch_up(&paths, disk);
        self.claims.exempt(paths)
    }

    pub fn end_exemption(&self, paths: Arc<BTreeSet<PathBuf>>, disk: Disk) {
        self.catch_up(&paths, disk);
        drop(paths);
    }

    /// Removes the copies of all trees, before the process ends.
    pub fn close(&self, _: Disk) {
        self.trees.locked().clear();
    }

    /// Forgets the trees that no call has used for some minutes. It does not block.
    pub fn tidy(&self) {
        let mut trees = self.trees.locked();
        // Nobody can have locked a tree that only the map has.
        let unused = trees.extract_if(.., |_, tree| Arc::strong_count(tree) == 1 && tree.locked().is_idle());
        let unused: Vec<_> = unused.collect();
        if !unused.is_empty() {
            // Closing a large scratch file takes a while. If no thread starts, it is closed here.
            std::thread::Builder::new().spawn(move || drop(unused)).ok();
        }
    }

    fn note_named(&self, turn: TurnId, paths: &BTreeSet<PathBuf>) {
        let mut named = self.named.locked();
        named.extend(paths.iter().map(|path| (turn, path.clone())));
        let excess = named.len().saturating_sub(limits::FOLLOWED_FILES);
        named.drain(..excess);
    }

    /// An ignored file that a turn has written stays its own if one of its commands changes it again.
    fn named_and_unwatched(&self, turn: TurnId, trees: &[SharedTree], disk: Disk) -> BTreeSet<PathBuf> {
        let mut paths = BTreeSet::new();
        for (named_by, path) in self.named.locked().iter() {
            if *named_by == turn {
                paths.insert(path.clone());
            }
        }
        paths.retain(|path| !trees.iter().any(|tree| tree.locked().watches(path)) && disk.plain_size(path).is_some());
        paths
    }

    fn trees_of(&self, roots: &[PathBuf], home: &Path, owner: &Owner, disk: Disk) -> Vec<SharedTree> {
        let roots: BTreeSet<PathBuf> = roots.iter().map(|root| disk.resolve(root)).collect();
        let mut outermost: Vec<PathBuf> = Vec::new();
        for root in roots {
            if home.starts_with(&root)
                || root.parent().is_none()
                || root == self.store.path()
                || is_git_directory(&root, disk)
            {
                let sentence = format!(
                    "What commands change in {} is left out: only a project's folder is copied.",
                    quoted(&root)
                );
                owner.record(vec![Entry::LeftOut(sentence)], disk);
            } else if !outermost.iter().any(|outer| root.starts_with(outer)) {
                outermost.push(root);
            }
        }
        let mut known = self.trees.locked();
        let mut trees = Vec::new();
        for root in outermost {
            let tree = known.entry(root).or_insert_with_key(|root| {
                let claims = Arc::clone(&self.claims);
                let tree = WatchedTree::new(root.clone(), home.to_owned(), self.store.clone(), claims);
                Arc::new(Mutex::new(tree))
            });
            trees.push(Arc::clone(tree));
        }
        trees
    }

    fn catch_up(&self, paths: &BTreeSet<PathBuf>, disk: Disk) {
        for path in paths {
            for root in path.ancestors().skip(1) {
                let tree = self.trees.locked().get(root).cloned();
                if let Some(tree) = tree {
                    tree.locked().catch_up(path, disk);
                }
            }
        }
    }
}

fn quoted(path: &Path) -> String {
    code_span(&path.to_string_lossy())
}

fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", bytes / 1024 / 1024)
}
