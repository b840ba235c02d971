//! A repository of the copy's own, and the commits that pass between it and the user's.
//!
//! Whoever can write a git directory can make git run a program. So the sandbox never sees the user's, and no git
//! outside ever opens the copy's. Only objects and the values of refs come out.

mod deliver;
mod files;
mod fill;
mod follow;
mod objects;
mod ref_files;
mod settings;
mod users;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::folder::Folder;
use omp_acp_base::util::code_span;
use omp_acp_checkpoint::RefMove;
use omp_acp_policy::repository::refs;
use serde::{Deserialize, Serialize};

pub use self::deliver::Delivered;
pub use self::fill::give_personal_settings;
use self::ref_files::{HEAD, RefValue, Refs};
pub use self::users::UsersRepository;
use crate::copy::Access;

/// With one of these in its git directory, a work tree is in the middle of something.
const UNFINISHED: &[&str] = &[
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "rebase-merge",
    "rebase-apply",
];

/// What is known of one repository in the copy.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CopiedRepository {
    #[serde(with = "omp_acp_checkpoint::any_path")]
    pub top: PathBuf,
    /// The refs as the two sides last agreed on them.
    base: Refs,
    /// The user's, when they were last brought in.
    users: Refs,
    /// The copy's, at the last look.
    seen: Refs,
    /// The copy's stashes, and its `HEAD` if that is a new commit on no branch. Each has a word for what it is.
    unnamed: BTreeMap<String, String>,
    /// The user's refs that an apply has made.
    made: BTreeSet<String>,
    /// By a commit's id, the name under which the user has it, if that is not its own.
    stand_ins: BTreeMap<String, String>,
}

/// A repository in the copy, with the ways to work on it.
pub struct Pair<'a> {
    pub copied: &'a mut CopiedRepository,
    pub root: PathBuf,
    /// The folder in which the user's objects are lent to the sandbox.
    pub lent: PathBuf,
    pub access: &'a dyn Access,
    pub disk: Disk,
}

/// A commit that the user's refs lack.
struct Tip {
    /// That of its ref. An unnamed one has that of a branch that it will never get.
    name: String,
    id: String,
    is_named: bool,
}

impl CopiedRepository {
    /// Of one that the user does not have.
    pub fn new(top: &Path) -> Self {
        Self {
            top: top.to_owned(),
            ..Self::default()
        }
    }

    /// Reads the copy's refs. `None` if nothing has changed, or they cannot be read.
    pub fn look(&mut self, git_directory: Option<&Folder>) -> Option<Vec<RefMove>> {
        let (mut now, unnamed) = match git_directory {
            Some(folder) => (ref_files::read(folder, folder).ok()?, ref_files::unnamed(folder)),
            None => (Refs::new(), BTreeMap::new()),
        };
        now.retain(|_, value| *value != RefValue::Broken);
        if now == self.seen && unnamed == self.unnamed {
            return None;
        }
        let mut moves = Vec::new();
        for name in differing(&self.seen, &now) {
            moves.push(RefMove {
                top: self.top.clone(),
                before: self.seen.get(&name).map(RefValue::text),
                after: now.get(&name).map(RefValue::text),
                name,
            });
        }
        for (id, word) in self.unnamed.iter().chain(&unnamed) {
            let (before, after) = (self.unnamed.contains_key(id), unnamed.contains_key(id));
            if word == ref_files::STASH_WORD && before != after {
                moves.push(RefMove {
                    top: self.top.clone(),
                    name: refs::STASH.to_owned(),
                    before: before.then(|| id.clone()),
                    after: after.then(|| id.clone()),
                });
            }
        }
        self.seen = now;
        self.unnamed = unnamed;
        Some(moves)
    }

    /// A deleted ref is never carried out.
    fn tips(&self) -> Vec<Tip> {
        let mut tips = Vec::new();
        for (name, value) in &self.seen {
            if let Some(id) = value.id()
                && refs::is_carried_back(name)
                && self.base.get(name) != Some(value)
            {
                tips.push(Tip {
                    name: name.clone(),
                    id: id.to_owned(),
                    is_named: true,
                });
            }
        }
        for (id, word) in &self.unnamed {
            let has_ref = self
                .seen
                .iter()
                .any(|(name, value)| name != HEAD && value.id() == Some(id));
            if !has_ref && !self.stand_ins.contains_key(id) {
                tips.push(Tip {
                    name: format!("refs/heads/{word}"),
                    id: id.clone(),
                    is_named: false,
                });
            }
        }
        tips
    }

    /// One that has a stand-in counts, since its own branch may be able to move by now.
    pub fn has_undelivered(&self) -> bool {
        !self.tips().is_empty()
    }

    /// Each in words.
    pub fn waiting(&self) -> Vec<String> {
        let mut tips = self.tips();
        tips.retain(|tip| !self.stand_ins.contains_key(&tip.id));
        let describe = |tip: &Tip| match short(&tip.name) {
            name if tip.is_named => code_span(name),
            word => format!("{word} {:.10}", tip.id),
        };
        tips.iter().map(describe).collect()
    }
}

/// The name and the id of each branch, tag and stash in a git directory.
pub fn commits_in(git_directory: &Folder) -> Vec<(String, String)> {
    let mut repository = CopiedRepository::default();
    repository.look(Some(git_directory));
    let named = |tip: Tip| (short(&tip.name).to_owned(), tip.id);
    repository.tips().into_iter().map(named).collect()
}

pub fn is_unfinished(git_directory: &Folder) -> bool {
    UNFINISHED.iter().any(|file| git_directory.has(file))
}

/// As a user types it.
fn short(name: &str) -> &str {
    name.splitn(3, '/').last().unwrap_or(name)
}

fn differing(one: &Refs, other: &Refs) -> BTreeSet<String> {
    let names = one.keys().chain(other.keys());
    names
        .filter(|name| one.get(*name) != other.get(*name))
        .cloned()
        .collect()
}

fn set(refs: &mut Refs, name: &str, value: Option<&RefValue>) {
    match value {
        Some(value) => refs.insert(name.to_owned(), value.clone()),
        None => refs.remove(name),
    };
}

/// The branch that is checked out.
fn current_branch(refs: &Refs) -> Option<&str> {
    match refs.get(HEAD)? {
        RefValue::Symbolic(branch) => Some(branch),
        RefValue::Id(_) | RefValue::Broken => None,
    }
}

fn head_commit(refs: &Refs) -> Option<&str> {
    refs.get(current_branch(refs).unwrap_or(HEAD))?.id()
}
