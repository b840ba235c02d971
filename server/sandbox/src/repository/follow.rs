//! Moves the copy's refs: after the user's, back to them, or as `/undo` says.

use std::ffi::OsString;
use std::fmt::Write;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use omp_acp_base::util::code_span;
use omp_acp_checkpoint::{RefMove, Way};
use omp_acp_policy::limits;
use omp_acp_policy::repository::{Changed, refs, who_changed};

use super::ref_files::{HEAD, RefValue, Refs, STASH_WORD};
use super::users::GitFolders;
use super::{Pair, current_branch, differing, head_commit, objects, set, short};

const USERS_HEAD: &str = "refs/remotes/user/latest";

impl Pair<'_> {
    pub(super) fn git(&self, arguments: &[&str], input: &str) -> io::Result<File> {
        self.access.git(&self.copied.top, arguments, input, self.disk)
    }

    pub(super) fn lend_objects(&self, users: &GitFolders) -> io::Result<()> {
        let top = self.copied.top.strip_prefix(&self.root).map_err(io::Error::other)?;
        let git_directory = self.access.view(&self.root, self.disk)?.folder(top.join(".git"))?;
        objects::lend(users, &git_directory, &self.lent, self.disk)
    }

    /// Brings in the user's commits. Returns what the user is to be told.
    pub fn follow_user(&mut self) -> Vec<String> {
        // The copy has no repository there, which has been said.
        if self.copied.seen.is_empty() {
            return Vec::new();
        }
        self.try_to_follow().unwrap_or_else(|cause| {
            let cause = code_span(&cause.to_string());
            vec![format!(
                "Your latest commits could not be brought into the copy: {cause}."
            )]
        })
    }

    fn try_to_follow(&mut self) -> io::Result<Vec<String>> {
        let Ok(folders) = GitFolders::open(&self.copied.top, self.disk) else {
            return Ok(Vec::new());
        };
        let mut users = folders.refs()?;
        users.retain(|_, value| *value != RefValue::Broken);
        let copied = &*self.copied;
        if users != copied.users {
            self.lend_objects(&folders)?;
        }
        let mut base = copied.base.clone();
        let mut goal = copied.seen.clone();
        for name in differing(&copied.base, &users) {
            let (value, own) = (users.get(&name), copied.seen.get(&name));
            let follows = match who_changed(copied.base.get(&name), value, own) {
                Changed::Neither | Changed::User => true,
                Changed::Both => self.has_arrived(own, value),
                Changed::Sandbox => false,
            };
            if follows {
                set(&mut base, &name, value);
                set(&mut goal, &name, value);
            }
        }
        let notes = Vec::from_iter(self.explain(&users, &mut goal));
        self.move_to(&goal)?;
        self.copied.base = base;
        self.copied.seen = goal;
        self.copied.users = users;
        Ok(notes)
    }

    /// What to say if the copy's `HEAD` parts from the user's. Their commit then gets a name in `goal`.
    fn explain(&self, users: &Refs, goal: &mut Refs) -> Option<String> {
        let copied = &*self.copied;
        let name = |refs: &Refs| code_span(short(current_branch(refs).unwrap_or(HEAD)));
        if let Some(id) = head_commit(users)
            && Some(id) != head_commit(&copied.users)
            && Some(id) != head_commit(goal)
        {
            goal.insert(USERS_HEAD.to_owned(), RefValue::Id(id.to_owned()));
            return Some(format!(
                "Your {} has moved, and the copy stays at the agent's {}. It has your commits as `{}`, and what they \
                 have changed as uncommitted files, which are not the agent's to revert.",
                name(users),
                name(goal),
                short(USERS_HEAD)
            ));
        }
        let has_switched = current_branch(&copied.seen) != current_branch(goal);
        (has_switched && !copied.waiting().is_empty()).then(|| {
            let (old, new) = (name(&copied.seen), name(goal));
            format!("The copy has followed you from {old} to {new}. The files that wait would now be applied to {new}.")
        })
    }

    /// Whether the user has the commits of the copy's ref: under another name, or in their own ref of that name.
    fn has_arrived(&self, own: Option<&RefValue>, users: Option<&RefValue>) -> bool {
        let (Some(own), Some(users)) = (own.and_then(RefValue::id), users.and_then(RefValue::id)) else {
            return false;
        };
        self.copied.stand_ins.contains_key(own) || self.git(&["merge-base", "--is-ancestor", own, users], "").is_ok()
    }

    /// The index follows `HEAD`. No file of the work tree is touched.
    fn move_to(&self, goal: &Refs) -> io::Result<()> {
        let seen = &self.copied.seen;
        // First, so that after a failure all of this is tried again.
        if head_commit(seen) != head_commit(goal) {
            match head_commit(goal) {
                Some(id) => self.git(&["read-tree", "--reset", id], "")?,
                None => self.git(&["read-tree", "--empty"], "")?,
            };
        }
        let mut deletions = String::new();
        let mut updates = String::new();
        for name in differing(seen, goal) {
            match goal.get(&name) {
                Some(RefValue::Symbolic(target)) => drop(self.git(&["symbolic-ref", &name, target], "")?),
                Some(RefValue::Id(id)) => drop(writeln!(updates, "update {name} {id}")),
                None if name != HEAD => drop(writeln!(deletions, "delete {name}")),
                None | Some(RefValue::Broken) => {}
            }
        }
        // A deleted `a` may have been in the way of `a/b`.
        for commands in [deletions, updates].iter().filter(|commands| !commands.is_empty()) {
            self.git(&["update-ref", "--no-deref", "--stdin"], commands)?;
        }
        Ok(())
    }

    /// The next look notes the moves, so that they can be undone.
    pub fn discard(&mut self) -> io::Result<()> {
        if self.copied.seen.is_empty() {
            return Ok(());
        }
        self.move_to(&self.copied.base)?;
        if head_commit(&self.copied.base).is_some() {
            self.git(&["reset", "--quiet"], "")?;
        }
        self.git(&["stash", "clear"], "")?;
        Ok(())
    }

    /// The files that the copy's stashes have taken out of its work tree.
    pub fn stashed_files(&self) -> io::Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for (id, _) in self.copied.unnamed.iter().filter(|(_, word)| *word == STASH_WORD) {
            let show = [
                "stash",
                "show",
                "--include-untracked",
                "--no-renames",
                "--name-only",
                "-z",
                id,
            ];
            for name in BufReader::new(self.git(&show, "")?.take(limits::GIT_LIST_BYTES)).split(0) {
                files.push(self.copied.top.join(OsString::from_vec(name?)));
            }
        }
        Ok(files)
    }

    /// Drops the stash `from`, or stores `to`.
    fn move_stash(&mut self, from: Option<&str>, to: Option<&str>) -> io::Result<()> {
        let listed = io::read_to_string(self.git(&["stash", "list", "--format=%H"], "")?)?;
        let place_of = |id: &str| listed.lines().position(|line| line == id);
        if let Some(id) = from {
            self.copied.unnamed.remove(id);
            if let Some(place) = place_of(id) {
                self.git(&["stash", "drop", "--quiet", &format!("stash@{{{place}}}")], "")?;
            }
        }
        if let Some(id) = to.filter(|id| place_of(id).is_none()) {
            self.git(&["stash", "store", id], "")?;
            self.copied.unnamed.insert(id.to_owned(), STASH_WORD.to_owned());
        }
        Ok(())
    }

    /// A ref that has moved since stays.
    pub fn go(&mut self, moves: &[RefMove], way: Way) -> io::Result<()> {
        let mut own: Vec<&RefMove> = moves.iter().filter(|moved| moved.top == self.copied.top).collect();
        if way == Way::Back {
            own.reverse();
        }
        let mut goal = self.copied.seen.clone();
        for moved in own {
            let (from, to) = moved.ends(way);
            if moved.name == refs::STASH {
                self.move_stash(from, to)?;
            } else if goal.get(&moved.name).map(RefValue::text).as_deref() == from
                && (to.is_some() || moved.name != HEAD)
            {
                set(&mut goal, &moved.name, to.map(RefValue::parse).as_ref());
            }
        }
        if !self.copied.seen.is_empty() {
            self.move_to(&goal)?;
            self.copied.seen = goal;
        }
        Ok(())
    }
}
