//! One root's files as they were last seen, and the calls that are open on it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};
use std::time::Instant;

use omp_acp_base::disk::{Disk, FileTime};
use omp_acp_base::store::Store;
use omp_acp_policy::limits;

use super::commits::Head;
use super::moved_in::{self, MovedAway};
use super::named::Claims;
use super::node::FolderNode;
use super::scan::{Findings, Origin, Scan};
use super::snapshot::Scratch;
use super::{Owner, quoted};
use crate::{Change, Entry, Uncopied, Version};

pub struct WatchedTree {
    root: PathBuf,
    home: PathBuf,
    store: Store,
    claims: Arc<Claims>,
    state: State,
    /// Each call and when it began, oldest first. A call that is dropped is no longer open.
    open: Vec<(Weak<Owner>, FileTime)>,
    moved_away: MovedAway,
    used: Instant,
}

enum State {
    Unscanned,
    Watched(Box<Watched>),
    /// Since then. It is not counted again for every call.
    TooLarge(Instant),
}

struct Watched {
    top: FolderNode,
    scratch: Scratch,
    head: Head,
}

impl WatchedTree {
    pub fn new(root: PathBuf, home: PathBuf, store: Store, claims: Arc<Claims>) -> Self {
        Self {
            root,
            home,
            store,
            claims,
            state: State::Unscanned,
            open: Vec::new(),
            moved_away: MovedAway::default(),
            used: Instant::now(),
        }
    }

    pub fn watches(&self, path: &Path) -> bool {
        match (&self.state, path.strip_prefix(&self.root)) {
            (State::Watched(watched), Ok(inside)) => watched.top.watches(inside),
            _ => false,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.used.elapsed() > limits::IDLE_TREE
    }

    /// What has changed until now is not this call's.
    pub fn begin(&mut self, call: &Arc<Owner>, disk: Disk) {
        let starts_afresh = match &self.state {
            State::Unscanned => false,
            State::Watched(watched) => watched.scratch.is_mostly_dead() && self.owners().is_empty(),
            State::TooLarge(since) => since.elapsed() > limits::IDLE_TREE,
        };
        if starts_afresh {
            self.state = State::Unscanned;
        }
        match self.start(disk) {
            Ok(()) => self.scan(None, disk),
            Err(error) => {
                let sentence = format!("What commands change in {} is left out: {error}.", quoted(&self.root));
                call.record(vec![Entry::LeftOut(sentence)], disk);
            }
        }
        if matches!(self.state, State::TooLarge(_)) {
            call.record(vec![self.too_large()], disk);
        }
        self.open.retain(|(open, _)| open.strong_count() > 0);
        self.open.push((Arc::downgrade(call), FileTime::now()));
    }

    pub fn end(&mut self, call: &Arc<Owner>, disk: Disk) {
        self.scan(None, disk);
        self.open.retain(|(open, _)| open.as_ptr() != Arc::as_ptr(call));
    }

    /// Settles whose the changes of one path are until now. With no call open, the next scan gives them to nobody.
    pub fn catch_up(&mut self, path: &Path, disk: Disk) {
        if !self.owners().is_empty() {
            self.scan(Some(path), disk);
        }
    }

    fn start(&mut self, disk: Disk) -> io::Result<()> {
        if matches!(self.state, State::Unscanned) {
            self.state = State::Watched(Box::new(Watched {
                top: FolderNode::default(),
                scratch: Scratch::new(&self.store, disk)?,
                head: Head::of(&self.root, &self.home, disk),
            }));
        }
        Ok(())
    }

    /// What it finds goes to the owners of the open calls.
    fn scan(&mut self, only: Option<&Path>, disk: Disk) {
        let owners = self.owners();
        self.used = Instant::now();
        let State::Watched(watched) = &mut self.state else {
            return;
        };
        let scan = Scan {
            root: &self.root,
            home: &self.home,
            store: self.store.path(),
            scratch: &watched.scratch,
            only,
            began: FileTime::now(),
            entries: AtomicUsize::new(0),
        };
        let Some(mut findings) = scan.run(&mut watched.top, disk) else {
            self.state = State::TooLarge(Instant::now());
            for (owner, _) in owners {
                owner.record(vec![self.too_large()], disk);
            }
            return;
        };
        let claimed = self.claims.paths();
        findings.differences.retain(|found| !claimed.contains(&found.path));
        let mut commits = Vec::new();
        if only.is_none() {
            let earlier = std::mem::replace(&mut watched.head, Head::of(&self.root, &self.home, disk));
            if !owners.is_empty() {
                let made = watched.head.commits_since(earlier, &self.root, &self.home, disk);
                commits = made.unwrap_or_default();
            }
        }
        for (owner, began) in owners {
            let moved_away = self.moved_away.add(&owner, &findings.vanished);
            let is_moved_in = |origin| moved_in::is_moved_in(origin, began, moved_away);
            let mut entries = keep(&findings, &watched.scratch, &owner, is_moved_in, disk);
            entries.extend_from_slice(&commits);
            owner.record(entries, disk);
        }
    }

    /// Each once, however many calls it has open, with the time when the first of them began.
    fn owners(&self) -> Vec<(Owner, FileTime)> {
        let mut owners = Vec::new();
        for (call, began) in &self.open {
            if let Some(owner) = call.upgrade()
                && !owners.iter().any(|(known, _)| *known == *owner)
            {
                owners.push((Owner::clone(&owner), *began));
            }
        }
        owners
    }

    fn too_large(&self) -> Entry {
        Entry::LeftOut(format!(
            "What commands change in {} is left out: it has more than {} files and folders.",
            quoted(&self.root),
            limits::WATCHED_ENTRIES
        ))
    }
}

fn keep(
    findings: &Findings,
    scratch: &Scratch,
    owner: &Owner,
    is_moved_in: impl Fn(Origin) -> bool,
    disk: Disk,
) -> Vec<Entry> {
    let mut entries = Vec::new();
    for difference in &findings.differences {
        let before = if difference.origin.is_some_and(&is_moved_in) {
            Version::Uncopied(Uncopied::MovedIn)
        } else {
            difference.before.keep(scratch, &owner.ledger, disk)
        };
        entries.push(Entry::Found(Change {
            path: difference.path.clone(),
            before,
            after: difference.after.keep(scratch, &owner.ledger, disk),
        }));
    }
    entries.extend(findings.left_out.iter().cloned().map(Entry::LeftOut));
    entries
}
