//! The files that git has changed by going to another commit, apart from what a command has done to them besides.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use git2::{AttrCheckFlags, Blob, DiffFile, FileMode, Oid, Repository, Tree};
use omp_acp_base::disk::Disk;
use omp_acp_policy::limits;

use super::quoted;
use crate::{Change, Content, Entry, Ledger, Version, as_saved, looks_like};

/// With one of these, a file is not what git has stored.
const REWRITING: [&str; 3] = ["filter", "ident", "working-tree-encoding"];

/// How `HEAD` has gone. A zero stands for no commit.
#[derive(Clone, Copy)]
pub struct Route {
    /// Where it was at the earlier look. Commits may have been made on that before it left.
    pub start: Oid,
    pub from: Oid,
    pub to: Oid,
    /// A reset may leave the files as they are, or drop their changes on purpose.
    pub is_reset: bool,
}

pub struct Brought {
    repository: Repository,
    top: PathBuf,
    is_reset: bool,
    /// With their folders.
    paths: HashMap<PathBuf, Blobs>,
}

/// Of a path, where it is a plain file.
#[derive(Default)]
struct Blobs {
    earlier: Vec<Oid>,
    new: Option<Oid>,
}

impl Brought {
    pub fn on(route: Route, top: &Path, repository: Repository) -> Option<Self> {
        Some(Self {
            paths: differences(route, top, &repository)?,
            repository,
            top: top.to_owned(),
            is_reset: route.is_reset,
        })
    }

    pub fn entries_of(&self, change: Change, ledger: &Ledger, disk: Disk) -> Vec<Entry> {
        let Some(blobs) = self.paths.get(&change.path) else {
            return vec![Entry::Found(change)];
        };
        let differs = |version: &Version, id: &Oid| self.differs(&change.path, version, *id, ledger, disk);
        let was_uncommitted =
            change.before.content().is_some() && blobs.earlier.iter().all(|id| differs(&change.before, id));
        let edited_blob = blobs.new.filter(|id| differs(&change.after, id));
        if self.is_reset && (was_uncommitted || edited_blob.is_some()) {
            return vec![Entry::Found(change)];
        }
        if was_uncommitted {
            if let Some(carried) = self.carried_over(&change, blobs, ledger, disk) {
                // Like a change of the user's, git's part lies between the turn's own, and an undo merges around it.
                return vec![Entry::Found(Change {
                    before: carried,
                    ..change
                })];
            }
            let sentence = format!(
                "{} had uncommitted changes before git went elsewhere. `/undo PATH` brings that version back, \
                 after `/redo` if the turn is undone.",
                quoted(&change.path)
            );
            return vec![Entry::CheckedOut(change), Entry::LeftOut(sentence)];
        }
        let Some(checked_out) = edited_blob.and_then(|id| self.as_written(id, &change.after, ledger, disk)) else {
            return vec![Entry::CheckedOut(change)];
        };
        let by_git = Change {
            after: checked_out.clone(),
            ..change.clone()
        };
        let edit = Change {
            before: checked_out,
            ..change
        };
        vec![Entry::CheckedOut(by_git), Entry::Found(edit)]
    }

    /// The file's uncommitted changes on the new commit, if it still has them, as after `--autostash`.
    fn carried_over(&self, change: &Change, blobs: &Blobs, ledger: &Ledger, disk: Disk) -> Option<Version> {
        let old = self.as_written(*blobs.earlier.first()?, &change.before, ledger, disk)?;
        let new = self.as_written(blobs.new?, &change.after, ledger, disk)?;
        let merged = |one, other| ledger.merged(&old, one, other, disk).ok().flatten();
        if merged(&change.after, &change.before)? != change.after {
            return None;
        }
        merged(&new, &change.before)
    }

    /// Whether a file is surely not what git writes for this blob.
    fn differs(&self, path: &Path, version: &Version, id: Oid, ledger: &Ledger, disk: Disk) -> bool {
        let (Some(content), Some(blob)) = (version.content(), self.blob(id)) else {
            return false;
        };
        if Content::of_bytes(blob.content()) == *content || self.is_rewritten(path) {
            return false;
        }
        match (str::from_utf8(blob.content()), ledger.text(version, disk)) {
            (Ok(stored), Some(present)) => !looks_like(stored, &present),
            _ => true,
        }
    }

    /// A blob of text, with the line ends and the mode of the file that it has become.
    fn as_written(&self, id: Oid, file: &Version, ledger: &Ledger, disk: Disk) -> Option<Version> {
        let Version::File { mode, .. } = *file else { return None };
        let text = as_saved(
            str::from_utf8(self.blob(id)?.content()).ok()?,
            &ledger.text(file, disk)?,
        );
        let content = ledger.keep(text.as_bytes(), disk).ok()?;
        Some(Version::File { content, mode })
    }

    fn blob(&self, id: Oid) -> Option<Blob<'_>> {
        let (size, _) = self.repository.odb().ok()?.read_header(id).ok()?;
        if size as u64 > limits::TEXT_FILE_BYTES {
            return None;
        }
        self.repository.find_blob(id).ok()
    }

    fn is_rewritten(&self, path: &Path) -> bool {
        let relative = path.strip_prefix(&self.top).unwrap_or(path);
        let is_unset = |name| {
            let value = self
                .repository
                .get_attr_bytes(relative, name, AttrCheckFlags::default());
            matches!(value, Ok(None))
        };
        !REWRITING.into_iter().all(is_unset)
    }
}

fn differences(route: Route, top: &Path, repository: &Repository) -> Option<HashMap<PathBuf, Blobs>> {
    let tree_of = |id| -> Option<Tree> { repository.find_commit(id).ok()?.tree().ok() };
    let blob_of = |file: DiffFile| matches!(file.mode(), FileMode::Blob | FileMode::BlobExecutable).then(|| file.id());
    let [start, from, to] = [route.start, route.from, route.to].map(tree_of);
    let mut paths: HashMap<PathBuf, Blobs> = HashMap::new();
    for delta in repository
        .diff_tree_to_tree(from.as_ref(), to.as_ref(), None)
        .ok()?
        .deltas()
    {
        let relative = Path::new(OsStr::from_bytes(delta.new_file().path_bytes()?));
        for folder in relative.ancestors().skip(1) {
            paths.entry(top.join(folder)).or_default();
        }
        let blobs = paths.entry(top.join(relative)).or_default();
        let at_start = start.as_ref().and_then(|tree| tree.get_path(relative).ok());
        blobs.earlier.extend(blob_of(delta.old_file()));
        blobs.earlier.extend(at_start.map(|entry| entry.id()));
        blobs.new = blob_of(delta.new_file()).or(blobs.new);
    }
    Some(paths)
}
