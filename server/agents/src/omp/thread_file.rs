//! Getting a thread's file ready for OMP to open. Its RPC can neither choose a thread's id nor set its directories.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, about};
use omp_acp_base::store::create_private;
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::contract::{History, Opening};
use crate::pi_rpc::history::{Titles, heading, journal};
use crate::startup::Place;

/// The version of OMP's history files that we write. A release with a later format converts a file as it opens it.
const FORMAT: u32 = 3;

/// Returns the thread's file, which then exists and names this place: OMP refuses one that names another.
/// A new one is made in `folder`.
pub fn prepare(
    opening: &Opening,
    place: &Place,
    folder: &Path,
    history: &dyn History,
    disk: Disk,
) -> io::Result<PathBuf> {
    let file = match &opening.file {
        Some(file) if disk.exists(file) => file.clone(),
        // OMP renames folders as it starts, and would begin an empty thread at the old path.
        Some(_) => match history.find(&opening.thread)? {
            Some(moved) => moved.file,
            None => return Err(io::Error::other("its file is gone")),
        },
        None => create(opening, &place.cwd, folder, disk)?,
    };
    let stored = heading::read(&file, Titles::Slot)?;
    let mut directories = if opening.keeps_directories {
        stored.more_directories.clone()
    } else {
        Vec::new()
    };
    for directory in &place.more {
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
fn create(opening: &Opening, cwd: &Path, folder: &Path, disk: Disk) -> io::Result<PathBuf> {
    let file = folder.join(journal::file_name(&opening.thread));
    if let Err(error) = write_first_entries(&file, opening, cwd, disk) {
        // On a full disk the file is there without its header, and would be taken for a damaged thread.
        discard(&file, disk);
        return Err(about(&file)(error));
    }
    Ok(file)
}

/// OMP takes the thread's model from its file, and names it there itself only when it is changed.
fn write_first_entries(file: &Path, opening: &Opening, cwd: &Path, disk: Disk) -> io::Result<()> {
    journal::create(file, FORMAT, &opening.thread, cwd, disk)?;
    let Some(model) = &opening.choice.model else {
        return Ok(());
    };
    let id = uuid::Uuid::now_v7().to_string();
    let entry = json!({"type": "model_change", "id": id, "parentId": null, "model": model, "role": "default"});
    journal::append(file, entry, disk)
}

/// Copies a thread into `folder`, with its long outputs and its plans, and returns the copy's id.
pub fn fork(source: &Path, cwd: &Path, folder: &Path, disk: Disk) -> io::Result<String> {
    let id = uuid::Uuid::now_v7().to_string();
    let copy = folder.join(journal::file_name(&id));
    create_private(folder, disk)?;
    copy_folder(&source.with_extension(""), &copy.with_extension(""), disk)?;
    heading::copy_with_header(source, &copy, |header| {
        let parent = header.insert("id".to_owned(), id.clone().into()).unwrap_or_default();
        // The copy's requests begin as the source's did, so the provider has them cached.
        header.entry("providerPromptCacheKey").or_insert(parent.clone());
        header.insert("parentSession".to_owned(), parent);
        header.insert("timestamp".to_owned(), journal::now().into());
        header.insert("cwd".to_owned(), text(cwd));
        header.remove("previousSessionFiles");
    })
    .map_err(about(&copy))?;
    Ok(id)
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
