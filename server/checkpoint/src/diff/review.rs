//! Changes as an editor shows them: each file's text before and after.

use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::limits;

use super::{Omitted, notes, read};
use crate::{Content, Ledger, Net, NetChanges, Version};

#[derive(Debug, PartialEq, Eq)]
pub struct FileDiff {
    /// Absolute, and UTF-8.
    pub path: PathBuf,
    /// `None` for a new file.
    pub old: Option<String>,
    pub new: String,
}

#[derive(Default)]
pub struct Review {
    pub diffs: Vec<FileDiff>,
    /// Lines of Markdown about what has no diff.
    pub notes: Vec<String>,
}

pub fn review(ledger: &Ledger, changes: &NetChanges, cwd: &Path, disk: Disk) -> Review {
    let cwd = disk.resolve(cwd);
    let mut reviewer = Reviewer {
        ledger,
        disk,
        bytes_left: limits::REVIEW_BYTES,
        review: Review::default(),
    };
    let mut files = changes.files();
    for (path, net) in files.by_ref().take(limits::REVIEW_FILES) {
        let name = notes::name(path, &cwd);
        if let Err(reason) = reviewer.add(path, &name, net) {
            reviewer.note(format!("No diff of {name}: {reason}."));
        }
    }
    let more_files = files.count();
    if more_files > 0 {
        reviewer.note(format!(
            "Further files, not shown: {more_files}. `omp-acp diff` has no limit on their number."
        ));
    }
    let mut general = notes::general(changes, &cwd).into_iter();
    for note in general.by_ref().take(limits::REVIEW_NOTES) {
        reviewer.note(note);
    }
    if general.len() > 0 {
        reviewer.note(format!(
            "Further notes, which `omp-acp diff` prints: {}.",
            general.len()
        ));
    }
    reviewer.review
}

struct Reviewer<'a> {
    ledger: &'a Ledger,
    disk: Disk,
    bytes_left: u64,
    review: Review,
}

impl Reviewer<'_> {
    fn note(&mut self, note: String) {
        self.review.notes.push(note);
    }

    fn add(&mut self, path: &Path, name: &str, net: &Net) -> Result<(), Omitted> {
        match (&net.before, &net.after) {
            (_, Version::Absent) => self.note(format!("Deleted {name}.")),
            (_, Version::Folder { .. }) => self.note(format!("{name} is now a folder.")),
            (_, Version::Link { target }) => {
                let target = notes::name(target, Path::new(""));
                self.note(format!("{name} is now a link to {target}."));
            }
            (_, Version::Uncopied(reason)) | (Version::Uncopied(reason), _) => return Err((*reason).into()),
            (Version::Absent | Version::Folder { .. }, Version::File { content, .. }) => {
                self.add_diff(path, None, content)?;
            }
            (Version::Link { .. }, Version::File { content, .. }) => {
                self.note(format!("{name} was a link, and is now a file."));
                self.add_diff(path, None, content)?;
            }
            (
                Version::File {
                    content: old,
                    mode: old_mode,
                },
                Version::File { content, mode },
            ) => {
                if old_mode != mode {
                    self.note(format!("The mode of {name} went from {old_mode:o} to {mode:o}."));
                }
                if old != content {
                    self.add_diff(path, Some(old), content)?;
                }
            }
        }
        if net.is_mixed() {
            self.note(notes::mixed(name));
        }
        Ok(())
    }

    fn add_diff(&mut self, path: &Path, old: Option<&Content>, new: &Content) -> Result<(), Omitted> {
        if path.to_str().is_none() {
            return Err(Omitted::OddName);
        }
        let size = old.map_or(0, |old| old.size) + new.size;
        if size > limits::REVIEW_FILE_BYTES {
            return Err(Omitted::TooLarge);
        }
        if size > self.bytes_left {
            return Err(Omitted::NoRoom);
        }
        let diff = FileDiff {
            path: path.to_owned(),
            old: old.map(|old| self.text(old)).transpose()?,
            new: self.text(new)?,
        };
        self.bytes_left -= size;
        self.review.diffs.push(diff);
        Ok(())
    }

    fn text(&self, content: &Content) -> Result<String, Omitted> {
        let bytes = read(self.ledger, content, self.disk)?;
        if bytes.contains(&0) {
            return Err(Omitted::NotText);
        }
        String::from_utf8(bytes).map_err(|_| Omitted::NotText)
    }
}
