//! The conversation in a session file: the path from its leaf back to the root.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

use omp_acp_policy::framing::mend_surrogates;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::contract::Snapshot;
use crate::pi_rpc::frames::HistoryEntry;

/// Where an entry is. Only these are held for the whole file, never the entries themselves.
pub struct Position {
    pub kind: String,
    pub id: Option<String>,
    offset: u64,
    length: usize,
    /// An index among the file's entries.
    parent: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EntryLinks {
    #[serde(rename = "type")]
    kind: String,
    id: Option<String>,
    parent_id: Option<String>,
    #[serde(default)]
    active_leaf_id: Leaf,
}

/// Where the conversation ends once an entry is written. One that is written off the active branch says so.
#[derive(Default, Deserialize)]
#[serde(from = "Option<String>")]
enum Leaf {
    #[default]
    Itself,
    Other(String),
    /// The conversation is empty.
    Nothing,
}

impl From<Option<String>> for Leaf {
    fn from(id: Option<String>) -> Self {
        id.map_or(Self::Nothing, Self::Other)
    }
}

/// `None` for a blank line, or for one that a crash cut short.
pub fn parse<T: DeserializeOwned>(line: &[u8]) -> Option<T> {
    serde_json::from_slice(line).ok().or_else(|| {
        let line = String::from_utf8_lossy(line);
        serde_json::from_str(&mend_surrogates(line.trim_start_matches(['\u{feff}', '\0']))).ok()
    })
}

pub fn active(snapshot: &Snapshot) -> io::Result<Vec<Position>> {
    ending_at(snapshot, None)
}

/// The branch that ends at the entry with this id. With `None`, the one that the file's last entry leaves active.
pub fn ending_at(snapshot: &Snapshot, leaf: Option<&str>) -> io::Result<Vec<Position>> {
    let tree = Tree::read(snapshot)?;
    let mut wanted = match leaf {
        Some(id) => tree.by_id.get(id).copied(),
        None => tree.active_leaf(),
    };
    // A parent is always earlier in the file, so one pass from the end finds them all.
    let mut branch = Vec::new();
    for (index, position) in tree.positions.into_iter().enumerate().rev() {
        if wanted == Some(index) {
            wanted = position.parent;
            branch.push(position);
        }
    }
    branch.reverse();
    Ok(branch)
}

/// All the entries of a file, on every branch.
#[derive(Default)]
struct Tree {
    positions: Vec<Position>,
    by_id: HashMap<String, usize>,
    /// What the file's last entry says.
    last_leaf: Leaf,
    /// The last entry that made itself the leaf.
    last_own_leaf: Option<usize>,
}

impl Tree {
    fn read(snapshot: &Snapshot) -> io::Result<Self> {
        let mut tree = Self::default();
        let mut input = BufReader::with_capacity(64 * 1024, Cursor { snapshot, at: 0 });
        let mut line = Vec::new();
        let mut offset = 0;
        while input.read_until(b'\n', &mut line)? > 0 {
            if let Some(links) = parse::<EntryLinks>(&line)
                && !["title", "session"].contains(&&*links.kind)
            {
                tree.add(links, offset, line.len());
            }
            offset += line.len() as u64;
            line.clear();
        }
        Ok(tree)
    }

    fn add(&mut self, links: EntryLinks, offset: u64, length: usize) {
        let index = self.positions.len();
        let parent;
        if let Some(id) = &links.id {
            parent = links.parent_id.and_then(|parent| self.by_id.get(&parent).copied());
            self.by_id.insert(id.clone(), index);
        } else {
            // Files of the first format have no ids, and are in order.
            parent = index.checked_sub(1);
        }
        if matches!(links.active_leaf_id, Leaf::Itself) {
            self.last_own_leaf = Some(index);
        }
        self.last_leaf = links.active_leaf_id;
        self.positions.push(Position {
            kind: links.kind,
            id: links.id,
            offset,
            length,
            parent,
        });
    }

    fn active_leaf(&self) -> Option<usize> {
        match &self.last_leaf {
            Leaf::Itself => self.last_own_leaf,
            Leaf::Other(id) => self.by_id.get(id).copied().or(self.last_own_leaf),
            Leaf::Nothing => None,
        }
    }
}

impl Position {
    pub fn read(&self, snapshot: &Snapshot) -> io::Result<HistoryEntry> {
        Ok(self.parsed(snapshot)?.unwrap_or_default())
    }

    /// When it was written.
    pub fn time(&self, snapshot: &Snapshot) -> io::Result<Option<jiff::Timestamp>> {
        #[derive(Deserialize)]
        struct Timed {
            timestamp: jiff::Timestamp,
        }
        Ok(self.parsed::<Timed>(snapshot)?.map(|entry| entry.timestamp))
    }

    fn parsed<T: DeserializeOwned>(&self, snapshot: &Snapshot) -> io::Result<Option<T>> {
        let mut line = vec![0; self.length];
        snapshot.file.read_exact_at(&mut line, self.offset)?;
        Ok(parse(&line))
    }
}

/// Several editors may be reading one snapshot, so the file's own position is not used.
struct Cursor<'a> {
    snapshot: &'a Snapshot,
    at: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = usize::try_from(self.snapshot.length - self.at).unwrap_or(usize::MAX);
        let wanted = left.min(buffer.len());
        let read = self.snapshot.file.read_at(&mut buffer[..wanted], self.at)?;
        self.at += read as u64;
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #[test]
        fn the_branch_is_the_last_entry_and_its_ancestors_whatever_lies_between(
            entries in prop::collection::vec((any::<prop::sample::Index>(), "(\\{\"type\":\"mess|\r|[a-z]{0,5})"), 1..30),
        ) {
            let mut parents = vec![None];
            for (index, (parent, _)) in entries.iter().enumerate().skip(1) {
                parents.push(Some(parent.index(index)));
            }
            let mut file = tempfile::NamedTempFile::new()?;
            for (index, (_, junk)) in entries.iter().enumerate() {
                let entry = json!({"type": "message", "id": index.to_string(), "parentId": parents[index].map(|id| id.to_string())});
                write!(file, "{entry}\r\n{junk}\n")?;
            }
            let snapshot = Snapshot::take(file.path(), omp_acp_base::disk::Disk::here())?;
            let found: Vec<serde_json::Value> = active(&snapshot)?.iter().rev().map(|position| json!(position.id)).collect();
            let expected = std::iter::successors(Some(entries.len() - 1), |index| parents[*index]);
            prop_assert_eq!(found, expected.map(|index| json!(index.to_string())).collect::<Vec<_>>());
        }
    }
}
