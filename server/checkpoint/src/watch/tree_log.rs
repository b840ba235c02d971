//! A tree as a list of its updates, from which the next process rebuilds it if this one is killed during a command.

use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use omp_acp_base::disk::{Disk, Stamp};
use omp_acp_base::store::Store;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::head::Head;
use super::held_file;
use super::index::Objects;
use super::node::{FolderNode, Leaf, Listing, Node};
use super::snapshot::{Bytes, Snapshot};
use crate::{any_path, lines};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Line {
    Start(Start),
    Head(Head),
    /// Git's folder that has the blobs of the lines after this one.
    Objects(#[serde(with = "any_path")] PathBuf),
    /// From the root.
    At(#[serde(with = "any_path")] PathBuf, Update),
}

#[derive(Serialize, Deserialize)]
pub struct Start {
    #[serde(with = "any_path")]
    pub root: PathBuf,
    #[serde(with = "any_path")]
    pub home: PathBuf,
    #[serde(with = "any_path")]
    pub scratch: PathBuf,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Update {
    Absent,
    Ignored,
    Unseen,
    Leaf(Leaf),
    Folder { mode: u32, is_listed: bool },
}

/// Differs whenever a node needs a new line.
#[derive(PartialEq)]
pub enum Outline {
    Leaf(Stamp, Option<u64>),
    Folder(u32),
    Other(std::mem::Discriminant<Node>),
}

/// The lines of one scan.
#[derive(Default)]
pub struct Updates {
    lines: Vec<u8>,
    objects: Option<Arc<Objects>>,
}

pub struct TreeLog {
    file: NamedTempFile,
    /// A write has failed, so the file is empty and stays so.
    is_broken: bool,
}

/// What a log has.
pub struct LoggedTree {
    pub start: Start,
    pub top: FolderNode,
    pub head: Head,
}

impl Outline {
    pub fn of(node: &Node) -> Self {
        match node {
            Node::Leaf(leaf) => Self::Leaf(leaf.stamp, leaf.snapshot.offset()),
            Node::Folder(folder) => Self::Folder(folder.mode),
            other => Self::Other(std::mem::discriminant(other)),
        }
    }
}

impl Update {
    pub fn of(node: &Node) -> Self {
        match node {
            Node::Absent => Self::Absent,
            Node::Ignored | Node::IgnoredFile(_) => Self::Ignored,
            Node::Unseen => Self::Unseen,
            Node::Leaf(leaf) => Self::Leaf(leaf.clone()),
            Node::Folder(folder) => Self::of_folder(folder),
        }
    }

    pub fn of_folder(folder: &FolderNode) -> Self {
        Self::Folder {
            mode: folder.mode,
            is_listed: folder.listing != Listing::Unknown,
        }
    }

    fn objects_mut(&mut self) -> Option<&mut Arc<Objects>> {
        match self {
            Self::Leaf(Leaf {
                snapshot:
                    Snapshot::File {
                        bytes: Bytes::Borrowed(blob),
                        ..
                    },
                ..
            }) => Some(&mut blob.objects),
            _ => None,
        }
    }
}

impl Updates {
    pub fn add(&mut self, relative: &Path, mut update: Update) {
        if let Some(objects) = update.objects_mut()
            && !self.objects.as_ref().is_some_and(|known| Arc::ptr_eq(known, objects))
        {
            self.push(&Line::Objects(objects.folder.clone()));
            self.objects = Some(Arc::clone(objects));
        }
        self.push(&Line::At(relative.to_owned(), update));
    }

    pub fn add_head(&mut self, head: Head) {
        self.push(&Line::Head(head));
    }

    pub fn append(&mut self, mut later: Self) {
        self.lines.append(&mut later.lines);
        self.objects = None;
    }

    fn push(&mut self, line: &Line) {
        self.lines.push(b'\n');
        // Nothing in a line can fail to be written to memory.
        serde_json::to_writer(&mut self.lines, line).ok();
    }
}

impl TreeLog {
    pub fn new(store: &Store, start: Start, head: Head, disk: Disk) -> io::Result<Self> {
        let mut file = held_file::create(store, ".tree", disk)?;
        file.write_all(&lines::encode(&[Line::Start(start), Line::Head(head)])?)?;
        Ok(Self { file, is_broken: false })
    }

    /// Of a process that was killed. `None` if it has nothing.
    pub fn read(file: NamedTempFile) -> Option<(Self, LoggedTree)> {
        let mut lines = lines::decode(BufReader::new(file.as_file())).ok()?.into_iter();
        let Some(Line::Start(start)) = lines.next() else {
            return None;
        };
        let mut tree = LoggedTree {
            start,
            top: FolderNode::default(),
            head: Head::default(),
        };
        let mut objects: Arc<Objects> = Arc::default();
        for line in lines {
            match line {
                Line::Start(_) => {}
                Line::Head(head) => tree.head = head,
                Line::Objects(folder) if folder == objects.folder => {}
                Line::Objects(folder) => objects = Arc::new(Objects::open(folder)),
                Line::At(relative, mut update) => {
                    if let Some(of_blob) = update.objects_mut() {
                        *of_blob = Arc::clone(&objects);
                    }
                    apply(&mut tree.top, &relative, update);
                }
            }
        }
        Some((Self { file, is_broken: false }, tree))
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    pub fn is_broken(&self) -> bool {
        self.is_broken
    }

    pub fn write(&mut self, updates: &Updates) {
        if !self.is_broken && self.file.write_all(&updates.lines).is_err() {
            self.is_broken = true;
            self.file.as_file().set_len(0).ok();
        }
    }
}

fn apply(folder: &mut FolderNode, relative: &Path, update: Update) {
    let mut names = relative.iter();
    let Some(name) = names.next() else {
        if let Update::Folder { mode, is_listed } = update {
            folder.mode = mode;
            folder.listing = if is_listed { Listing::Outdated } else { Listing::Unknown };
            folder.children.retain(|_| is_listed);
        }
        return;
    };
    let rest = names.as_path();
    let node = &mut folder.child(name).node;
    if rest.as_os_str().is_empty() {
        match update {
            Update::Absent => return *node = Node::Absent,
            Update::Ignored => return *node = Node::Ignored,
            Update::Unseen => return *node = Node::Unseen,
            Update::Leaf(leaf) => return *node = Node::Leaf(leaf),
            Update::Folder { .. } if matches!(node, Node::Folder(_)) => {}
            Update::Folder { .. } => *node = Node::Folder(Box::default()),
        }
    }
    if let Node::Folder(below) = node {
        apply(below, rest, update);
    }
}
