//! Exchanges branches and tags.
//!
//! The user's `HEAD` and the branches that they have checked out never move, since their index would not follow.
//! The sandbox's commits on those arrive as new branches.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use omp_acp_base::git_program::Git;
use omp_acp_base::util::code_span;
use omp_acp_policy::limits;
use omp_acp_policy::repository::{Changed, nests_with, refs as names, who_changed};

use super::exchange::Round;
use super::objects::{
    Arrival, {self},
};
use super::ref_files::{
    Change, Refs, Value, branch, {self},
};

const HEAD: &str = "HEAD";
const NESTS: &str = "cannot exist beside a ref of the user's, since one name is a folder of the other";
const PLAIN_MESSAGE: &str = "sandbox: carried back";

/// Both sides' refs, as they were read or have since been changed.
pub struct Seen {
    pub users: Refs,
    pub private: Refs,
    /// Whether the sandbox's are stored as git leaves them, so that a missing one was deleted on purpose.
    pub is_whole: bool,
}

impl Seen {
    pub fn read(round: &Round) -> io::Result<Self> {
        let sides = round.sides;
        let users_loose = ref_files::loose(&sides.common)?;
        let mut users = ref_files::packed(&sides.common)?.unwrap_or_default();
        users.extend(users_loose);
        users.insert(HEAD.to_owned(), ref_files::head(&sides.users));

        let private_loose = ref_files::loose(&sides.private)?;
        let packed = ref_files::packed(&sides.private).unwrap_or_default();
        let is_whole = packed.is_some() && round.was_whole;
        let mut private = packed.unwrap_or_default();
        private.extend(private_loose);
        if sides.private.has(HEAD) {
            private.insert(HEAD.to_owned(), ref_files::head(&sides.private));
        }
        Ok(Self {
            users,
            private,
            is_whole,
        })
    }

    pub fn users_ids(&self) -> BTreeSet<&str> {
        self.users.values().filter_map(Value::id).collect()
    }
}

struct Exchange<'a, 'b> {
    round: &'a mut Round<'b>,
    seen: &'a mut Seen,
    /// The branches that the user's worktrees are on.
    checked_out: BTreeSet<String>,
    /// Refs that are to have the user's value in the sandbox.
    inward: BTreeSet<String>,
    /// Refs that are to have the sandbox's value for the user.
    outward: BTreeSet<String>,
    /// Refs whose value in the sandbox is to be kept under another name, and why.
    displaced: BTreeMap<String, &'static str>,
    /// Refs on which both sides now have the sandbox's value.
    agreed: BTreeSet<String>,
}

pub fn exchange(round: &mut Round, seen: &mut Seen, checked_out: BTreeSet<String>) -> io::Result<()> {
    let mut exchange = Exchange {
        round,
        seen,
        checked_out,
        inward: BTreeSet::new(),
        outward: BTreeSet::new(),
        displaced: BTreeMap::new(),
        agreed: BTreeSet::new(),
    };
    exchange.sort();
    if !exchange.outward.is_empty() || !exchange.displaced.is_empty() {
        exchange.carry_back()?;
    }
    exchange.give()
}

impl Exchange<'_, '_> {
    /// Decides which way each ref goes.
    fn sort(&mut self) {
        let sides = [&self.round.base.refs, &self.seen.users, &self.seen.private];
        let all = sides.into_iter().flat_map(Refs::keys);
        let all: BTreeSet<String> = all.filter(|name| names::is_shown(name)).cloned().collect();
        for name in all {
            self.sort_one(name);
        }
        let deleted: Vec<String> = self
            .outward
            .iter()
            .filter(|name| self.is_deleted(name))
            .cloned()
            .collect();
        if deleted.len() > limits::GIT_SINGLE_REFS {
            self.round.tell(format!(
                "The sandbox deleted {} refs at once. They were put back.",
                deleted.len()
            ));
            for name in deleted {
                self.turn_inward(&name);
            }
        }
        for name in self.nesting() {
            self.outward.remove(&name);
            self.displace(name, NESTS);
        }
    }

    /// The sandbox's refs for which the user's leave no room, such as `main/x` beside `main`.
    fn nesting(&self) -> Vec<String> {
        if self.outward.is_empty() {
            return Vec::new();
        }
        let users = self.seen.users.keys();
        let staying = users.filter(|name| !(self.outward.contains(*name) && self.is_deleted(name)));
        let staying: BTreeSet<&[u8]> = staying.map(String::as_bytes).collect();
        let moved = self.outward.iter().filter(|name| !self.is_deleted(name));
        let nesting = moved.filter(|name| nests_with(name.as_bytes(), &staying));
        nesting.cloned().collect()
    }

    fn sort_one(&mut self, name: String) {
        let base = self.round.base.refs.get(&name);
        let users = self.seen.users.get(&name);
        let private = self.seen.private.get(&name);
        if users == Some(&Value::Broken) {
            return;
        }
        let is_sound = match private {
            Some(Value::Id(id)) => id.len() == self.round.sides.zeros().len(),
            Some(Value::Symbolic(target)) => name == HEAD && names::is_branch(target),
            Some(Value::Broken) => false,
            None => self.seen.is_whole && name != HEAD,
        };
        let is_carried = if name == HEAD {
            // Commits on no branch would otherwise be lost.
            matches!(private, Some(Value::Id(_)))
        } else {
            names::is_carried_back(&name) && !matches!(users, Some(Value::Symbolic(_)))
        };
        match who_changed(base, users, private) {
            Changed::Neither if base == users => {}
            Changed::Neither => self.agree(name),
            Changed::Sandbox if is_sound && !is_carried => {}
            Changed::Sandbox if is_sound && (name == HEAD || self.checked_out.contains(&name)) => {
                self.displace(name, "is checked out outside the sandbox");
            }
            Changed::Sandbox if is_sound => {
                self.outward.insert(name);
            }
            Changed::Both if is_sound && is_carried && !(name == HEAD && base.is_none()) => {
                self.displace(name, "was also changed outside the sandbox");
            }
            _ => {
                self.inward.insert(name);
            }
        }
    }

    fn displace(&mut self, name: String, reason: &'static str) {
        if self.private_id(&name).is_some() {
            self.displaced.insert(name, reason);
        } else {
            let note = format!(
                "{} {reason}, so the sandbox's change of it was undone.",
                code_span(&name)
            );
            self.round.tell(note);
            self.inward.insert(name);
        }
    }

    fn turn_inward(&mut self, name: &str) {
        self.outward.remove(name);
        self.displaced.remove(name);
        self.inward.insert(name.to_owned());
    }

    /// Both sides have the sandbox's value.
    fn agree(&mut self, name: String) {
        let value = self.seen.private.get(&name).cloned();
        set(&mut self.round.base.refs, &name, value.clone());
        set(&mut self.seen.users, &name, value);
        self.agreed.insert(name);
    }

    fn private_id(&self, name: &str) -> Option<&str> {
        self.seen.private.get(name)?.id()
    }

    fn is_deleted(&self, name: &str) -> bool {
        !self.seen.private.contains_key(name)
    }

    fn carry_back(&mut self) -> io::Result<()> {
        let sides = self.round.sides;
        self.carry_objects()?;
        let git = sides.for_users_refs(self.round.disk)?;
        for (name, reason) in std::mem::take(&mut self.displaced) {
            let kept = self.keep(&git, &name, reason);
            if kept.is_ok() && reason == NESTS && branch(&self.seen.private) == Some(&name) {
                self.turn_inward(HEAD);
            }
            self.round.retry_if_failed(kept);
        }
        let outward = std::mem::take(&mut self.outward);
        let (deleted, moved): (Vec<String>, Vec<String>) = outward.into_iter().partition(|name| self.is_deleted(name));
        // Deleting `a` makes room for `a/b`.
        for name in &deleted {
            self.delete(&git, name);
        }
        self.move_refs(&git, &moved);
        Ok(())
    }

    /// Afterwards only refs whose objects the user has are still to be carried back.
    fn carry_objects(&mut self) -> io::Result<()> {
        let leaving: Vec<String> = self.outward.iter().chain(self.displaced.keys()).cloned().collect();
        let wanted = leaving.iter().filter_map(|name| self.private_id(name)).collect();
        let arrivals = objects::carry_each(self.round.sides, &wanted, &self.seen.users_ids(), self.round.disk)?;
        for name in leaving {
            let Some(id) = self.private_id(&name).map(str::to_owned) else {
                continue;
            };
            let needs_commit = name == HEAD || names::is_branch(&name);
            let label = code_span(&name);
            match &arrivals[&id] {
                Arrival::Arrived(kind) if kind == "commit" || !needs_commit => {}
                Arrival::Refused(cause) => {
                    let cause = code_span(cause);
                    self.round
                        .tell(format!("{label} at {id} is only in the sandbox: {cause}."));
                    if !self.outward.remove(&name) {
                        self.turn_inward(&name);
                    }
                }
                Arrival::Delayed(cause) => {
                    let error = io::Error::other(format!("{name} at {id} is only in the sandbox: {cause}"));
                    self.round.retry_if_failed(Err(error));
                    self.outward.remove(&name);
                    self.displaced.remove(&name);
                }
                _ => {
                    self.round
                        .tell(format!("{label} was damaged in the sandbox, and was put back."));
                    self.turn_inward(&name);
                }
            }
        }
        Ok(())
    }

    fn keep(&mut self, git: &Git, name: &str, reason: &str) -> io::Result<()> {
        let id = self.private_id(name).unwrap_or_default().to_owned();
        let kept = names::keeping_name(name, &id);
        let value = Value::Id(id.clone());
        if self.seen.users.get(&kept) != Some(&value) {
            self.update(git, PLAIN_MESSAGE, &format!("create {kept} {id}\n"))?;
            self.seen.users.insert(kept.clone(), value);
        }
        self.round.tell(format!(
            "{} {reason}, so it stays as the user has it. The sandbox's {id} is kept as {}. The files are as they were.",
            code_span(name),
            code_span(&kept)
        ));
        self.inward.insert(kept);
        self.inward.insert(name.to_owned());
        Ok(())
    }

    fn update(&self, git: &Git, message: &str, commands: &str) -> io::Result<()> {
        let run = git.run(&["update-ref", "--no-deref", "--create-reflog", "-m", message, "--stdin"]);
        run.input(commands)?.output(self.round.disk)?;
        Ok(())
    }

    fn users_id(&self, name: &str) -> String {
        let id = self.seen.users.get(name).and_then(Value::id);
        id.map_or_else(|| self.round.sides.zeros(), str::to_owned)
    }

    fn delete(&mut self, git: &Git, name: &str) {
        let old = self.users_id(name);
        let deleted = self.update(git, PLAIN_MESSAGE, &format!("delete {name} {old}\n"));
        if deleted.is_ok() {
            self.round
                .tell(format!("The sandbox deleted {}. It was at {old}.", code_span(name)));
            self.agree(name.to_owned());
        }
        self.round.retry_if_failed(deleted);
    }

    fn message_for(&self, name: &str) -> String {
        let message = ref_files::last_message(&self.round.sides.private, name);
        let message = message.filter(|message| !message.trim().is_empty());
        message.unwrap_or_else(|| PLAIN_MESSAGE.to_owned())
    }

    fn move_refs(&mut self, git: &Git, moved: &[String]) {
        let batches: Vec<&[String]> = if moved.len() <= limits::GIT_SINGLE_REFS {
            moved.chunks(1).collect()
        } else {
            vec![moved]
        };
        for batch in batches {
            let message = match batch {
                [name] => self.message_for(name),
                _ => PLAIN_MESSAGE.to_owned(),
            };
            let mut commands = Vec::new();
            for name in batch {
                let new = self.private_id(name).unwrap_or_default();
                commands.push(format!("update {name} {new} {}\n", self.users_id(name)));
            }
            let updated = self.update(git, &message, &commands.concat());
            if updated.is_ok() {
                for name in batch {
                    self.agree(name.clone());
                }
            }
            self.round.retry_if_failed(updated);
        }
    }

    fn give(&mut self) -> io::Result<()> {
        let private = &self.round.sides.private;
        if self.inward.is_empty() && self.agreed.is_empty() && self.seen.is_whole {
            return Ok(());
        }
        let mut changes = Vec::new();
        for name in self.inward.union(&self.agreed) {
            changes.push(Change {
                name: name.clone(),
                seen: self.seen.private.get(name).cloned(),
                wanted: self.seen.users.get(name).cloned(),
            });
        }
        ref_files::put(private, &changes)?;
        for Change { name, wanted, .. } in changes {
            set(&mut self.round.base.refs, &name, wanted.clone());
            set(&mut self.seen.private, &name, wanted);
        }
        Ok(())
    }
}

fn set(refs: &mut Refs, name: &str, value: Option<Value>) {
    match value {
        Some(value) => refs.insert(name.to_owned(), value),
        None => refs.remove(name),
    };
}
