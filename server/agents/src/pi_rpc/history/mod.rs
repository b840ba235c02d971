//! Session files, which are the only store of an agent's threads.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

mod branch;
pub mod heading;
pub mod journal;
mod recorder;
pub use self::recorder::Recorder;
mod replay;
mod steps;

use std::collections::HashMap;
use std::fs::DirEntry;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use omp_acp_base::disk::Disk;
use omp_acp_base::store::Choice;

use crate::contract::{Direction, Event, History, Snapshot, Step, Stored};

/// Where a file has its title.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Titles {
    /// OMP: a padded first line.
    Slot,
    /// pi: the last `session_info` entry.
    Entry,
}

pub struct HistoryFiles {
    /// A folder of files, or of folders of them.
    pub sessions: PathBuf,
    /// Folders of files that `sessions` does not cover.
    pub more_folders: Vec<PathBuf>,
    pub blobs: PathBuf,
    pub titles: Titles,
    /// Titles from elsewhere, by id, for files that have none of their own.
    pub other_titles: HashMap<String, String>,
    pub disk: Disk,
}

impl HistoryFiles {
    /// For an agent that keeps no images apart.
    pub fn in_folder(sessions: PathBuf, disk: Disk) -> Self {
        Self {
            blobs: sessions.clone(),
            sessions,
            more_folders: Vec::new(),
            titles: Titles::Entry,
            other_titles: HashMap::new(),
            disk,
        }
    }

    /// Gives the thread its title from `other_titles`, unless its file names it.
    fn titled(&self, thread: Arc<Stored>) -> Arc<Stored> {
        let Some(title) = self.other_titles.get(&thread.id) else {
            return thread;
        };
        let is_unnamed = matches!(heading::last_name(&thread.file), Ok(None));
        if !is_unnamed {
            return thread;
        }
        Arc::new(Stored {
            title: Some(title.clone()),
            ..Stored::clone(&thread)
        })
    }

    /// Folder names have changed between releases, so every folder counts. Deeper files are subagents',
    /// as are those in a folder that is named after a thread.
    fn session_files(&self) -> io::Result<Vec<DirEntry>> {
        let entries: Vec<DirEntry> = match fs::read_dir(&self.sessions) {
            Ok(entries) => entries.flatten().collect(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => return Err(error),
        };
        let mut files = Vec::new();
        for entry in entries {
            match fs::read_dir(entry.path()) {
                Ok(_) if entry.path().with_added_extension("jsonl").exists() => {}
                Ok(folder) => files.extend(folder.flatten()),
                Err(_) => files.push(entry),
            }
        }
        for folder in self.more_folders.iter().filter_map(|folder| fs::read_dir(folder).ok()) {
            files.extend(folder.flatten());
        }
        files.retain(|file| name_ends_with(file, ".jsonl"));
        Ok(files)
    }
}

fn name_ends_with(file: &DirEntry, ending: &str) -> bool {
    file.file_name().as_encoded_bytes().ends_with(ending.as_bytes())
}

/// A lock, or a copy that a rewrite left behind: `NAME.jsonl.*`, often with a dot before it.
fn is_sidecar(other: &Path, file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let other = other.file_name().unwrap_or_default().to_string_lossy();
    let Some(ending) = other.trim_start_matches('.').strip_prefix(&*name) else {
        return false;
    };
    ending.starts_with('.')
        && [".lock", ".lock.os", ".tmp", ".bak"]
            .iter()
            .any(|kind| ending.ends_with(kind))
}

impl History for HistoryFiles {
    fn list(&self) -> io::Result<Vec<Arc<Stored>>> {
        let threads = heading::read_all(self.session_files()?, self.titles);
        let titled = threads.into_iter().map(|thread| self.titled(thread));
        Ok(titled.filter(|thread| thread.title.is_some()).collect())
    }

    fn find(&self, id: &str) -> io::Result<Option<Stored>> {
        let ending = format!("{id}.jsonl");
        let mut found = Vec::new();
        for file in self.session_files()? {
            if name_ends_with(&file, &ending) {
                found.push(Arc::new(heading::read(&file.path(), self.titles)?));
            }
        }
        found.retain(|thread| thread.id == id);
        if found.is_empty() {
            // The file's name need not have the id in it.
            found = self.list()?;
            found.retain(|thread| thread.id == id);
        }
        let newest = found.into_iter().max_by_key(|thread| thread.updated);
        Ok(newest.map(|thread| Arc::unwrap_or_clone(self.titled(thread))))
    }

    fn replay(&self, snapshot: &Snapshot, cwd: &Path, show: &mut dyn FnMut(Event) -> bool) -> io::Result<Choice> {
        replay::replay(snapshot, cwd, &self.blobs, show, self.disk)
    }

    fn rename(&self, file: &Path, title: &str) -> io::Result<()> {
        match self.titles {
            Titles::Slot => heading::rename(file, title),
            Titles::Entry => journal::rename(file, title, self.disk),
        }
    }

    fn relocate(&self, file: &Path, cwd: &Path) -> io::Result<()> {
        heading::copy_with_header(file, file, |header| {
            header.insert("cwd".to_owned(), cwd.to_string_lossy().into());
        })
    }

    fn find_step(&self, file: &Path, direction: Direction) -> io::Result<Option<Step>> {
        steps::find(&Snapshot::take(file, self.disk)?, direction)
    }

    fn take_step(&self, file: &Path, step: &Step) -> io::Result<()> {
        steps::take(file, step, self.disk)
    }

    fn delete(&self, file: &Path) -> io::Result<()> {
        fs::remove_file(file)?;
        let neighbours = self.disk.children(&file.with_file_name(""));
        for sidecar in neighbours.filter(|other| is_sidecar(other, file)) {
            // Its writer may have removed it meanwhile.
            let _ = fs::remove_file(sidecar);
        }
        // Long outputs and subagents' threads are in a folder of the same name.
        let outputs = file.with_extension("");
        if outputs.is_dir() {
            fs::remove_dir_all(outputs)
        } else {
            Ok(())
        }
    }
}
