//! Our copy of a protected file, link or folder.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use omp_acp_policy::limits;
use omp_acp_policy::plain_files::{Area, Treatment, treatment};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::spot::{self, Spot, Stamp, Status};
use crate::checkpoint::Time;

#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    /// `None` if only the content can show that nothing has changed.
    pub stamp: Option<Stamp>,
    pub content: Content,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Content {
    File {
        mode: u32,
        bytes: Bytes,
    },
    /// A file that is too large or unreadable. Only its stamp is known.
    Uncopied,
    Link(OsString),
    Folder(#[serde(with = "pairs")] BTreeMap<OsString, Snapshot>),
    /// A folder whose content is not watched.
    Unlisted,
    SocketOrPipe,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Bytes(pub Vec<u8>);

impl TryFrom<String> for Bytes {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::decode(text).map(Self)
    }
}

impl From<Bytes> for String {
    fn from(bytes: Bytes) -> Self {
        hex::encode(bytes.0)
    }
}

/// A name is any bytes, so it cannot be a key in JSON.
mod pairs {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{BTreeMap, OsString, Snapshot};

    pub fn serialize<S: Serializer>(map: &BTreeMap<OsString, Snapshot>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<OsString, Snapshot>, D::Error> {
        Vec::deserialize(input).map(BTreeMap::from_iter)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Enough to find the links and sockets in a folder that a mount holds.
    Outline,
    Whole,
}

/// Takes one snapshot, within the limits.
pub struct Copier {
    detail: Detail,
    room: u64,
    entries: usize,
    started: Time,
    /// A limit or a permission has kept a folder from being listed.
    pub is_incomplete: bool,
    /// The files that have other names too.
    pub shared: Vec<spot::Identity>,
}

impl Copier {
    pub fn new(detail: Detail, room: u64) -> Self {
        Self {
            detail,
            room,
            entries: 0,
            started: Time::now(),
            is_incomplete: false,
            shared: Vec::new(),
        }
    }

    pub fn take(&mut self, spot: Spot) -> io::Result<Snapshot> {
        self.take_at(spot, 0)
    }

    fn take_at(&mut self, spot: Spot, level: usize) -> io::Result<Snapshot> {
        let status = spot.existing()?;
        let content = match status.kind {
            FileType::Directory => self.folder(spot, level)?,
            FileType::Symlink => Content::Link(spot.link_target()?),
            FileType::RegularFile => self.file(spot, &status)?,
            _ => Content::SocketOrPipe,
        };
        let stamp = match content {
            Content::Uncopied | Content::SocketOrPipe => Some(status.stamp),
            _ => status.settled_stamp(self.started),
        };
        Ok(Snapshot { stamp, content })
    }

    fn file(&mut self, spot: Spot, status: &Status) -> io::Result<Content> {
        if status.has_other_names {
            self.shared.push(status.identity());
        }
        let most = self.room.min(limits::PROTECTED_COPY_BYTES);
        if self.detail == Detail::Outline || status.size > most {
            return Ok(Content::Uncopied);
        }
        let (file, opened) = match spot.open_file() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(Content::Uncopied),
            opened => opened?,
        };
        if opened.identity() != status.identity() {
            return Err(io::Error::other("it was replaced while it was read"));
        }
        let mut bytes = Vec::new();
        file.take(most + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > most {
            return Ok(Content::Uncopied);
        }
        self.room -= bytes.len() as u64;
        Ok(Content::File {
            mode: opened.mode,
            bytes: Bytes(bytes),
        })
    }

    fn folder(&mut self, spot: Spot, level: usize) -> io::Result<Content> {
        let is_cache = treatment(spot.name, true, Area::Project) == Treatment::Entered(Area::Cache);
        if self.detail == Detail::Outline && is_cache {
            return Ok(Content::Unlisted);
        }
        let folder = match spot.open_folder() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.is_incomplete = true;
                return Ok(Content::Unlisted);
            }
            opened => opened?,
        };
        let entries = spot::list(&folder)?;
        self.entries += entries.len();
        if self.entries > limits::PROTECTED_ENTRIES || level > limits::PROTECTED_LEVELS {
            self.entries -= entries.len();
            self.is_incomplete = true;
            return Ok(Content::Unlisted);
        }
        let is_repository = entries.iter().any(|entry| entry.name == "HEAD");
        let mut children = BTreeMap::new();
        for entry in entries {
            // Git's objects are many, and nothing runs them.
            let taken = if is_repository && entry.name == "objects" && entry.kind == FileType::Directory {
                Ok(Snapshot::unstamped(Content::Unlisted))
            } else {
                self.take_at(Spot::new(&folder, &entry.name), level + 1)
            };
            match taken {
                Err(error) if spot::is_gone(&error) => {}
                taken => drop(children.insert(entry.name, taken?)),
            }
        }
        Ok(Content::Folder(children))
    }
}

impl Snapshot {
    pub fn unstamped(content: Content) -> Self {
        Self { stamp: None, content }
    }

    /// Whether the stamps alone show that nothing has changed.
    pub fn is_current(&self, spot: Spot) -> bool {
        let Ok(status) = spot.existing() else {
            return false;
        };
        let has_same_stamp = self.stamp == Some(status.stamp);
        match &self.content {
            Content::Unlisted => status.is_folder(),
            Content::Folder(children) if has_same_stamp => spot.open_folder().is_ok_and(|folder| {
                children
                    .iter()
                    .all(|(name, child)| child.is_current(Spot::new(&folder, name)))
            }),
            _ => has_same_stamp,
        }
    }

    /// Visits itself, which is at `path`, and all that it holds.
    pub fn visit(&self, path: &Path, each: &mut impl FnMut(&Path, &Self)) {
        each(path, self);
        if let Content::Folder(children) = &self.content {
            for (name, child) in children {
                child.visit(&path.join(name), each);
            }
        }
    }

    /// The sockets and pipes in this folder, which is at `path`.
    pub fn sockets(&self, path: &Path) -> Vec<PathBuf> {
        let mut sockets = Vec::new();
        if let Content::Folder(children) = &self.content {
            for (name, child) in children {
                match child.content {
                    Content::SocketOrPipe => sockets.push(path.join(name)),
                    Content::Folder(_) => sockets.extend(child.sockets(&path.join(name))),
                    _ => {}
                }
            }
        }
        sockets
    }

    pub fn bytes(&self) -> u64 {
        match &self.content {
            Content::File { bytes, .. } => bytes.0.len() as u64,
            Content::Folder(children) => children.values().map(Self::bytes).sum(),
            _ => 0,
        }
    }

    /// The same for the same names and content, wherever they lie. `None` if a file was not read.
    pub fn digest(&self) -> Option<Vec<u8>> {
        let mut hash = Sha256::new();
        match &self.content {
            Content::Uncopied => return None,
            Content::File { bytes, .. } => hash.update([b"file", &bytes.0[..]].concat()),
            Content::Link(target) => hash.update([b"link", target.as_encoded_bytes()].concat()),
            Content::Unlisted | Content::SocketOrPipe => hash.update(b"other"),
            Content::Folder(children) => {
                hash.update(b"folder");
                for (name, child) in children {
                    hash.update(Sha256::digest(name.as_encoded_bytes()));
                    hash.update(child.digest()?);
                }
            }
        }
        Some(hash.finalize().to_vec())
    }

    /// Takes from `newer` only what lies at the path `inside`, and the folders that lead to it.
    pub fn graft(&mut self, newer: Self, inside: &Path) {
        let mut names = inside.iter();
        let Some(name) = names.next() else {
            *self = newer;
            return;
        };
        let Content::Folder(mut newer_children) = newer.content else {
            return;
        };
        self.stamp = None;
        if !matches!(self.content, Content::Folder(_)) {
            self.content = Content::Folder(BTreeMap::new());
        }
        let Content::Folder(children) = &mut self.content else {
            return;
        };
        let Some(newer_child) = newer_children.remove(name) else {
            children.remove(name);
            return;
        };
        let child = children.entry(name.to_owned());
        let child = child.or_insert_with(|| Self::unstamped(Content::Unlisted));
        child.graft(newer_child, names.as_path());
    }
}
