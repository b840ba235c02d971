//! Exchanges the stash. It is a list, which git keeps in a reflog, so both sides can add and drop at once.

use std::io;

use omp_acp_policy::limits;
use omp_acp_policy::repository::is_id;
use omp_acp_policy::repository::refs::STASH;

use super::exchange::Round;
use super::folder::{Folder, busy};
use super::objects;
use super::ref_files::{self, Change, Value};
use super::refs::Seen;

const LOG: &str = "logs/refs/stash";

#[derive(Clone, PartialEq)]
struct Entry {
    id: String,
    /// Who, when and the message.
    rest: String,
}

/// The oldest first. `None` if the log is damaged.
fn entries(folder: &Folder) -> Option<Vec<Entry>> {
    let bytes = folder.read(LOG, limits::GIT_FILE_BYTES).ok()?.unwrap_or_default();
    let mut entries = Vec::new();
    for line in String::from_utf8_lossy(&bytes).lines() {
        let (_, line) = line.split_once(' ')?;
        let (id, rest) = line.split_once(' ').filter(|(id, _)| is_id(id))?;
        entries.push(Entry {
            id: id.to_owned(),
            rest: rest.replace(|letter: char| letter.is_control() && letter != '\t', " "),
        });
    }
    Some(entries)
}

/// `None` unless the ref names the log's last entry.
fn sound_entries(folder: &Folder, tip: Option<&Value>) -> Option<Vec<Entry>> {
    let entries = entries(folder)?;
    (tip_of(&entries).as_ref() == tip).then_some(entries)
}

fn tip_of(entries: &[Entry]) -> Option<Value> {
    entries.last().map(|entry| Value::Id(entry.id.clone()))
}

fn ids_of(entries: &[Entry]) -> Vec<String> {
    entries.iter().map(|entry| entry.id.clone()).collect()
}

fn log_of(entries: &[Entry], zeros: &str) -> String {
    let mut lines = Vec::new();
    let mut previous = zeros;
    for Entry { id, rest } in entries {
        lines.push(format!("{previous} {id} {rest}\n"));
        previous = id;
    }
    lines.concat()
}

pub fn exchange(round: &mut Round, seen: &Seen) -> io::Result<()> {
    let sides = round.sides;
    let Some(mut users) = sound_entries(&sides.common, seen.users.get(STASH)) else {
        return Ok(());
    };
    let private_log = entries(&sides.private);
    let private = sound_entries(&sides.private, seen.private.get(STASH));
    if let Some(private) = &private
        && ids_of(private) != round.base.stash
    {
        users = carry_back(round, seen, &users, private)?;
        round.base.stash = ids_of(private);
    }
    if private.as_ref() != Some(&users) {
        if entries(&sides.private) != private_log {
            return Err(busy(STASH));
        }
        let change = Change {
            name: STASH.to_owned(),
            seen: seen.private.get(STASH).cloned(),
            wanted: tip_of(&users),
        };
        ref_files::put(&sides.private, &[change])?;
        sides.private.make_anyway("logs/refs")?;
        sides.private.write(LOG, log_of(&users, &sides.zeros()).as_bytes())?;
    }
    round.base.stash = ids_of(&users);
    Ok(())
}

/// Returns the user's entries as they are afterwards.
fn carry_back(round: &mut Round, seen: &Seen, users: &[Entry], private: &[Entry]) -> io::Result<Vec<Entry>> {
    let sides = round.sides;
    let base = &round.base.stash;
    let users_ids = ids_of(users);
    let private_ids = ids_of(private);
    let is_dropped = |entry: &Entry| seen.is_whole && base.contains(&entry.id) && !private_ids.contains(&entry.id);
    let (dropped, mut merged): (Vec<Entry>, Vec<Entry>) = users.iter().cloned().partition(is_dropped);
    let is_new = |entry: &&Entry| !base.contains(&entry.id) && !users_ids.contains(&entry.id);
    let added: Vec<&Entry> = private.iter().filter(is_new).collect();
    let wanted = added.iter().map(|entry| entry.id.as_str()).collect();
    let arrivals = objects::carry(sides, &wanted, &seen.users_ids(), round.disk)?;
    for entry in added {
        if arrivals[&entry.id].is("commit") {
            merged.push(entry.clone());
        } else {
            round.tell(format!(
                "The stash entry {} was not carried back: git does not accept it.",
                entry.id
            ));
        }
    }
    if merged == users {
        return Ok(merged);
    }
    if let Some(tip) = tip_of(&merged) {
        let lock = sides.common.lock(STASH)?;
        if entries(&sides.common).as_deref() != Some(users) {
            return Err(busy(STASH));
        }
        sides.common.write(LOG, log_of(&merged, &sides.zeros()).as_bytes())?;
        lock.commit(tip.line().as_bytes(), None)?;
    } else if let Some(last) = users.last() {
        let git = sides.for_users_refs(round.disk)?;
        git.run(&["update-ref", "-d", STASH, &last.id]).output(round.disk)?;
    }
    if !dropped.is_empty() {
        let ids = ids_of(&dropped).join(", ");
        round.tell(format!(
            "The sandbox took {ids} off the stash. `git stash store` puts an entry back."
        ));
    }
    Ok(merged)
}
