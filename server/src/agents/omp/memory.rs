//! What a runtime has learned that no history holds, kept for the runtime that takes its place.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use omp_acp_policy::limits;
use serde::Deserialize;
use serde_json::Value;

/// By the name of each MCP server: whether it has started, or has kept a runtime waiting in vain.
pub type Servers = BTreeMap<String, bool>;

/// What the guard hands over after a turn.
#[derive(Deserialize)]
pub struct Learned {
    /// Which versions of the editor's buffers the model has seen. Only the guard reads it.
    buffers: Value,
    servers: Servers,
}

/// In both lists the oldest is first.
#[derive(Default)]
pub struct Memory {
    buffers_by_thread: VecDeque<(String, Value)>,
    servers_by_project: VecDeque<(PathBuf, Servers)>,
}

impl Memory {
    pub fn keep(&mut self, thread: &str, project: &Path, learned: Learned) {
        put(&mut self.buffers_by_thread, thread.to_owned(), learned.buffers);
        let mut servers = self.servers(project);
        servers.extend(learned.servers);
        put(&mut self.servers_by_project, project.to_owned(), servers);
    }

    pub fn buffers(&self, thread: &str) -> Option<Value> {
        let found = self.buffers_by_thread.iter().find(|(known, _)| known == thread);
        found.map(|(_, buffers)| buffers.clone())
    }

    pub fn servers(&self, project: &Path) -> Servers {
        let found = self.servers_by_project.iter().find(|(known, _)| known == project);
        found.map(|(_, servers)| servers.clone()).unwrap_or_default()
    }
}

fn put<K: PartialEq, V>(list: &mut VecDeque<(K, V)>, key: K, value: V) {
    list.retain(|(known, _)| *known != key);
    list.push_back((key, value));
    if list.len() > limits::MEMORIES {
        list.pop_front();
    }
}
