//! Exchanges the state of a merge, rebase or cherry-pick that is under way. It passes whole or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use omp_acp_policy::limits;
use omp_acp_policy::repository::is_id;
use omp_acp_policy::repository::operation::{AUTOSTASHES, FILES, FOLDERS, ORIG_HEAD, commits_in, is_inert};
use omp_acp_policy::repository::refs::keeping_name;

use super::base::Digests;
use super::exchange::Round;
use super::folder::{Folder, busy, too_many};
use super::objects::{self, Arrival};
use super::ref_files::Value;
use super::refs::{Head, Seen};
use crate::store::short_name;
use crate::util::code_span;

type State = BTreeMap<String, Vec<u8>>;

/// What passes together.
struct Part {
    files: &'static [&'static str],
    folders: &'static [&'static str],
}

const UNDER_WAY: Part = Part {
    files: FILES,
    folders: FOLDERS,
};
const EARLIER_HEAD: Part = Part {
    files: &[ORIG_HEAD],
    folders: &[],
};

fn paths_in(folder: &Folder, part: &Part) -> io::Result<Vec<String>> {
    let mut paths: Vec<String> = part.files.iter().map(|name| (*name).to_owned()).collect();
    for parent in part.folders {
        paths.extend(folder.names(parent)?.iter().map(|name| format!("{parent}/{name}")));
    }
    Ok(paths)
}

fn read(folder: &Folder, part: &Part) -> io::Result<State> {
    let paths = paths_in(folder, part)?;
    if paths.len() > limits::GIT_OPERATION_FILES {
        return Err(too_many("the state of the rebase", limits::GIT_OPERATION_FILES));
    }
    let mut state = State::new();
    for path in paths {
        if let Some(content) = folder.read(&path, limits::GIT_FILE_BYTES)? {
            state.insert(path, content);
        }
    }
    Ok(state)
}

fn write(folder: &Folder, part: &Part, state: &State) -> io::Result<()> {
    for path in paths_in(folder, part)? {
        if !state.contains_key(&path) {
            folder.remove(&path)?;
        }
    }
    for parent in part.folders {
        if !state.keys().any(|path| path.starts_with(parent)) {
            folder.remove(parent)?;
        }
    }
    for (path, content) in state {
        folder.set(path, Some(content))?;
    }
    Ok(())
}

fn digest(state: &State) -> String {
    let parts = state
        .iter()
        .map(|(path, content)| short_name(path) + &short_name(content));
    short_name(parts.collect::<String>())
}

pub fn exchange(round: &mut Round, seen: &Seen, head: Head) -> io::Result<()> {
    let base = round.base.operation.clone();
    round.base.operation = exchange_part(round, seen, head, &UNDER_WAY, &base)?;
    let base = round.base.orig_head.clone();
    round.base.orig_head = exchange_part(round, seen, head, &EARLIER_HEAD, &base)?;
    Ok(())
}

/// Returns the next `base`.
fn exchange_part(round: &mut Round, seen: &Seen, head: Head, part: &Part, base: &Digests) -> io::Result<Digests> {
    let sides = round.sides;
    let mut users = read(&sides.users, part)?;
    let mut private = read(&sides.private, part)?;
    if users != private {
        let has_user_changed = base.users != Some(digest(&users));
        let has_sandbox_changed = base.private != Some(digest(&private));
        if has_user_changed || (has_sandbox_changed && head == Head::Overruled) {
            let was_carried = !has_sandbox_changed && base.users == base.private;
            if !was_carried {
                for id in lost_autostashes(&private, &users) {
                    keep_autostash(round, seen, &id)?;
                }
            }
            let _lock = sides.private.lock("index")?;
            if read(&sides.private, part)? != private {
                return Err(busy("index"));
            }
            write(&sides.private, part, &users)?;
            private.clone_from(&users);
        } else if has_sandbox_changed && may_carry_back(round, seen, &users, &private)? {
            let _lock = sides.users.lock("index")?;
            if read(&sides.users, part)? != users {
                return Err(busy("index"));
            }
            for id in lost_autostashes(&users, &private) {
                round.tell(format!("The sandbox ended a rebase or merge whose autostash was {id}."));
            }
            write(&sides.users, part, &private)?;
            users.clone_from(&private);
        }
    }
    Ok(Digests {
        users: Some(digest(&users)),
        private: Some(digest(&private)),
    })
}

/// The commits that nothing would name once `next` has replaced `present`.
fn lost_autostashes(present: &State, next: &State) -> Vec<String> {
    let mut ids = Vec::new();
    for path in AUTOSTASHES {
        if let Some(content) = present.get(*path)
            && next.get(*path) != Some(content)
        {
            ids.push(String::from_utf8_lossy(content).trim_end().to_owned());
        }
    }
    ids.retain(|id| is_id(id));
    ids
}

/// Gives the user this commit of the sandbox's as a branch.
fn keep_autostash(round: &mut Round, seen: &Seen, id: &str) -> io::Result<()> {
    let sides = round.sides;
    let arrivals = objects::carry(sides, &BTreeSet::from([id]), &seen.users_ids(), round.disk)?;
    if let Arrival::Refused(cause) = &arrivals[id] {
        let cause = format!("the autostash {id} is only in the sandbox: {cause}");
        return Err(io::Error::other(cause));
    }
    if !arrivals[id].is("commit") {
        return Ok(());
    }
    let kept = keeping_name("autostash", id);
    if seen.users.get(&kept).and_then(Value::id) != Some(id) {
        let git = sides.for_users_refs(round.disk)?;
        git.run(&["update-ref", "--no-deref", &kept, id, &sides.zeros()])
            .output(round.disk)?;
    }
    round.tell(format!(
        "A change outside ended the sandbox's rebase or merge. Its autostash is kept as {}. `git stash apply {id}` brings those changes back.",
        code_span(&kept)
    ));
    Ok(())
}

/// If so, the user now has the commits that it names.
fn may_carry_back(round: &mut Round, seen: &Seen, users: &State, private: &State) -> io::Result<bool> {
    let mut commits = Vec::new();
    for (path, content) in private {
        let users_content = users.get(path);
        if !is_inert(path, content, users_content.map(Vec::as_slice)) {
            round.tell(format!(
                "The rebase or merge that is under way can be finished or aborted only in the sandbox, because {} could make git run a program.",
                code_span(path)
            ));
            return Ok(false);
        }
        if users_content != Some(content) {
            commits.extend(commits_in(path, content));
        }
    }
    let known = seen.users_ids();
    let wanted = commits
        .iter()
        .map(String::as_str)
        .filter(|id| !known.contains(id))
        .collect();
    let arrivals = objects::carry(round.sides, &wanted, &known, round.disk)?;
    Ok(arrivals
        .values()
        .all(|arrival| arrival.is("commit") || arrival.is("tag")))
}
