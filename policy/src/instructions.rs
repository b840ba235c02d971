//! A project's instructions (`AGENTS.md`, rules, skills) at read-only.
//!
//! They reach the model with no tool call, so a symlink or an `@import` in them must not bring in
//! a file from outside.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::confinement::{Confinement, Files, normalize};
use crate::limits;

/// Kinds of project and user files that OMP discovers and that are only text. No other kind loads.
pub const TEXT_KINDS: [&str; 5] = ["context-files", "rules", "skills", "instructions", "system-prompt"];

/// These two are added to the system prompt, so that the model does not waste a turn finding out.
pub const SANDBOX_NOTE: &str = "You work in a sandbox, on a copy of the project with a git repository of its own. \
    Your files and commits reach the user's project only when the user applies them, after your turn. \
    You have none of the user's credentials, so leave pushing to the user. The user is asked about each host that you connect to. \
    Files that git ignores are not applied, and nothing that you change outside the project is.";

pub const READ_ONLY_NOTE: &str = "This thread is read-only. You can read and search the files of this project. \
    You cannot change files, run commands, open URLs or read outside the project. \
    When a change is wanted, show it in your answer.";

/// May a file that OMP discovered for this project be shown to the model?
pub fn admit_file(path: &Path, confinement: &Confinement, files: &impl Files) -> bool {
    let real = files.resolve(path);
    // OMP also looks in the folders above the thread's, such as the top of a monorepo.
    let above =
        !path.starts_with(&confinement.cwd) && real.parent() == path.parent() && !confinement.is_protected(&real);
    above || confinement.admit(path, files).is_ok()
}

/// `text` with every `@import` that leads outside, itself or through another, made plain text.
pub fn without_escaping_imports(text: &str, file: &Path, confinement: &Confinement, files: &impl Files) -> String {
    let mut kept = String::new();
    let mut copied = 0;
    let mut explorer = Imports::new(&confinement.home, files, |path| confinement.admit(path, files).is_ok());
    for (at, targets) in imports(text) {
        let stays_inside = |target: &String| explorer.follow(import_path(target, file, &confinement.home));
        if !targets.is_some_and(|targets| targets.iter().all(stays_inside)) {
            kept += &text[copied..at];
            kept += "(not read) ";
            copied = at + 1;
        }
    }
    kept + &text[copied..]
}

/// Follows imports. It reads each file once, only if it may, and no more in all than the limits allow.
pub struct Imports<'a, F, MayRead> {
    home: &'a Path,
    files: &'a F,
    may_read: MayRead,
    /// Each file that exists, with what it imports. `None` for one that was not read.
    met: BTreeMap<PathBuf, Option<BTreeSet<PathBuf>>>,
    steps_left: usize,
    bytes_left: u64,
}

impl<'a, F: Files, MayRead: Fn(&Path) -> bool> Imports<'a, F, MayRead> {
    pub fn new(home: &'a Path, files: &'a F, may_read: MayRead) -> Self {
        Self {
            home,
            files,
            may_read,
            met: BTreeMap::new(),
            steps_left: limits::IMPORTS,
            bytes_left: limits::TEXT_FILE_BYTES,
        }
    }

    /// Whether this file and all that it imports, directly or not, could be read.
    pub fn follow(&mut self, file: PathBuf) -> bool {
        let mut seen = BTreeSet::new();
        let mut unexplored = vec![file];
        let mut is_whole = true;
        while let Some(path) = unexplored.pop() {
            if self.steps_left == 0 {
                return false;
            }
            self.steps_left -= 1;
            if self.files.canonical(&path).is_none() || !seen.insert(path.clone()) {
                continue;
            }
            if !self.met.contains_key(&path) {
                let imported = self.read(&path);
                self.met.insert(path.clone(), imported);
            }
            match &self.met[&path] {
                Some(imported) => unexplored.extend(imported.iter().cloned()),
                None => is_whole = false,
            }
        }
        is_whole
    }

    /// Every file that exists and was named so far, read or not.
    pub fn into_files(self) -> impl Iterator<Item = PathBuf> + use<F, MayRead> {
        self.met.into_keys()
    }

    fn read(&mut self, path: &Path) -> Option<BTreeSet<PathBuf>> {
        if self.bytes_left == 0 || !(self.may_read)(path) {
            return None;
        }
        let Some(text) = self.files.text(path) else {
            // It may have been too large, and then reading it has used up the allowance.
            self.bytes_left = 0;
            return None;
        };
        self.bytes_left = self.bytes_left.saturating_sub(text.len() as u64);
        let mut imported = BTreeSet::new();
        for (count, (_, targets)) in imports(&text).enumerate() {
            if count == limits::IMPORTS {
                return None;
            }
            imported.extend(targets?.iter().map(|target| import_path(target, path, self.home)));
        }
        Some(imported)
    }
}

fn import_path(target: &str, importer: &Path, home: &Path) -> PathBuf {
    let path = match target.strip_prefix("~/") {
        Some(rest) => home.join(rest.trim_start_matches('/')),
        None => importer.with_file_name("").join(target),
    };
    normalize(&path)
}

/// The offset of each import's `@`, and its [`targets`].
fn imports(text: &str) -> impl Iterator<Item = (usize, Option<Vec<String>>)> {
    let starts = text
        .match_indices('@')
        .filter(|(at, _)| text[..*at].chars().next_back().is_none_or(is_space));
    starts.map(|(at, _)| (at, targets(&text[at + 1..])))
}

/// What the text after an `@` may name: some releases of OMP stop at a space after a backslash, and others go on.
/// `None` if it runs into the next import, so that it is unclear which is read.
fn targets(text: &str) -> Option<Vec<String>> {
    let first_word = text.split(is_space).next().unwrap_or_default();
    let mut whole = first_word.to_owned();
    let mut rest = &text[first_word.len()..];
    while whole.ends_with('\\') && rest.starts_with([' ', '\t']) {
        let word = rest[1..].split(is_space).next().unwrap_or_default();
        if word.starts_with('@') {
            return None;
        }
        whole.pop();
        whole += &rest[..=word.len()];
        rest = &rest[1 + word.len()..];
    }
    let punctuation = ['.', ',', ';', ':', '!', '?', ')', ']', '}', '"', '\''];
    let mut targets = [first_word, &whole]
        .map(|target| target.trim_end_matches(punctuation).to_owned())
        .to_vec();
    targets.dedup();
    Some(targets)
}

/// JavaScript's idea of white space, which is where OMP ends a target.
pub fn is_space(c: char) -> bool {
    (c.is_whitespace() && c != '\u{85}') || c == '\u{feff}'
}
