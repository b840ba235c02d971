//! Exchanges branches, tags and `HEAD`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use omp_acp_policy::limits;
use omp_acp_policy::repository::{Changed, nests_with, refs as names, who_changed};

use super::exchange::Round;
use super::folder::busy;
use super::objects::{self, Arrival};
use super::ref_files::{self, Change, Refs, Value, branch, head_commit};
use crate::git_program::Git;
use crate::util::code_span;

const HEAD: &str = "HEAD";
const NESTS: &str = "cannot exist beside a ref of the user's, since one name is a folder of the other";
const PLAIN_MESSAGE: &str = "sandbox: carried back";

/// What became of the sandbox's `HEAD`. Its index, and a merge that it has begun, make sense only with it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Head {
    Unmoved,
    Followed,
    Overruled,
    /// It has moved, and the user's may yet follow.
    Waiting,
}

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
    /// The branches that other worktrees are on.
    taken: BTreeSet<String>,
    /// Refs that are to have the user's value in the sandbox.
    inward: BTreeSet<String>,
    /// Refs that are to have the sandbox's value for the user.
    outward: BTreeSet<String>,
    /// Refs whose value in the sandbox is to be kept under another name, and why.
    displaced: BTreeMap<String, &'static str>,
    /// Refs on which both sides now have the sandbox's value.
    agreed: BTreeSet<String>,
}

pub fn exchange(round: &mut Round, seen: &mut Seen, taken: BTreeSet<String>) -> io::Result<Head> {
    let earlier_commit = head_commit(&round.base.refs).map(str::to_owned);
    let private_commit = head_commit(&seen.private).map(str::to_owned);
    let private_branch = branch(&seen.private).map(str::to_owned);
    let is_orphan = private_commit.is_none() && private_branch.as_deref() != branch(&round.base.refs);
    let has_moved = private_commit != earlier_commit && (private_commit.is_some() || is_orphan);
    let mut exchange = Exchange {
        round,
        seen,
        taken,
        inward: BTreeSet::new(),
        outward: BTreeSet::new(),
        displaced: BTreeMap::new(),
        agreed: BTreeSet::new(),
    };
    exchange.sort();
    if !exchange.outward.is_empty() || !exchange.displaced.is_empty() {
        exchange.carry_back()?;
    }
    let is_overruled =
        exchange.inward.contains(HEAD) || private_branch.is_some_and(|name| exchange.inward.contains(&name));
    let head = if !has_moved {
        Head::Unmoved
    } else if head_commit(&exchange.seen.users) == private_commit.as_deref() {
        Head::Followed
    } else if is_overruled {
        Head::Overruled
    } else {
        Head::Waiting
    };
    let given = exchange.give();
    round.retry_if_failed(given);
    Ok(head)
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
        let mut staying: BTreeSet<&[u8]> = staying.map(String::as_bytes).collect();
        if let Some(current) = branch(&self.seen.users)
            && self.seen.users.contains_key(current)
        {
            // It goes only after `HEAD` has left it, and `HEAD` leaves only for a branch that has arrived.
            let next = branch(&self.seen.private).unwrap_or(HEAD);
            if !self.outward.contains(HEAD) || nests_with(next.as_bytes(), &BTreeSet::from([current.as_bytes()])) {
                staying.insert(current.as_bytes());
            }
        }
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
        let is_carried = name == HEAD || (names::is_carried_back(&name) && !matches!(users, Some(Value::Symbolic(_))));
        match who_changed(base, users, private) {
            Changed::Neither if base == users => {}
            Changed::Neither => self.agree(name),
            Changed::Sandbox if is_sound && !is_carried => {}
            Changed::Sandbox if is_sound => {
                let target = match private {
                    Some(Value::Symbolic(target)) => target,
                    _ => &name,
                };
                if self.taken.contains(target) {
                    self.displace(name, "is checked out in another worktree, or leads to a branch that is");
                } else {
                    self.outward.insert(name);
                }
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
        let current = branch(&self.seen.users).unwrap_or(HEAD).to_owned();
        if self.outward.contains(HEAD) || self.outward.contains(&current) {
            // Without its index, a moved `HEAD` would make the user's next commit undo the sandbox's.
            sides.users.wait_until_unlocked("index")?;
        }
        self.carry_objects()?;
        let git = sides.for_users_refs(self.round.disk)?;
        for (name, reason) in std::mem::take(&mut self.displaced) {
            let kept = self.keep(&git, &name, reason);
            if kept.is_ok() && reason == NESTS && branch(&self.seen.private) == Some(&name) {
                self.turn_inward(HEAD);
            }
            self.round.retry_if_failed(kept);
        }
        let mut outward = std::mem::take(&mut self.outward);
        let moves_head = outward.remove(HEAD);
        let (deleted, moved): (Vec<String>, Vec<String>) = outward.into_iter().partition(|name| self.is_deleted(name));
        // Deleting `a` makes room for `a/b`. But the current branch can go only once `HEAD` has left it.
        for name in deleted.iter().filter(|name| **name != current) {
            self.delete(&git, name);
        }
        self.move_refs(&git, &moved);
        if moves_head {
            let moved = self.move_head();
            self.round.retry_if_failed(moved);
        }
        if deleted.contains(&current) {
            if branch(&self.seen.users) == Some(&current) {
                self.inward.insert(current);
            } else {
                self.delete(&git, &current);
            }
        }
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

    /// By its file, because git has no way to compare and swap a symbolic ref that every release knows.
    fn move_head(&mut self) -> io::Result<()> {
        let sides = self.round.sides;
        if let Some(target) = branch(&self.seen.private) {
            let has_arrived = self.seen.users.get(target) == self.seen.private.get(target);
            if !has_arrived && !self.inward.contains(target) {
                return Ok(());
            }
        }
        let old = head_commit(&self.seen.users).map_or_else(|| sides.zeros(), str::to_owned);
        let lock = sides.users.lock(HEAD)?;
        if ref_files::head(&sides.users) != self.seen.users[HEAD] {
            return Err(busy(HEAD));
        }
        lock.commit(self.seen.private[HEAD].line().as_bytes(), None)?;
        self.agree(HEAD.to_owned());
        let Some(new) = head_commit(&self.seen.users) else {
            return Ok(());
        };
        let (name, address) = sides.settings.identity();
        let now = jiff::Timestamp::now().as_second();
        let line = format!(
            "{old} {new} {name} <{address}> {now} +0000\t{}\n",
            self.message_for(HEAD)
        );
        sides.users.append("logs/HEAD", line.as_bytes())
    }

    fn give(&mut self) -> io::Result<()> {
        let private = &self.round.sides.private;
        if self.inward.is_empty() && self.agreed.is_empty() && self.seen.is_whole {
            return Ok(());
        }
        // Without its index, the sandbox's next commit would undo the user's.
        if private.has("index.lock") {
            return Err(busy("index"));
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
