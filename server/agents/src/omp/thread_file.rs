//! Getting a thread's file ready for OMP to open. Its RPC can neither choose a thread's id nor set its directories.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, about};
use omp_acp_base::store::create_private;
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::contract::{History, Opening};
use crate::pi_rpc::history::{Titles, heading, journal};

/// The version of OMP's history files that we write. A release with a later format converts a file as it opens it.
const FORMAT: u32 = 3;

/// Where a runtime works.
pub struct Workplace {
    /// OMP refuses a thread whose file names another directory.
    pub cwd: PathBuf,
    pub more_directories: Vec<PathBuf>,
    /// Where OMP keeps the threads that begin there.
    pub folder: PathBuf,
}

/// Returns the thread's file, which then exists and names this place.
pub fn prepare(opening: &Opening, place: &Workplace, history: &dyn History, disk: Disk) -> io::Result<PathBuf> {
    let file = match &opening.file {
        Some(file) if disk.exists(file) => file.clone(),
        // OMP renames folders as it starts, and would begin an empty thread at the old path.
        Some(_) => match history.find(&opening.thread)? {
            Some(moved) => moved.file,
            None => return Err(io::Error::other("its file is gone")),
        },
        None => create(opening, place, disk)?,
    };
    let stored = heading::read(&file, Titles::Slot)?;
    let mut directories = if opening.keeps_directories {
        stored.more_directories.clone()
    } else {
        Vec::new()
    };
    for directory in &place.more_directories {
        if !directories.contains(directory) {
            directories.push(directory.clone());
        }
    }
    if stored.cwd != place.cwd || stored.more_directories != directories {
        heading::copy_with_header(&file, &file, |header| {
            header.insert("cwd".to_owned(), text(&place.cwd));
            header.insert(
                "additionalDirectories".to_owned(),
                directories.iter().map(|path| text(path)).collect(),
            );
        })
        .map_err(about(&file))?;
    }
    Ok(file)
}

/// Removes a history that was begun for a new thread, and has no turn.
#[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
pub fn discard(file: &Path, _: Disk) {
    let _ = std::fs::remove_file(file);
}

/// Begins the history of a new thread.
fn create(opening: &Opening, place: &Workplace, disk: Disk) -> io::Result<PathBuf> {
    let file = new_path(&place.folder, &opening.thread);
    if let Err(error) = write_first_entries(&file, opening, place, disk) {
        // On a full disk the file is there without its header, and would be taken for a damaged thread.
        discard(&file, disk);
        return Err(about(&file)(error));
    }
    Ok(file)
}

/// OMP takes the thread's model from its file, and names it there itself only when it is changed.
fn write_first_entries(file: &Path, opening: &Opening, place: &Workplace, disk: Disk) -> io::Result<()> {
    journal::create(file, FORMAT, &opening.thread, &place.cwd, disk)?;
    let Some(model) = &opening.choice.model else {
        return Ok(());
    };
    let id = uuid::Uuid::now_v7().to_string();
    let entry = json!({"type": "model_change", "id": id, "parentId": null, "model": model, "role": "default"});
    journal::append(file, entry, disk)
}

/// Copies a thread to this place, with its long outputs and its plans, and returns the copy's id.
pub fn fork(source: &Path, place: &Workplace, disk: Disk) -> io::Result<String> {
    let id = uuid::Uuid::now_v7().to_string();
    let copy = new_path(&place.folder, &id);
    create_private(&place.folder, disk)?;
    copy_folder(&source.with_extension(""), &copy.with_extension(""), disk)?;
    heading::copy_with_header(source, &copy, |header| {
        let parent = header.insert("id".to_owned(), id.clone().into()).unwrap_or_default();
        // The copy's requests begin as the source's did, so the provider has them cached.
        header.entry("providerPromptCacheKey").or_insert(parent.clone());
        header.insert("parentSession".to_owned(), parent);
        header.insert("timestamp".to_owned(), journal::now().into());
        header.insert("cwd".to_owned(), text(&place.cwd));
        header.remove("previousSessionFiles");
    })
    .map_err(about(&copy))?;
    Ok(id)
}

fn new_path(folder: &Path, id: &str) -> PathBuf {
    folder.join(format!("{}_{id}.jsonl", journal::now().replace([':', '.'], "-")))
}

#[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
fn copy_folder(from: &Path, to: &Path, disk: Disk) -> io::Result<()> {
    if !disk.exists(from) {
        return Ok(());
    }
    // A link is left out: a read-only runtime could have made it, to get at a file that is closed to it.
    for entry in WalkDir::new(from).follow_root_links(false) {
        let entry = entry?;
        let destination = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        if entry.file_type().is_dir() {
            create_private(&destination, disk)?;
        } else if entry.file_type().is_file() {
            std::fs::copy(entry.path(), destination)?;
        }
    }
    Ok(())
}

fn text(path: &Path) -> Value {
    path.to_string_lossy().into()
}
