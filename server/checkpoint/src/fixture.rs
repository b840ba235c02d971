//! A project and a store in a temporary folder, for tests.

#![expect(clippy::disallowed_methods, reason = "a test may block")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use omp_acp_base::disk::Disk;
use omp_acp_base::store::Store;

use super::{Began, Change, Entry, Fate, Ledger, Mark, NetChanges, TurnId, Version, Way, look, restore};

pub type Tree = BTreeMap<PathBuf, Version>;

pub struct TestProject {
    pub root: PathBuf,
    pub store: Store,
    pub ledger: Ledger,
    /// Takes the contents that only the test looks at.
    scratch: Ledger,
    _folder: tempfile::TempDir,
}

impl TestProject {
    /// With the files that a shell script makes.
    pub fn with(script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap().join("project");
        fs::create_dir(&root).unwrap();
        let store = Store::at(&folder.path().join("state"), Disk::here()).unwrap();
        let scratch = Store::at(&folder.path().join("scratch"), Disk::here()).unwrap();
        let project = Self {
            root,
            ledger: Ledger::of(&store, "thread"),
            store,
            scratch: Ledger::of(&scratch, "thread"),
            _folder: folder,
        };
        project.run(script);
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn run(&self, script: &str) {
        let status = Command::new("sh")
            .args(["-ec", script])
            .current_dir(&self.root)
            .status();
        assert!(status.unwrap().success(), "{script}");
    }

    pub fn tree(&self) -> Tree {
        self.tree_kept_in(&self.scratch)
    }

    fn tree_kept_in(&self, ledger: &Ledger) -> Tree {
        let mut tree = Tree::new();
        let mut paths: Vec<PathBuf> = Disk::here().children(&self.root).collect();
        while let Some(path) = paths.pop() {
            if path.ends_with(".git") {
                continue;
            }
            let version = look(&path, ledger, Disk::here());
            if version.is_folder() {
                paths.extend(Disk::here().children(&path));
            }
            tree.insert(path, version);
        }
        tree
    }

    pub fn begin_turn(&self) -> TurnId {
        let turn = TurnId::now();
        let began = Began {
            turn,
            thread: "thread".to_owned(),
            cwd: self.root.clone(),
            prompt: String::new(),
            at: jiff::Timestamp::now(),
        };
        self.ledger.mark(&Mark::Began(began), Disk::here()).unwrap();
        turn
    }

    /// Records a script as a turn with one command, by comparing whole trees.
    pub fn record(&self, script: &str) -> TurnId {
        let turn = self.begin_turn();
        let before = self.tree_kept_in(&self.ledger);
        self.run(script);
        let after = self.tree_kept_in(&self.ledger);
        let mut entries = Vec::new();
        for path in differing(&before, &after) {
            entries.push(Entry::Found(Change {
                before: before.get(&path).cloned().unwrap_or(Version::Absent),
                after: after.get(&path).cloned().unwrap_or(Version::Absent),
                path,
            }));
        }
        self.ledger.record(turn, &entries, Disk::here()).unwrap();
        self.ledger
            .mark(&Mark::Ended(turn, jiff::Timestamp::now()), Disk::here())
            .unwrap();
        turn
    }

    pub fn turn(&self, script: &str) -> NetChanges {
        self.changes(&[self.record(script)])
    }

    pub fn changes(&self, turns: &[TurnId]) -> NetChanges {
        self.ledger.changes(turns, Disk::here()).unwrap()
    }

    /// The fates, by paths from the root.
    pub fn apply(&self, changes: &NetChanges, way: Way) -> BTreeMap<String, Fate> {
        let fates = restore::apply(
            &self.ledger,
            changes,
            way,
            &restore::Unsaved::default(),
            |_| Ok(()),
            Disk::here(),
        );
        let mut by_name = BTreeMap::new();
        for (path, fate) in fates.unwrap() {
            by_name.insert(
                path.strip_prefix(&self.root).unwrap().to_string_lossy().into_owned(),
                fate,
            );
        }
        by_name
    }
}

pub fn differing(one: &Tree, other: &Tree) -> BTreeSet<PathBuf> {
    let paths = one.keys().chain(other.keys());
    paths
        .filter(|path| one.get(*path) != other.get(*path))
        .cloned()
        .collect()
}

/// Drops a watcher and its calls as a kill would, and does what the next process does at its start.
pub fn as_if_killed<T>(process: T, store: &Store) {
    let disk = Disk::here();
    let files = disk.children(&store.path().join("watching/1"));
    let left: Vec<_> = files.map(|path| (fs::read(&path).unwrap(), path)).collect();
    drop(process);
    for (bytes, path) in &left {
        fs::write(path, bytes).unwrap();
    }
    super::recover(store, disk);
    assert!(left.iter().all(|(_, path)| !path.exists()));
}
