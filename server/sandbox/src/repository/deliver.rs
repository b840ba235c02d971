//! Gives the user's repository the commits that wait.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::ffi::OsStr;
use std::fmt::Write;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use git2::{ObjectType, Oid};
use omp_acp_base::disk::{Disk, FileId};
use omp_acp_base::git_program::Git;
use omp_acp_base::util::code_span;
use omp_acp_checkpoint::{RefMove, Way};
use omp_acp_policy::repository::{is_id, refs};

use super::ref_files::{RefValue, Refs};
use super::{CopiedRepository, Pair, Tip, UsersRepository, current_branch, set, short};

const SUBMODULE: &str = "160000";
/// The length of a pack that has no object, at most.
const EMPTY_PACK_BYTES: u64 = 44;

#[derive(Default)]
pub struct Delivered {
    pub moves: Vec<RefMove>,
    /// What the user is to be told.
    pub notes: Vec<String>,
}

/// Whether the user's version of a file may be another than the commit's, and still count as applied.
type MayDiffer<'a> = &'a dyn Fn(&Path) -> bool;

impl Pair<'_> {
    /// For a repository that the agent has made, once its folder is there. It gets none of the copy's settings.
    pub fn make_users_if_new(&mut self, git: &Git, delivered: &mut Delivered) -> io::Result<()> {
        let CopiedRepository { top, base, seen, .. } = &*self.copied;
        let entry = top.join(".git");
        let is_missing = FileId::at_real_path(top, self.disk).is_some() && entry.symlink_metadata().is_err();
        let Some(branch) = current_branch(seen).filter(|name| refs::is_branch(name) && is_missing && base.is_empty())
        else {
            return Ok(());
        };
        let git = git.clone().with("GIT_DIR", entry);
        git.run(&["init", "--quiet", "--template=", "--initial-branch", short(branch)])
            .output(self.disk)?;
        delivered
            .notes
            .push(format!("Made a repository in {}.", code_span(&top.to_string_lossy())));
        Ok(())
    }

    pub fn deliver(
        &mut self,
        users: &UsersRepository,
        may_differ: MayDiffer,
        delivered: &mut Delivered,
    ) -> io::Result<()> {
        let tips = self.copied.tips();
        let now = users.folders.refs()?;
        self.carry_objects(users, &tips, &now)?;
        let earlier_moves = delivered.moves.len();
        for tip in tips {
            let users_id = now.get(&tip.name).and_then(RefValue::id);
            let outcome = self
                .check(users, &tip, &now, may_differ)
                .and_then(|()| users.move_ref(&tip.name, users_id, Some(&tip.id), self.disk));
            match outcome {
                Ok(()) => self.note_arrived(users, &tip, users_id, delivered),
                Err(_) if self.copied.stand_ins.contains_key(&tip.id) => {}
                Err(cause) => self.make_stand_in(users, &tip, &cause, delivered)?,
            }
        }
        if delivered.moves.len() > earlier_moves && users.settings.is_on("commit.gpgsign") {
            let note = "You sign your commits, and these are not signed: the sandbox has no key.";
            delivered.notes.push(note.to_owned());
        }
        Ok(())
    }

    /// The user's git checks each object, and that none is missing.
    fn carry_objects(&self, users: &UsersRepository, tips: &[Tip], now: &Refs) -> io::Result<()> {
        self.lend_objects(&users.folders)?;
        let mut revisions = String::new();
        for tip in tips {
            let _ = writeln!(revisions, "{}", tip.id);
        }
        for id in now.values().filter_map(RefValue::id) {
            let _ = writeln!(revisions, "^{id}");
        }
        let pack = self.git(&["pack-objects", "--revs", "--stdout", "--quiet"], &revisions)?;
        if pack.metadata()?.len() > EMPTY_PACK_BYTES {
            let indexing = users.git().run(&["index-pack", "--strict", "--stdin"]);
            indexing.input_file(pack)?.output(self.disk)?;
        }
        Ok(())
    }

    /// Fails, with the reason, unless the user's ref of that name may take the commit.
    fn check(&self, users: &UsersRepository, tip: &Tip, now: &Refs, may_differ: MayDiffer) -> io::Result<()> {
        let refuse = |reason: &str| Err(io::Error::other(reason));
        let value = now.get(&tip.name);
        let users_id = value.and_then(RefValue::id);
        let is_current = current_branch(now) == Some(&tip.name);
        if !tip.is_named {
            return refuse("it is on no branch");
        }
        if users_id == Some(&tip.id) {
            return Ok(());
        }
        if value != self.copied.base.get(&tip.name) {
            return refuse("you have moved it meanwhile");
        }
        if value.is_some() && !is_current && !self.copied.made.contains(&tip.name) {
            return refuse("only your current branch is ever moved");
        }
        if let Some(old) = users_id
            && users
                .run(&["merge-base", "--is-ancestor", old, &tip.id], self.disk)
                .is_err()
        {
            return refuse("the agent has rewritten its commits");
        }
        if is_current && !self.are_files_applied(users, users_id, &tip.id, may_differ)? {
            return refuse("not all files of its commits are applied");
        }
        Ok(())
    }

    /// Each file must be as the commit has it, or be a plain one that has gone on from there.
    fn are_files_applied(
        &self,
        users: &UsersRepository,
        from: Option<&str>,
        to: &str,
        may_differ: MayDiffer,
    ) -> io::Result<bool> {
        let old_tree = users.tree_of(from, self.disk)?;
        let arguments = [
            "diff-tree",
            "-r",
            "-z",
            "--no-renames",
            "--no-ext-diff",
            "--no-abbrev",
            &old_tree,
            to,
        ];
        let listing = users.run(&arguments, self.disk)?;
        let fields: Vec<&[u8]> = listing.split(|byte| *byte == 0).collect();
        for [summary, path] in fields.as_chunks().0 {
            let summary = String::from_utf8_lossy(summary);
            let [_, new_mode, old_id, new_id, _] = summary.split(' ').collect::<Vec<_>>()[..] else {
                return Ok(false);
            };
            let path = self.copied.top.join(OsStr::from_bytes(path));
            let users_id = blob_id(&path);
            let is = |id: &str| users_id.as_deref() == Some(id).filter(|id| is_id(id));
            // A submodule that only the copy has may be at a commit that is nowhere else.
            let is_applied = match new_mode {
                SUBMODULE => path.join(".git").exists(),
                _ => is(new_id) || (!is(old_id) && may_differ(&path)),
            };
            if !is_applied {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn note_arrived(&mut self, users: &UsersRepository, tip: &Tip, before: Option<&str>, delivered: &mut Delivered) {
        let name = code_span(short(&tip.name));
        self.copied.base.insert(tip.name.clone(), RefValue::Id(tip.id.clone()));
        if before == Some(&tip.id) {
            return;
        }
        if before.is_none() && !users.has_checked_out(&tip.name) {
            self.copied.made.insert(tip.name.clone());
        }
        delivered.notes.push(format!("{name} is now at {:.10}.", tip.id));
        delivered.moves.push(self.moved(&tip.name, before, Some(&tip.id)));
        if let Some(stand_in) = self.copied.stand_ins.remove(&tip.id)
            && !users.has_checked_out(&stand_in)
            && users.move_ref(&stand_in, Some(&tip.id), None, self.disk).is_ok()
        {
            delivered.moves.push(self.moved(&stand_in, Some(&tip.id), None));
        }
    }

    fn make_stand_in(
        &mut self,
        users: &UsersRepository,
        tip: &Tip,
        cause: &io::Error,
        delivered: &mut Delivered,
    ) -> io::Result<()> {
        let stand_in = refs::keeping_name(&tip.name, &tip.id);
        // An apply that was killed may have made it.
        if users.folders.refs()?.get(&stand_in).and_then(RefValue::id) != Some(&tip.id) {
            users.move_ref(&stand_in, None, Some(&tip.id), self.disk)?;
        }
        let (name, other_name) = (code_span(short(&tip.name)), code_span(short(&stand_in)));
        delivered
            .notes
            .push(format!("{name} has arrived as {other_name}: {cause}."));
        if current_branch(&self.copied.seen) == Some(&tip.name) {
            let advice = "The applied files are also in your tree, uncommitted. Commit or stash them before you merge.";
            delivered.notes.push(advice.to_owned());
        }
        delivered.moves.push(self.moved(&stand_in, None, Some(&tip.id)));
        self.copied.stand_ins.insert(tip.id.clone(), stand_in);
        Ok(())
    }

    fn moved(&self, name: &str, before: Option<&str>, after: Option<&str>) -> RefMove {
        RefMove {
            top: self.copied.top.clone(),
            name: name.to_owned(),
            before: before.map(str::to_owned),
            after: after.map(str::to_owned),
        }
    }
}

impl CopiedRepository {
    /// Whether the copy has this commit under another name.
    fn holds(&self, id: &str, name: &str) -> bool {
        let is_other = |(other, value): (&String, &RefValue)| other != name && value.id() == Some(id);
        self.unnamed.contains_key(id) || self.seen.iter().any(is_other)
    }

    /// Takes back one move of an apply, or puts it back. Returns the sentence for the user.
    pub fn go_for_user(&mut self, users: io::Result<UsersRepository>, moved: &RefMove, way: Way, disk: Disk) -> String {
        let (from, to) = moved.ends(way);
        let name = code_span(short(&moved.name));
        let is_stand_in = to
            .or(from)
            .is_some_and(|id| moved.name.ends_with(&format!("-{id:.10}")));
        let is_removed = to.is_none() && (is_stand_in || self.made.contains(&moved.name));
        let outcome = users.and_then(|users| {
            if is_removed && users.has_checked_out(&moved.name) {
                return Err(io::Error::other("you have it checked out"));
            }
            if way == Way::Back && is_stand_in && from.is_some_and(|id| !self.holds(id, &moved.name)) {
                return Err(io::Error::other("only it has those commits"));
            }
            users.move_ref(&moved.name, from, to, disk)
        });
        if let Err(cause) = outcome {
            return format!("{name} stays: {cause}.");
        }
        if is_stand_in {
            self.stand_ins.retain(|_, stand_in| *stand_in != moved.name);
            self.stand_ins.extend(to.map(|id| (id.to_owned(), moved.name.clone())));
        } else {
            set(&mut self.base, &moved.name, to.map(RefValue::parse).as_ref());
        }
        match to {
            Some(id) => format!("{name} is now at {id:.10}."),
            None => format!("Removed {name}."),
        }
    }
}

/// The id that git would give what is at a path, with no filter. `None` if no file or link is there.
fn blob_id(path: &Path) -> Option<String> {
    let id = match std::fs::read_link(path) {
        Ok(target) => Oid::hash_object(ObjectType::Blob, target.as_os_str().as_bytes()),
        Err(_) if path.is_file() => Oid::hash_file(ObjectType::Blob, path),
        Err(_) => return None,
    };
    Some(id.ok()?.to_string())
}
