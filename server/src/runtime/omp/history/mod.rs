//! OMP's session files, which are the only store of its threads.

mod branch;
mod heading;
mod replay;

use std::fs::{self, DirEntry};
use std::io;
use std::path::Path;
use std::sync::Arc;

pub use self::heading::Headings;
use super::layout::Layout;
use crate::runtime::{Choice, Event, History, Snapshot, Stored};

pub struct Files {
    layout: Layout,
    headings: Arc<Headings>,
}

impl Files {
    pub fn new(layout: Layout, headings: Arc<Headings>) -> Self {
        Self { layout, headings }
    }

    /// Folder names have changed between releases, so every folder counts. Deeper files are subagents'.
    fn entries(&self) -> io::Result<impl Iterator<Item = DirEntry>> {
        let folders = match fs::read_dir(self.layout.sessions()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            folders => Some(folders?),
        };
        let files = folders.into_iter().flatten().flatten().filter_map(|folder| fs::read_dir(folder.path()).ok());
        Ok(files.flatten().flatten().filter(|file| file.file_name().as_encoded_bytes().ends_with(b".jsonl")))
    }
}

impl History for Files {
    fn list(&self) -> io::Result<Vec<Arc<Stored>>> {
        let mut threads = self.headings.read_all(self.entries()?);
        threads.retain(|thread| thread.title.is_some());
        Ok(threads)
    }

    fn find(&self, id: &str) -> io::Result<Option<Stored>> {
        let name = format!("_{id}.jsonl");
        let named = self.entries()?.filter(|file| file.file_name().as_encoded_bytes().ends_with(name.as_bytes()));
        let mut found = named.map(|file| heading::read(&file.path())).collect::<io::Result<Vec<_>>>()?;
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
        replay::replay(snapshot, cwd, &self.layout.blobs(), show)
    }

    fn rename(&self, file: &Path, title: &str) -> io::Result<()> {
        heading::rename(file, title)
    }

    fn delete(&self, file: &Path) -> io::Result<()> {
        fs::remove_file(file)?;
        // Long outputs and subagents' threads are in a folder of the same name.
        let outputs = file.with_extension("");
        if outputs.is_dir() { fs::remove_dir_all(outputs) } else { Ok(()) }
    }
}
