//! A thread's copy of its directories, and what it has in common with the user's files.
//!
//! Each path has three versions: the user's, the copy's, and the *base* on which the two last agreed. What differs
//! from its base in the copy *waits*. Nothing in here writes a file of the user's.

mod bring_in;
mod commits;
mod fill;
mod go_back;
mod installed;
mod look;
mod pack;
mod plan;
mod table;
#[cfg(test)]
mod tests;
mod waiting;
mod walk;

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use omp_acp_base::disk::Disk;
use omp_acp_base::folder::Folder;
use omp_acp_base::store::{Store, versioned, write_whole};
use omp_acp_checkpoint::{Entry, Ledger, Side, TurnId};
use omp_acp_policy::environment::Environment;
use serde::{Deserialize, Serialize};

use self::installed::Installed;
use self::pack::Pack;
pub use self::plan::Plan;
use self::table::Table;
pub use self::waiting::Waiting;
use self::walk::KnownRules;
use crate::own_files::OwnFiles;
use crate::repository::CopiedRepository;

pub const STATE_FILE: &str = "copy.json";
const VERSION: u32 = 1;

/// The ways into a running sandbox.
pub trait Access {
    /// A root as the sandbox's programs see it. Once they run, the copy is written only through this.
    fn view(&self, root: &Path, disk: Disk) -> io::Result<Folder>;

    /// Runs git inside, where whatever the copy's settings name can do no harm. Returns what it has printed.
    fn git(&self, top: &Path, arguments: &[&str], input: &str, disk: Disk) -> io::Result<File>;
}

pub struct Copy {
    files: OwnFiles,
    store: Store,
    state: State,
    table: Table,
    pack: Pack,
    rules: KnownRules,
    pub installed: Installed,
    /// Of the editor that has used it last.
    pub environment: Arc<Environment>,
    /// The paths that the next look takes in even if they are ignored.
    named: BTreeSet<PathBuf>,
    /// Those of them that the agent has written by name.
    written: BTreeSet<PathBuf>,
    /// What the user has yet to be told.
    notes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct State {
    version: u32,
    thread: Option<String>,
    /// The folders that are copied. None is inside another.
    roots: Vec<PathBuf>,
    has_overlays: bool,
    /// The turn to which a change in the copy belongs, until the next begins.
    turn: Option<TurnId>,
    repositories: Vec<CopiedRepository>,
    /// The files that were discarded while commits wait. A commit that has one does not count as applied.
    discarded: BTreeSet<String>,
}

impl State {
    #[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
    fn read(files: &OwnFiles, _: Disk) -> io::Result<Self> {
        let path = files.path.join(STATE_FILE);
        let stored = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::new()),
            opened => io::read_to_string(opened?)?,
        };
        let parsed = versioned::parse(stored.as_bytes(), VERSION);
        parsed.map_err(|cause| io::Error::other(format!("{} cannot be used: {cause}", path.display())))
    }

    fn new() -> Self {
        Self {
            version: VERSION,
            thread: None,
            roots: Vec::new(),
            has_overlays: true,
            turn: None,
            repositories: Vec::new(),
            discarded: BTreeSet::new(),
        }
    }
}

impl Copy {
    pub fn load(files: OwnFiles, store: Store, disk: Disk) -> io::Result<Self> {
        Ok(Self {
            state: State::read(&files, disk)?,
            table: Table::load(files.path.join("table.jsonl"), disk)?,
            pack: Pack::open(&files.path.join("pack"), disk)?,
            files,
            store,
            rules: KnownRules::default(),
            installed: Installed::default(),
            environment: Arc::new(Environment::default().with(std::env::vars_os())),
            named: BTreeSet::new(),
            written: BTreeSet::new(),
            notes: Vec::new(),
        })
    }

    /// Whose the copy in this folder is.
    pub fn stored_thread(files: &OwnFiles, disk: Disk) -> io::Result<Option<String>> {
        Ok(State::read(files, disk)?.thread)
    }

    fn save(&self, disk: Disk) -> io::Result<()> {
        write_whole(
            &self.files.path.join(STATE_FILE),
            &serde_json::to_vec(&self.state)?,
            disk,
        )
    }

    pub fn roots(&self) -> &[PathBuf] {
        &self.state.roots
    }

    pub fn root_of(&self, path: &Path) -> Option<PathBuf> {
        self.state.roots.iter().find(|root| path.starts_with(root)).cloned()
    }

    pub fn has_overlays(&self) -> bool {
        self.state.has_overlays
    }

    /// It stays so, since the ignored folders that it makes from now on must not be mixed with the user's.
    pub fn go_without_overlays(&mut self, disk: Disk) -> io::Result<()> {
        self.state.has_overlays = false;
        self.notes.push(
            "This machine has no overlays for the sandbox, so ignored folders such as `target` and `node_modules` \
             start empty in this thread's copy, and so do the caches. Overlays need bubblewrap 0.11 or later."
                .to_owned(),
        );
        self.save(disk)
    }

    pub fn is_adopted(&self) -> bool {
        self.state.thread.is_some()
    }

    pub fn set_thread(&mut self, thread: Option<&str>, disk: Disk) -> io::Result<()> {
        self.state.thread = thread.map(str::to_owned);
        self.save(disk)
    }

    fn ledger(&self) -> io::Result<Ledger> {
        match &self.state.thread {
            Some(thread) => Ok(Ledger::of(&self.store, thread)),
            None => Err(io::Error::other("the copy is no thread's")),
        }
    }

    /// With no turn, changes go on belonging to the last one.
    pub fn begin_turn(&mut self, turn: Option<TurnId>, disk: Disk) -> io::Result<()> {
        let Some(turn) = turn else { return Ok(()) };
        self.ledger()?.record(turn, &[Entry::Side(Side::Copy)], disk)?;
        self.state.turn = Some(turn);
        self.save(disk)
    }

    pub fn note_written(&mut self, path: PathBuf) {
        self.name(path.clone());
        self.written.insert(path);
    }

    fn name(&mut self, path: PathBuf) {
        if self.root_of(&path).is_some_and(|root| root != path) {
            self.named.insert(path);
        }
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }
}

/// A path from its root.
fn below<'a>(root: &Path, path: &'a Path) -> &'a Path {
    path.strip_prefix(root).unwrap_or(path)
}
