//! The calls that may be changing files, from the guard's word that one begins to its word that it has run.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;

use jiff::Timestamp;
use serde::Deserialize;

use super::Link;
use super::tools::Change;
use crate::checkpoint::{Named, Owner};
use crate::contract::Watching;
use crate::util::Locked;

/// A call that was allowed is about to run.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Changing {
    /// The guard's own number for it. A call's id may be that of another that is still running.
    run: u64,
    files: Vec<Change>,
    /// It changes no file but these, and those that it announces as it writes them.
    names_all_files: bool,
    /// When its subagent was started, which says whose turn that is. `None` for the main agent.
    agent_since: Option<Timestamp>,
}

struct Running {
    owner: Owner,
    named: Vec<PathBuf>,
    watchings: Vec<Watching>,
}

/// By the guard's number.
#[derive(Default)]
pub struct RunningCalls(Mutex<HashMap<u64, Running>>);

pub async fn begin(link: &Link, changing: Changing) {
    let Some(listener) = link.context.listener() else {
        return;
    };
    let Some(owner) = listener.owner(changing.agent_since).await else {
        return;
    };
    let host = &link.context.host;
    let named: Vec<PathBuf> = changing.files.iter().map(|file| file.path.clone()).collect();
    let mut watchings = Vec::new();
    if !changing.names_all_files {
        watchings.push(Watching::project(host, owner.clone(), &link.startup().spec).await);
    }
    if !named.is_empty() {
        let before = |file: Change| Named {
            path: file.path,
            text: file.old,
        };
        let files = changing.files.into_iter().map(before).collect();
        watchings.push(Watching::files(host, owner.clone(), files).await);
    }
    let running = Running {
        owner,
        named,
        watchings,
    };
    link.running_calls.0.locked().insert(changing.run, running);
}

/// A call is about to write this file, which it may not have named: a formatter writes those of earlier calls too.
pub async fn add_file(link: &Link, run: u64, path: PathBuf) {
    let owner = match link.running_calls.0.locked().get_mut(&run) {
        Some(running) if !running.named.contains(&path) => {
            running.named.push(path.clone());
            running.owner.clone()
        }
        _ => return,
    };
    let file = Named { path, text: None };
    let watching = Watching::files(&link.context.host, owner, vec![file]).await;
    if let Some(running) = link.running_calls.0.locked().get_mut(&run) {
        running.watchings.push(watching);
    }
}

pub async fn end(link: &Link, run: u64, files: &[Change]) {
    let Some(running) = link.running_calls.0.locked().remove(&run) else {
        return;
    };
    let after = |file: &Change| Named {
        path: file.path.clone(),
        text: if file.lines_before.is_some() {
            None
        } else {
            file.new.clone()
        },
    };
    for watching in running.watchings.into_iter().rev() {
        watching.end(files.iter().map(after).collect()).await;
    }
}
