//! What a runtime has learned that no history holds, kept for the runtime that takes its place.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use omp_acp_base::disk::Stamp;
use omp_acp_policy::limits;

use crate::pi_rpc::RpcRuntime;
use crate::pi_rpc::buffers::Buffers;

/// By the name of each MCP server: whether it has started, or has kept a runtime waiting in vain.
pub type Servers = BTreeMap<String, bool>;

#[derive(Default)]
pub struct OfThread {
    pub buffers: Arc<Mutex<Buffers>>,
    /// Its file as our latest turn has left it. OMP notes there when it opens a thread, so no other has done that since.
    pub left: Option<Stamp>,
    /// The runtime of its last turn.
    pub runtime: Weak<RpcRuntime>,
}

#[derive(Default)]
pub struct Memory {
    pub threads: Recent<String, OfThread>,
    pub servers_by_project: Recent<PathBuf, Servers>,
}

/// The values that were used last. The oldest is first.
pub struct Recent<K, V>(VecDeque<(K, V)>);

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<K: PartialEq, V: Default> Recent<K, V> {
    pub fn entry(&mut self, key: K) -> &mut V {
        let index = self.0.iter().position(|(known, _)| *known == key);
        let found = index.and_then(|index| self.0.remove(index));
        if self.0.len() == limits::MEMORIES {
            self.0.pop_front();
        }
        let (_, value) = self.0.push_back_mut(found.unwrap_or((key, V::default())));
        value
    }
}
