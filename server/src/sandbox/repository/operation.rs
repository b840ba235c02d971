//! Exchanges the state of a merge, rebase or cherry-pick that is under way. It passes whole or not at all.

use std::collections::BTreeMap;
use std::io;

use omp_acp_policy::limits;
use omp_acp_policy::repository::operation::{FILES, FOLDERS, commits_in, is_inert};

use super::exchange::Round;
use super::folder::{Folder, busy, too_many};
use super::objects;
use super::refs::{Head, Seen};
use crate::store::short_name;
use crate::util::code_span;

type State = BTreeMap<String, Vec<u8>>;

fn paths_in(folder: &Folder) -> io::Result<Vec<String>> {
    let mut paths: Vec<String> = FILES.iter().map(|name| (*name).to_owned()).collect();
    for parent in FOLDERS {
        paths.extend(folder.names(parent)?.iter().map(|name| format!("{parent}/{name}")));
    }
    Ok(paths)
}

fn read(folder: &Folder) -> io::Result<State> {
    let paths = paths_in(folder)?;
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

fn write(folder: &Folder, state: &State) -> io::Result<()> {
    for path in paths_in(folder)? {
        if !state.contains_key(&path) {
            folder.remove(&path)?;
        }
    }
    for parent in FOLDERS {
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
    let sides = round.sides;
    let mut users = read(&sides.users)?;
    let private = read(&sides.private)?;
    let base = round.base.operation.clone();
    if users != private {
        let has_user_changed = base.users != Some(digest(&users));
        let has_sandbox_changed = base.private != Some(digest(&private));
        if has_user_changed || (has_sandbox_changed && head == Head::Overruled) {
            let _lock = sides.private.lock("index")?;
            write(&sides.private, &users)?;
            round.base.operation.users = Some(digest(&users));
            round.base.operation.private = Some(digest(&users));
            return Ok(());
        }
        if has_sandbox_changed && may_carry_back(round, seen, &users, &private)? {
            let _lock = sides.users.lock("index")?;
            if read(&sides.users)? != users {
                return Err(busy("index"));
            }
            write(&sides.users, &private)?;
            users.clone_from(&private);
        }
    }
    round.base.operation.users = Some(digest(&users));
    round.base.operation.private = Some(digest(&private));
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
