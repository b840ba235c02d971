//! What an agent must provide so that its stored threads can be listed, replayed and changed.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use omp_acp_base::disk::{Disk, Stamp, about};
use omp_acp_base::store::Choice;

use super::Event;

#[derive(Clone)]
pub struct Stored {
    pub id: String,
    pub file: PathBuf,
    pub cwd: PathBuf,
    pub more_directories: Vec<PathBuf>,
    pub title: Option<String>,
    pub updated: SystemTime,
}

/// A thread's file as it was at one moment, whatever is appended to it or put in its place later.
#[derive(Clone)]
pub struct Snapshot {
    pub file: Arc<File>,
    pub length: u64,
    pub stamp: Stamp,
}

impl Snapshot {
    #[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
    pub fn take(path: &Path, _: Disk) -> io::Result<Self> {
        let file = File::open(path).map_err(about(path))?;
        let metadata = file.metadata()?;
        Ok(Self {
            length: metadata.len(),
            stamp: Stamp::from(&metadata),
            file: Arc::new(file),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Undo,
    Redo,
}

/// One turn to take out of the conversation, or to put back.
pub struct Step {
    /// The turn's entries.
    pub entries: Vec<String>,
    /// Its calls that changed files.
    pub writes: Vec<String>,
    /// It has other calls that may have changed some.
    pub has_commands: bool,
    pub prompt: String,
    /// The time of its prompt.
    pub began: jiff::Timestamp,
    /// The entry that the conversation ends with afterwards.
    pub leaf: Option<String>,
    /// The ends of the turns that can be put back afterwards, the next last.
    pub undone: Vec<String>,
}

/// An agent's stored threads. Every method blocks, so it stays on the thread that made it.
pub trait History {
    /// The threads that have something in them, in no order.
    fn list(&self) -> io::Result<Vec<Arc<Stored>>>;

    fn find(&self, id: &str) -> io::Result<Option<Stored>>;

    /// Returns the model and the thinking level that the thread was left with. It shows events until `show` returns false.
    fn replay(&self, snapshot: &Snapshot, cwd: &Path, show: &mut dyn FnMut(Event) -> bool) -> io::Result<Choice>;

    fn rename(&self, file: &Path, title: &str) -> io::Result<()>;

    /// Gives the thread another working directory.
    fn relocate(&self, file: &Path, cwd: &Path) -> io::Result<()>;

    fn delete(&self, file: &Path) -> io::Result<()>;

    /// `None` if there is no turn in that direction. Nothing is changed yet.
    fn find_step(&self, file: &Path, direction: Direction) -> io::Result<Option<Step>>;

    fn take_step(&self, file: &Path, step: &Step) -> io::Result<()>;
}
