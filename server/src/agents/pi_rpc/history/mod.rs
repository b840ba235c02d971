//! Session files, which are the only store of an agent's threads.

mod branch;
mod heading;
pub mod journal;
mod replay;

use std::fs::DirEntry;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use crate::agent::{Choice, Event, History, Snapshot, Stored};

pub use self::heading::Headings;

/// Where a file has its title.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Titles {
    /// OMP: a padded first line.
    Slot,
    /// pi: the last `session_info` entry.
    Entry,
}

pub struct Files {
    /// A folder of files, or of folders of them.
    pub sessions: PathBuf,
    pub blobs: PathBuf,
    pub titles: Titles,
    pub headings: Arc<Headings>,
}

impl Files {
    /// Folder names have changed between releases, so every folder counts. Deeper files are subagents'.
    fn entries(&self) -> io::Result<impl Iterator<Item = DirEntry>> {
        let folders = match fs::read_dir(&self.sessions) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            folders => Some(folders?),
        };
        let files = folders.into_iter().flatten().flatten().flat_map(|entry| {
            fs::read_dir(entry.path()).map_or_else(|_| vec![entry], |folder| folder.flatten().collect())
        });
        Ok(files.filter(|file| file.file_name().as_encoded_bytes().ends_with(b".jsonl")))
    }
}

impl History for Files {
    fn list(&self) -> io::Result<Vec<Arc<Stored>>> {
        let mut threads = self.headings.read_all(self.entries()?, self.titles);
        threads.retain(|thread| thread.title.is_some());
        Ok(threads)
    }

    fn find(&self, id: &str) -> io::Result<Option<Stored>> {
        let name = format!("{id}.jsonl");
        let named = self.entries()?.filter(|file| file.file_name().as_encoded_bytes().ends_with(name.as_bytes()));
        let mut found = named.map(|file| heading::read(&file.path(), self.titles)).collect::<io::Result<Vec<_>>>()?;
        found.retain(|thread| thread.id == id);
        if found.is_empty() {
            found.extend(self.list()?.iter().filter(|thread| thread.id == id).map(|thread| Stored::clone(thread)));
        }
        Ok(found.into_iter().max_by_key(|thread| thread.updated))
    }

    fn choice(&self, snapshot: &Snapshot) -> io::Result<Choice> {
        replay::choice(snapshot)
    }

    fn replay(&self, snapshot: &Snapshot, cwd: &Path, show: &mut dyn FnMut(Event) -> bool) -> io::Result<()> {
        replay::replay(snapshot, cwd, &self.blobs, show)
    }

    fn rename(&self, file: &Path, title: &str) -> io::Result<()> {
        match self.titles {
            Titles::Slot => heading::rename(file, title),
            Titles::Entry => journal::rename(file, title),
        }
    }

    fn delete(&self, file: &Path) -> io::Result<()> {
        fs::remove_file(file)?;
        // Long outputs and subagents' threads are in a folder of the same name.
        let outputs = file.with_extension("");
        if outputs.is_dir() { fs::remove_dir_all(outputs) } else { Ok(()) }
    }
}
