//! What one look at the protected files has to tell.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::util::code_span;

/// How many paths one sentence names, and how much of each.
const NAMED: usize = 8;
const NAME_CHARS: usize = 300;

#[derive(Default)]
pub struct Report {
    /// Where this look has put what it set aside.
    pub batch: Option<PathBuf>,
    pub set_aside: Vec<PathBuf>,
    pub put_back: Vec<PathBuf>,
    /// Changed or deleted, with no copy to put back.
    pub lost: Vec<PathBuf>,
    pub unlocked: Vec<PathBuf>,
    /// Each with the rest of a sentence about it.
    pub failures: BTreeMap<PathBuf, String>,
    pub is_after_crash: bool,
}

impl Report {
    pub fn not_checked(&mut self, path: &Path, cause: &impl Display) {
        let text = format!("could not be checked for protected files: {cause}");
        self.failures.insert(path.to_owned(), text);
    }

    pub fn not_mended(&mut self, path: &Path, cause: &impl Display) {
        let text = format!("may have been changed in the sandbox, and that could not be undone: {cause}");
        self.failures.insert(path.to_owned(), text);
    }

    /// One message in Markdown. Paths in `directory` are shown from there.
    pub fn message(&self, directory: &Path) -> Option<String> {
        let mut sentences = Vec::new();
        if let Some(batch) = &self.batch
            && !self.set_aside.is_empty()
        {
            sentences.push(format!(
                "Set aside in {}: {}. Git, an editor or an agent may run or obey such a file, so none may stay that \
                 appears or changes while the sandbox is at work, even if git brought it. Git then shows it \
                 as deleted: do not commit that, but restore it with a command outside the sandbox.",
                code_span(&batch.to_string_lossy()),
                names(&self.set_aside, directory),
            ));
            if self.set_aside.iter().any(|path| path.ends_with(".git")) {
                sentences.push("A new repository keeps its files, but is no repository without its `.git`.".into());
            }
            sentences.push("To keep one, read it and move it back with `mv`, outside the sandbox.".into());
        }
        for (paths, start) in [
            (&self.put_back, "Put back as it was"),
            (&self.lost, "Changed or deleted, with no copy to put back"),
            (&self.unlocked, "Made readable again, to be checked for protected files"),
        ] {
            if !paths.is_empty() {
                sentences.push(format!("{start}: {}.", names(paths, directory)));
            }
        }
        for (path, failure) in self.failures.iter().take(NAMED) {
            sentences.push(format!("**Warning:** {} {failure}.", name(path, directory)));
        }
        if self.failures.len() > NAMED {
            sentences.push(format!("The same goes for {} more.", self.failures.len() - NAMED));
        }
        if sentences.is_empty() {
            return None;
        }
        if self.is_after_crash {
            sentences.insert(
                0,
                "The daemon ended while a command ran, so later changes count as that command's.".into(),
            );
        }
        Some(sentences.join(" "))
    }
}

fn names(paths: &[PathBuf], directory: &Path) -> String {
    let mut names: Vec<String> = paths.iter().take(NAMED).map(|path| name(path, directory)).collect();
    if paths.len() > NAMED {
        names.push(format!("and {} more", paths.len() - NAMED));
    }
    names.join(", ")
}

fn name(path: &Path, directory: &Path) -> String {
    let inside = path.strip_prefix(directory).ok().filter(|inside| *inside != "");
    let text = inside.unwrap_or(path).to_string_lossy().replace(char::is_control, "?");
    code_span(&text.chars().take(NAME_CHARS).collect::<String>())
}
