//! The conversation in a session file: the path from its leaf back to the root.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use omp_acp_policy::framing::mend_surrogates;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::agents::pi_rpc::frames::Entry;
use crate::contract::Snapshot;

/// Where an entry is. Only these are held for the whole file, never the entries themselves.
pub struct Position {
    pub kind: String,
    pub id: Option<String>,
    bytes: Range<u64>,
    parent: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Links {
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

/// `None` is the leaf that the file's last entry leaves active.
pub fn ending_at(snapshot: &Snapshot, leaf: Option<&str>) -> io::Result<Vec<Position>> {
    let mut positions: Vec<Position> = Vec::new();
    let mut by_id = HashMap::new();
    let mut input = BufReader::with_capacity(64 * 1024, Cursor { snapshot, at: 0 });
    let (mut line, mut end) = (Vec::new(), 0);
    let mut last_leaf = Leaf::Nothing;
    let mut last_own_leaf = None;
    while input.read_until(b'\n', &mut line)? > 0 {
        let bytes = end..end + line.len() as u64;
        end = bytes.end;
        if let Some(Links {
            kind,
            id,
            parent_id,
            active_leaf_id,
        }) = parse::<Links>(&line).filter(|links| !["title", "session"].contains(&&*links.kind))
        {
            // Files of the first format have no ids, and are in order.
            let parent = if id.is_some() {
                parent_id.and_then(|parent| by_id.get(&parent).copied())
            } else {
                positions.len().checked_sub(1)
            };
            if matches!(active_leaf_id, Leaf::Itself) {
                last_own_leaf = Some(positions.len());
            }
            last_leaf = active_leaf_id;
            by_id.extend(id.clone().map(|id| (id, positions.len())));
            positions.push(Position {
                kind,
                id,
                bytes,
                parent,
            });
        }
        line.clear();
    }
    let mut next = match (leaf, last_leaf) {
        (Some(leaf), _) => by_id.get(leaf).copied(),
        (None, Leaf::Itself) => last_own_leaf,
        (None, Leaf::Other(leaf)) => by_id.get(&leaf).copied().or(last_own_leaf),
        (None, Leaf::Nothing) => None,
    };
    // A parent is always earlier in the file, so this ends.
    let on_branch = positions.into_iter().enumerate().rev().filter_map(|(index, position)| {
        (next == Some(index)).then(|| next = position.parent)?;
        Some(position)
    });
    let mut branch: Vec<Position> = on_branch.collect();
    branch.reverse();
    Ok(branch)
}

impl Position {
    pub fn read(&self, snapshot: &Snapshot) -> io::Result<Entry> {
        let mut line = vec![0; (self.bytes.end - self.bytes.start) as usize];
        snapshot.file.read_exact_at(&mut line, self.bytes.start)?;
        Ok(parse(&line).unwrap_or_default())
    }
}

/// Several editors may be reading one snapshot, so the file's own position is not used.
struct Cursor<'a> {
    snapshot: &'a Snapshot,
    at: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.snapshot.length - self.at).min(buffer.len() as u64) as usize;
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
        #![proptest_config(crate::util::seeded())]

        #[test]
        fn the_branch_is_the_last_entry_and_its_ancestors_whatever_lies_between(
            entries in prop::collection::vec((any::<prop::sample::Index>(), "(\\{\"type\":\"mess|\r|[a-z]{0,5})"), 1..30),
        ) {
            let parents: Vec<Option<usize>> =
                entries.iter().enumerate().map(|(index, (parent, _))| (index > 0).then(|| parent.index(index))).collect();
            let mut file = tempfile::NamedTempFile::new()?;
            for (index, (_, junk)) in entries.iter().enumerate() {
                let entry = json!({"type": "message", "id": index.to_string(), "parentId": parents[index].map(|id| id.to_string())});
                write!(file, "{entry}\r\n{junk}\n")?;
            }
            let snapshot = Snapshot::take(file.path(), crate::disk::Disk::here())?;
            let found: Vec<serde_json::Value> = active(&snapshot)?.iter().rev().map(|position| json!(position.id)).collect();
            let expected = std::iter::successors(Some(entries.len() - 1), |index| parents[*index]);
            prop_assert_eq!(found, expected.map(|index| json!(index.to_string())).collect::<Vec<_>>());
        }
    }
}
