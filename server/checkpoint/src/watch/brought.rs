//! The files that git has changed by going to another commit, apart from what a command has done to them afterwards.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use git2::{AttrCheckFlags, FileMode, Oid, Repository};
use omp_acp_base::disk::Disk;
use omp_acp_policy::limits;

use crate::{Change, Content, Entry, Ledger, Version, as_saved, looks_like};

/// With one of these, a file is not what git has stored.
const REWRITING: [&str; 3] = ["filter", "ident", "working-tree-encoding"];

pub struct Brought {
    repository: Repository,
    top: PathBuf,
    /// With their folders. Each plain file that git is sure to have written has its blob.
    paths: HashMap<PathBuf, Option<Oid>>,
}

impl Brought {
    /// What differs between two commits. A zero stands for none.
    pub fn between(from: Oid, to: Oid, has_set_files: bool, top: &Path, repository: Repository) -> Option<Self> {
        let mut paths = HashMap::new();
        {
            let [old, new] = [from, to].map(|id| repository.find_commit(id).and_then(|commit| commit.tree()).ok());
            let diff = repository.diff_tree_to_tree(old.as_ref(), new.as_ref(), None).ok()?;
            for delta in diff.deltas() {
                let file = delta.new_file();
                let relative = Path::new(OsStr::from_bytes(file.path_bytes()?));
                for folder in relative.ancestors().skip(1) {
                    paths.entry(top.join(folder)).or_insert(None);
                }
                let is_plain = matches!(file.mode(), FileMode::Blob | FileMode::BlobExecutable);
                paths.insert(top.join(relative), (is_plain && has_set_files).then(|| file.id()));
            }
        }
        Some(Self {
            repository,
            top: top.to_owned(),
            paths,
        })
    }

    pub fn entries_of(&self, change: Change, ledger: &Ledger, disk: Disk) -> Vec<Entry> {
        if !self.paths.contains_key(&change.path) {
            return vec![Entry::Found(change)];
        }
        let Some(checked_out) = self.before_edit(&change, ledger, disk) else {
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

    /// The text that git has written, if the file has another now.
    fn before_edit(&self, change: &Change, ledger: &Ledger, disk: Disk) -> Option<Version> {
        let Version::File { content, mode } = &change.after else {
            return None;
        };
        let id = self.paths[&change.path]?;
        let (size, _) = self.repository.odb().ok()?.read_header(id).ok()?;
        if size as u64 > limits::TEXT_FILE_BYTES {
            return None;
        }
        let blob = self.repository.find_blob(id).ok()?;
        if Content::of_bytes(blob.content()) == *content || self.is_rewritten(&change.path) {
            return None;
        }
        let stored = str::from_utf8(blob.content()).ok()?;
        let present = ledger.text(&change.after, disk)?;
        if looks_like(stored, &present) {
            return None;
        }
        let content = ledger.keep(as_saved(stored, &present).as_bytes(), disk).ok()?;
        Some(Version::File { content, mode: *mode })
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
