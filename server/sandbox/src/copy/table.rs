//! What is known of each path. It is stored as a log, in which a path's last line counts.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, FileTime, Stamp};
use omp_acp_checkpoint::{Version, append, read_lines};
use serde::{Deserialize, Serialize};

use super::pack::Packed;

/// Says without reading a file that it is as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Print(u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    #[serde(with = "omp_acp_checkpoint::any_path")]
    pub path: PathBuf,
    /// The copy's version at the last look.
    pub seen: Packed,
    /// `None` while that is the base.
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<Packed>,
    pub copys_print: Option<Print>,
    /// Of the user's version that was last dealt with.
    pub users_print: Option<Print>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_ignored: bool,
    /// The agent has written it by name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_named: bool,
}

pub struct Table {
    file: PathBuf,
    rows: HashMap<PathBuf, Row>,
}

impl Print {
    /// `None` if a write after `now` could leave the stamp as it is.
    pub fn of(stamp: Option<Stamp>, now: FileTime) -> Option<Self> {
        let mut hasher = DefaultHasher::new();
        match stamp {
            Some(stamp) if stamp.kind.is_dir() => "folder".hash(&mut hasher),
            Some(stamp) if !stamp.modified_at.is_surely_before(now) => return None,
            Some(stamp) => (
                stamp.id.inode,
                stamp.size,
                stamp.mode,
                stamp.modified_at,
                stamp.changed_at,
            )
                .hash(&mut hasher),
            None => {}
        }
        Some(Self(hasher.finish()))
    }
}

impl Row {
    /// Both sides have this version.
    pub fn agreed(path: PathBuf, seen: Packed, is_ignored: bool) -> Self {
        Self {
            path,
            seen,
            base: None,
            copys_print: None,
            users_print: None,
            is_ignored,
            is_named: false,
        }
    }

    pub fn base(&self) -> &Packed {
        self.base.as_ref().unwrap_or(&self.seen)
    }

    pub fn waits(&self) -> bool {
        self.base.is_some()
    }

    pub fn set(&mut self, base: Packed, seen: Packed) {
        self.base = (base.version != seen.version).then_some(base);
        self.seen = seen;
    }

    pub fn set_seen(&mut self, seen: Packed) {
        self.set(self.base().clone(), seen);
    }

    pub fn set_base(&mut self, base: Packed) {
        self.set(base, self.seen.clone());
    }
}

impl Table {
    pub fn load(file: PathBuf, _: Disk) -> io::Result<Self> {
        let lines = read_lines(&file)?;
        let mut table = Self {
            file,
            rows: HashMap::with_capacity(lines.len()),
        };
        table.remember(lines);
        Ok(table)
    }

    pub fn get(&self, path: &Path) -> Option<&Row> {
        self.rows.get(path)
    }

    /// A path that has no row is on neither side.
    pub fn row(&self, path: &Path, is_ignored: bool) -> Row {
        let absent = || Row::agreed(path.to_owned(), Packed::ABSENT, is_ignored);
        self.get(path).cloned().unwrap_or_else(absent)
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.values()
    }

    pub fn update(&mut self, rows: Vec<Row>, disk: Disk) -> io::Result<()> {
        if !rows.is_empty() {
            append(&self.file, &rows, disk)?;
            self.remember(rows);
        }
        Ok(())
    }

    fn remember(&mut self, rows: Vec<Row>) {
        self.rows.reserve(rows.len());
        for row in rows {
            if row.seen.version == Version::Absent && !row.waits() {
                self.rows.remove(&row.path);
            } else {
                self.rows.insert(row.path.clone(), row);
            }
        }
    }
}
