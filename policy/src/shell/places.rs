//! The folders in which a command of a line may run, and what a path means from there.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::reader::{Command, Joint};
use super::word::Word;
use crate::confinement::{Confinement, Facts, Files, normalize};
use crate::limits;
use crate::plain_files::is_plain_file;

pub struct Places<'a, F> {
    /// Where the present command may run. Empty if that is not known.
    now: BTreeSet<PathBuf>,
    /// Every folder so far, since any `cd` may have failed or been skipped. Empty if they are not known.
    ever: BTreeSet<PathBuf>,
    confinement: &'a Confinement,
    files: &'a F,
}

impl<'a, F: Files> Places<'a, F> {
    pub fn new(cwd: &Path, confinement: &'a Confinement, files: &'a F) -> Self {
        let now = BTreeSet::from([cwd.to_owned()]);
        Self {
            ever: now.clone(),
            now,
            confinement,
            files,
        }
    }

    pub fn begin(&mut self, joint: Joint) {
        if matches!(joint, Joint::Then | Joint::Or) {
            self.now = self.ever.clone();
        }
    }

    pub fn lose_track(&mut self) {
        self.now.clear();
        self.ever.clear();
    }

    /// Follows a `cd`. False unless it is known to stay inside the thread's directories.
    pub fn change_folder(&mut self, cd: &Command) -> bool {
        let entered = match &cd.words[..] {
            [_, Word::Known(folder)] if cd.variables.is_empty() => self.enter(folder),
            _ => None,
        };
        let Some(entered) = entered else { return false };
        self.ever.extend(entered.now.iter().cloned());
        if matches!(cd.joint, Joint::Then | Joint::And) && !cd.feeds_pipe {
            self.now = entered.now;
        } else {
            self.now = self.ever.clone();
        }
        if self.ever.len() > limits::COMMAND_FOLDERS {
            self.lose_track();
            return false;
        }
        true
    }

    /// The places after a move to `folder`, if they are inside the thread's directories.
    pub fn enter(&self, folder: &str) -> Option<Self> {
        // OMP carries out a leading `cd` itself, and gives these a meaning of its own.
        let is_special = |c: char| c == ':' || (c.is_whitespace() && c != ' ');
        if folder.is_empty() || folder.starts_with(['-', '+', '~', '@']) || folder.contains(is_special) {
            return None;
        }
        // `link/..` is one folder to `cd` and another to the kernel.
        let is_clear = |path: &Path| self.files.resolve(path) == self.files.resolve(&normalize(path));
        if !self.is_inside(folder) || !self.everywhere(folder, is_clear) {
            return None;
        }
        let now: BTreeSet<PathBuf> = self.now.iter().map(|place| normalize(&place.join(folder))).collect();
        Some(Self {
            ever: now.clone(),
            now,
            confinement: self.confinement,
            files: self.files,
        })
    }

    pub fn is_inside(&self, path: &str) -> bool {
        self.everywhere(path, |path| self.confinement.admit(path, self.files).is_ok())
    }

    pub fn is_plain(&self, path: &str) -> bool {
        self.everywhere(path, |path| is_plain_file(path, self.confinement, self.files))
    }

    pub fn exists(&self, path: &str) -> bool {
        self.everywhere(path, |path| self.files.facts(path).is_some())
    }

    pub fn may_be_folder(&self, path: &str) -> bool {
        let is_no_folder = |path: &Path| self.files.facts(path).is_none_or(|facts| !facts.is_folder);
        !self.everywhere(path, is_no_folder)
    }

    /// An existing file that is no link and no program.
    pub fn is_data(&self, path: &str) -> bool {
        let is_data = |facts: Facts| !facts.is_folder && !facts.is_executable;
        self.everywhere(path, |path| {
            self.files.link_target(path).is_none() && self.files.facts(path).is_some_and(is_data)
        })
    }

    /// git takes a folder with a `HEAD` for a repository, and runs what the `config` beside it names.
    pub fn may_be_in_bare_repository(&self) -> bool {
        let has_head = |folder: &Path| {
            let head = folder.join("HEAD");
            self.files.link_target(&head).is_some() || self.files.facts(&head).is_some_and(|facts| !facts.is_folder)
        };
        let is_ours = |folder: &&Path| {
            self.confinement
                .directories()
                .any(|directory| folder.starts_with(directory))
        };
        !self.everywhere(".", |place| {
            !self.files.resolve(place).ancestors().take_while(is_ours).any(has_head)
        })
    }

    /// Whether `holds` is true of `path` from each folder where the command may run. False if those are not known.
    fn everywhere(&self, path: &str, holds: impl Fn(&Path) -> bool) -> bool {
        !self.now.is_empty() && self.now.iter().all(|place| holds(&place.join(path)))
    }
}
