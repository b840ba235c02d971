//! One root's files as they were last seen, and the calls that are open on it.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};
use std::time::Instant;

use omp_acp_base::disk::{Disk, FileTime};
use omp_acp_base::store::Store;
use omp_acp_policy::limits;
use tempfile::NamedTempFile;

use super::head::Head;
use super::moved_in::{self, MovedAway};
use super::named::Claims;
use super::node::FolderNode;
use super::scan::{Findings, Origin, Scan};
use super::snapshot::Scratch;
use super::tree_log::{LoggedTree, Start, TreeLog};
use super::{Owner, quoted};
use crate::{Change, Entry, Ledger, Uncopied, Version};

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
    log: TreeLog,
}

/// Why a tree is scanned.
#[derive(Clone, Copy)]
enum Occasion<'a> {
    /// Of no call that is open.
    Look,
    /// A call of this turn begins or ends, or the turn wants to know what it has changed.
    For(&'a Owner),
    /// Only this path is looked at.
    Path(&'a Path),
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

    /// Takes its files out of `left`. `None` if they are not there, or have nothing.
    pub fn left_by_kill(
        log: &Path,
        left: &mut BTreeMap<PathBuf, NamedTempFile>,
        store: &Store,
        claims: &Arc<Claims>,
    ) -> Option<Self> {
        let (log, LoggedTree { start, top, head }) = TreeLog::read(left.remove(log)?)?;
        let scratch = Scratch::left_by_kill(left.remove(&start.scratch)?).ok()?;
        let watched = Watched {
            top,
            scratch,
            head,
            log,
        };
        Some(Self {
            state: State::Watched(Box::new(watched)),
            ..Self::new(start.root, start.home, store.clone(), Arc::clone(claims))
        })
    }

    pub fn log(&self) -> Option<PathBuf> {
        match &self.state {
            State::Watched(watched) => Some(watched.log.path().to_owned()),
            State::Unscanned | State::TooLarge(_) => None,
        }
    }

    /// Records what the thread's open calls have changed so far, if it has any here.
    pub fn look_for(&mut self, ledger: &Ledger, disk: Disk) {
        let mut owners = self.owners().into_iter();
        if let Some((owner, _)) = owners.rfind(|(owner, _)| owner.ledger == *ledger) {
            self.scan(Occasion::For(&owner), disk);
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
            State::Watched(watched) => {
                (watched.scratch.is_mostly_dead() || watched.log.is_broken()) && self.owners().is_empty()
            }
            State::TooLarge(since) => since.elapsed() > limits::IDLE_TREE,
        };
        if starts_afresh {
            self.state = State::Unscanned;
        }
        match self.start(disk) {
            Ok(()) => self.scan(Occasion::For(call), disk),
            Err(error) => {
                let sentence = format!("What commands change in {} is left out: {error}.", quoted(&self.root));
                call.record(vec![Entry::LeftOut(sentence)], disk);
                call.report_missing_copy();
            }
        }
        if matches!(self.state, State::TooLarge(_)) {
            call.record(vec![self.too_large()], disk);
        }
        self.note_open(call, FileTime::now());
    }

    pub fn note_open(&mut self, call: &Arc<Owner>, began: FileTime) {
        self.open.retain(|(open, _)| open.strong_count() > 0);
        self.open.push((Arc::downgrade(call), began));
    }

    pub fn end(&mut self, call: &Arc<Owner>, disk: Disk) {
        self.scan(Occasion::For(call), disk);
        self.open.retain(|(open, _)| open.as_ptr() != Arc::as_ptr(call));
    }

    /// Records what the open calls have changed so far.
    pub fn look(&mut self, disk: Disk) {
        self.scan(Occasion::Look, disk);
    }

    /// Settles whose the changes of one path are until now. With no call open, the next scan gives them to nobody.
    pub fn catch_up(&mut self, path: &Path, disk: Disk) {
        if !self.owners().is_empty() {
            self.scan(Occasion::Path(path), disk);
        }
    }

    fn start(&mut self, disk: Disk) -> io::Result<()> {
        if !matches!(self.state, State::Unscanned) {
            return Ok(());
        }
        let scratch = Scratch::new(&self.store, disk)?;
        let head = Head::of(&self.root, &self.home, disk);
        let start = Start {
            root: self.root.clone(),
            home: self.home.clone(),
            scratch: scratch.path().to_owned(),
        };
        self.state = State::Watched(Box::new(Watched {
            top: FolderNode::default(),
            log: TreeLog::new(&self.store, start, head.clone(), disk)?,
            scratch,
            head,
        }));
        Ok(())
    }

    /// What it finds goes to the owners of the open calls.
    fn scan(&mut self, occasion: Occasion, disk: Disk) {
        let owners = self.owners();
        self.used = Instant::now();
        let State::Watched(watched) = &mut self.state else {
            return;
        };
        let only = match occasion {
            Occasion::Path(path) => Some(path),
            Occasion::Look | Occasion::For(_) => None,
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
        for path in findings.overwritten.iter().filter(|path| !claimed.contains(*path)) {
            let sentence = format!("{} has changed. It is ignored, so it has no copy.", quoted(path));
            findings.left_out.push(sentence);
        }
        let mut git_work = None;
        if only.is_none() {
            let earlier = std::mem::replace(&mut watched.head, Head::of(&self.root, &self.home, disk));
            if watched.head != earlier {
                findings.updates.add_head(watched.head.clone());
            }
            if !owners.is_empty() {
                git_work = watched.head.work_since(&earlier, &self.root, &self.home, disk);
            }
        }
        let git_work = git_work.unwrap_or_default();
        let latest = self.open.iter().rev().find_map(|(call, _)| call.upgrade());
        let author = author(owners.len(), latest.as_deref(), occasion);
        for (owner, began) in &owners {
            let moved_away = self.moved_away.add(owner, &findings.vanished);
            let is_moved_in = |origin| moved_in::is_moved_in(origin, *began, moved_away);
            let mut entries = Vec::new();
            for change in keep(&findings, &watched.scratch, owner, is_moved_in, disk) {
                match &git_work.brought {
                    _ if author != Some(owner) => entries.push(Entry::Shared(change)),
                    Some(brought) => entries.extend(brought.entries_of(change, &owner.ledger, disk)),
                    None => entries.push(Entry::Found(change)),
                }
            }
            entries.extend(findings.left_out.iter().cloned().map(Entry::LeftOut));
            if author == Some(owner) {
                entries.extend_from_slice(&git_work.entries);
            }
            owner.record(entries, disk);
        }
        // Only now, so that a kill in between loses no change.
        watched.log.write(&findings.updates);
    }

    /// Each once, however many calls it has open, with the time when the first of them began. The earliest first.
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

/// Whose the changes since the last scan are. A command that runs within the time of another turn's, as an edit does
/// during a long build, gets those of its own time. Where two commands only overlap, neither gets them.
/// `latest` is the owner of the call that began last.
fn author<'a>(owners: usize, latest: Option<&'a Owner>, occasion: Occasion) -> Option<&'a Owner> {
    let is_for_latest = matches!(occasion, Occasion::For(owner) if Some(owner) == latest);
    latest.filter(|_| owners == 1 || is_for_latest)
}

fn keep(
    findings: &Findings,
    scratch: &Scratch,
    owner: &Owner,
    is_moved_in: impl Fn(Origin) -> bool,
    disk: Disk,
) -> Vec<Change> {
    let mut changes = Vec::new();
    for difference in &findings.differences {
        let before = if difference.origin.is_some_and(&is_moved_in) {
            Version::Uncopied(Uncopied::MovedIn)
        } else {
            difference.before.keep(scratch, &owner.ledger, disk)
        };
        changes.push(Change {
            path: difference.path.clone(),
            before,
            after: difference.after.keep(scratch, &owner.ledger, disk),
        });
    }
    changes
}
