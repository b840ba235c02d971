//! Carries branches and tags out of the sandbox.
//!
//! The user's `HEAD` and the branches that they have checked out never move, since their index would not follow.
//! The sandbox's commits on those arrive as new branches.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use omp_acp_base::disk::Disk;
use omp_acp_base::git_program::Git;
use omp_acp_base::util::code_span;
use omp_acp_policy::limits;
use omp_acp_policy::repository::{Changed, nests_with, refs as names, who_changed};

use super::Carried;
use super::directories::GitDirectories;
use super::fill::MARK;
use super::objects::{self, Arrival};
use super::ref_files::{self, HEAD, RefValue, Refs};

const CHECKED_OUT: &str = "is checked out outside the sandbox";
const CHANGED_TWICE: &str = "was also changed outside the sandbox";
const NESTS: &str = "cannot exist beside a ref of the user's, since one name is a folder of the other";
const PLAIN_MESSAGE: &str = "sandbox: carried back";

/// A ref that the sandbox has set.
struct Update {
    id: String,
    /// Why the user's ref of this name cannot follow. The id then gets a new name.
    conflict: Option<&'static str>,
}

struct RefTransfer<'a> {
    directories: &'a GitDirectories,
    users: Refs,
    updates: BTreeMap<String, Update>,
    deletions: BTreeSet<String>,
    carried: &'a mut Carried,
    disk: Disk,
}

/// `first_refs` are those that the sandbox started with.
pub fn carry_out(
    directories: &GitDirectories,
    mut first_refs: Refs,
    carried: &mut Carried,
    disk: Disk,
) -> io::Result<()> {
    if !directories.users.is_in_place(disk) || !directories.common.is_in_place(disk) {
        return Err(io::Error::other("the user's git directory was moved or replaced"));
    }
    directories.private.restore_rights()?;
    if !directories.private.has(MARK) {
        // So nothing counts as deleted, and the user's side wins wherever the two differ.
        first_refs.clear();
    }
    let mut transfer = RefTransfer {
        directories,
        users: directories.users_refs()?,
        updates: BTreeMap::new(),
        deletions: BTreeSet::new(),
        carried,
        disk,
    };
    transfer.find_changes(&first_refs)?;
    transfer.refuse_mass_deletion();
    transfer.find_nesting();
    if transfer.updates.is_empty() && transfer.deletions.is_empty() {
        return Ok(());
    }
    transfer.carry_objects()?;
    transfer.change_users_refs()
}

impl RefTransfer<'_> {
    fn find_changes(&mut self, first_refs: &Refs) -> io::Result<()> {
        let private = &self.directories.private;
        let packed = ref_files::packed(private).unwrap_or_default();
        // Only if the refs are stored as git leaves them was a missing one deleted on purpose.
        let is_whole = packed.is_some() && private.has_folder("refs/heads") && private.has_folder("objects");
        let mut last_refs = packed.unwrap_or_default();
        last_refs.extend(ref_files::loose(private)?);
        last_refs.insert(HEAD.to_owned(), ref_files::head(private));
        let checked_out = self.checked_out()?;

        let all: BTreeSet<&String> = first_refs.keys().chain(last_refs.keys()).collect();
        for name in all {
            let first = first_refs.get(name);
            let last = last_refs.get(name);
            let users = self.users.get(name);
            if !may_leave(name, first, users) {
                continue;
            }
            let conflict = match who_changed(first, users, last) {
                Changed::Neither | Changed::User => continue,
                Changed::Sandbox if checked_out.contains(name) => Some(CHECKED_OUT),
                Changed::Sandbox => None,
                Changed::Both => Some(CHANGED_TWICE),
            };
            match last {
                Some(RefValue::Id(id)) if id.len() == self.directories.zeros().len() => {
                    let id = id.clone();
                    self.updates.insert(name.clone(), Update { id, conflict });
                }
                None if is_whole => self.add_deletion(name, conflict),
                _ => {}
            }
        }
        Ok(())
    }

    /// The user's `HEAD`, and the branches that their worktrees are on.
    fn checked_out(&self) -> io::Result<BTreeSet<String>> {
        let mut names = BTreeSet::from([HEAD.to_owned()]);
        if let Some(RefValue::Symbolic(branch)) = self.users.get(HEAD) {
            names.insert(branch.clone());
        }
        for (_, branch) in self.directories.other_worktrees()? {
            names.insert(branch);
        }
        Ok(names)
    }

    fn add_deletion(&mut self, name: &str, conflict: Option<&str>) {
        if let Some(reason) = conflict {
            self.tell(format!("{} {reason}, so it is not deleted.", code_span(name)));
        } else {
            self.deletions.insert(name.to_owned());
        }
    }

    fn refuse_mass_deletion(&mut self) {
        let count = self.deletions.len();
        if count > limits::GIT_SINGLE_REFS {
            self.tell(format!("The sandbox deleted {count} refs at once. The user's stay."));
            self.deletions.clear();
        }
    }

    /// The sandbox's refs for which the user's leave no room, such as `main/x` beside `main`.
    fn find_nesting(&mut self) {
        let staying = self.users.keys().filter(|name| !self.deletions.contains(*name));
        let staying: BTreeSet<&[u8]> = staying.map(String::as_bytes).collect();
        for (name, update) in &mut self.updates {
            if update.conflict.is_none() && nests_with(name.as_bytes(), &staying) {
                update.conflict = Some(NESTS);
            }
        }
    }

    /// Afterwards only the updates whose objects the user has are left.
    fn carry_objects(&mut self) -> io::Result<()> {
        let wanted = self.updates.values().map(|update| update.id.as_str()).collect();
        let known = self.users.values().filter_map(RefValue::id).collect();
        let arrivals = objects::carry_each(self.directories, &wanted, &known, self.disk)?;
        for (name, update) in std::mem::take(&mut self.updates) {
            let id = &update.id;
            let needs_commit = name == HEAD || names::is_branch(&name);
            let label = code_span(&name);
            match &arrivals[id] {
                Arrival::Arrived(kind) if kind == "commit" || !needs_commit => {
                    self.updates.insert(name, update);
                }
                Arrival::Arrived(_) | Arrival::Missing => {
                    self.tell(format!("{label} was damaged in the sandbox, and is not carried out."));
                }
                Arrival::Refused(cause) => {
                    self.tell(format!("{label} at {id} is only in the sandbox: {}.", code_span(cause)));
                }
                Arrival::Interrupted(cause) => {
                    let cause = format!("{name} at {id} is only in the sandbox: {cause}");
                    self.carried.add_failure(&cause);
                }
            }
        }
        Ok(())
    }

    fn change_users_refs(&mut self) -> io::Result<()> {
        let git = self.directories.for_users_refs(self.disk)?;
        // Deleting `a` makes room for `a/b`.
        for name in std::mem::take(&mut self.deletions) {
            let old = self.users_id(&name);
            if self.update_refs(&git, PLAIN_MESSAGE, &format!("delete {name} {old}\n")) {
                self.tell(format!("The sandbox deleted {}. It was at {old}.", code_span(&name)));
            }
        }
        let mut moves = Vec::new();
        for (name, Update { id, conflict }) in std::mem::take(&mut self.updates) {
            if let Some(reason) = conflict {
                self.keep_under_new_name(&git, &name, &id, reason);
            } else {
                let command = format!("update {name} {id} {}\n", self.users_id(&name));
                moves.push((name, command));
            }
        }
        if moves.len() > limits::GIT_SINGLE_REFS {
            let commands: String = moves.into_iter().map(|(_, command)| command).collect();
            self.update_refs(&git, PLAIN_MESSAGE, &commands);
            return Ok(());
        }
        for (name, command) in moves {
            let message = ref_files::last_message(&self.directories.private, &name);
            self.update_refs(&git, message.as_deref().unwrap_or(PLAIN_MESSAGE), &command);
        }
        Ok(())
    }

    fn keep_under_new_name(&mut self, git: &Git, name: &str, id: &str, reason: &str) {
        let kept = names::keeping_name(name, id);
        if self.users_id(&kept) != id {
            if !self.update_refs(git, PLAIN_MESSAGE, &format!("create {kept} {id}\n")) {
                return;
            }
            self.users.insert(kept.clone(), RefValue::Id(id.to_owned()));
        }
        self.tell(format!(
            "{} {reason}, so it stays as the user has it. The sandbox's {id} is kept as {}. The files are as they were.",
            code_span(name),
            code_span(&kept)
        ));
    }

    /// Whether git has done it. If not, the user is told why.
    fn update_refs(&mut self, git: &Git, message: &str, commands: &str) -> bool {
        let run = git.run(&["update-ref", "--no-deref", "--create-reflog", "-m", message, "--stdin"]);
        let outcome = run.input(commands).and_then(|run| run.output(self.disk));
        if let Err(error) = &outcome {
            self.carried.add_failure(&error.to_string());
        }
        outcome.is_ok()
    }

    fn users_id(&self, name: &str) -> String {
        let id = self.users.get(name).and_then(RefValue::id);
        id.map_or_else(|| self.directories.zeros(), str::to_owned)
    }

    fn tell(&mut self, note: String) {
        self.carried.notes.push(note);
    }
}

/// Whether a change of this ref is carried out, given its value at the start and the user's now.
fn may_leave(name: &str, first: Option<&RefValue>, users: Option<&RefValue>) -> bool {
    if users == Some(&RefValue::Broken) {
        return false;
    }
    if name == HEAD {
        // Commits on no branch would otherwise be lost.
        return first.is_some();
    }
    names::is_carried_back(name) && !matches!(users, Some(RefValue::Symbolic(_)))
}
