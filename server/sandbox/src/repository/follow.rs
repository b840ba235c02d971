//! Moves the copy's refs: after the user's, back to them, or as `/undo` says.

use std::fmt::Write;
use std::fs::File;
use std::io;

use omp_acp_base::util::code_span;
use omp_acp_checkpoint::{RefMove, Way};
use omp_acp_policy::repository::{Changed, refs, who_changed};

use super::ref_files::{HEAD, RefValue, Refs};
use super::users::GitFolders;
use super::{Pair, differing, head_commit, objects, set, short};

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
        let mut base = copied.base.clone();
        let mut goal = copied.seen.clone();
        let mut notes = Vec::new();
        for name in differing(&copied.base, &users) {
            let value = users.get(&name);
            match who_changed(copied.base.get(&name), value, copied.seen.get(&name)) {
                Changed::Neither | Changed::User => {
                    set(&mut base, &name, value);
                    set(&mut goal, &name, value);
                }
                Changed::Both if refs::is_branch(&name) && copied.users.get(&name) != value => {
                    let name = code_span(short(&name));
                    notes.push(format!(
                        "Both you and the agent have moved {name}. The copy keeps the agent's commits."
                    ));
                }
                Changed::Both | Changed::Sandbox => {}
            }
        }
        if users != copied.users || goal != copied.seen {
            self.lend_objects(&folders)?;
            self.move_to(&goal)?;
        }
        self.copied.base = base;
        self.copied.seen = goal;
        self.copied.users = users;
        Ok(notes)
    }

    /// The index follows `HEAD`. No file of the work tree is touched.
    fn move_to(&self, goal: &Refs) -> io::Result<()> {
        let seen = &self.copied.seen;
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
        if head_commit(seen) != head_commit(goal) {
            match head_commit(goal) {
                Some(id) => self.git(&["read-tree", "--reset", id], "")?,
                None => self.git(&["read-tree", "--empty"], "")?,
            };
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
        let unnamed = self.copied.unnamed.keys().cloned();
        self.copied.dropped.extend(unnamed);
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
            if goal.get(&moved.name).map(RefValue::text).as_deref() == from && (to.is_some() || moved.name != HEAD) {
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
