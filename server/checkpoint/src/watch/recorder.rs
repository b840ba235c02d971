//! Turns what leaves a tree into findings.

use std::path::{Path, PathBuf};
use std::{io, mem};

use omp_acp_base::disk::{Disk, FileTime};

use super::node::{FolderNode, Leaf, Listing, Node};
use super::quoted;
use super::scan::{Difference, Findings, Origin, Scan};
use super::snapshot::Snapshot;
use super::tree_log::Update;

pub struct Recorder<'a> {
    pub scan: &'a Scan<'a>,
    pub found: &'a mut Findings,
    pub disk: Disk,
}

impl Recorder<'_> {
    pub fn say(&mut self, sentence: String) {
        if self.found.left_out.last() != Some(&sentence) {
            self.found.left_out.push(sentence);
        }
    }

    pub fn log(&mut self, path: &Path, update: Update) {
        let relative = path.strip_prefix(self.scan.root).unwrap_or(path);
        self.found.updates.add(relative, update);
    }

    pub fn differs(&mut self, path: PathBuf, before: Snapshot, after: Snapshot) {
        self.found.differences.push(Difference {
            path,
            before,
            after,
            origin: None,
        });
    }

    pub fn appeared(&mut self, path: PathBuf, leaf: &Leaf) {
        let origin = Origin {
            inode: leaf.stamp.id.inode,
            born: FileTime::of_birth(&path, self.disk).unwrap_or(leaf.stamp.modified_at),
        };
        self.found.differences.push(Difference {
            path,
            before: Snapshot::Absent,
            after: leaf.snapshot.clone(),
            origin: Some(origin),
        });
    }

    pub fn gone(&mut self, path: PathBuf, node: Node) {
        match self.gone_below(&path, node) {
            Some(Snapshot::Absent) => {}
            Some(before) => self.differs(path, before, Snapshot::Absent),
            None => self.say(format!(
                "{} is gone. It was left out, so it has no copy.",
                quoted(&path)
            )),
        }
    }

    /// All that was below it is gone. Returns what it was itself, unless it was left out.
    pub fn gone_below(&mut self, path: &Path, node: Node) -> Option<Snapshot> {
        match node {
            Node::Absent => Some(Snapshot::Absent),
            Node::Ignored | Node::IgnoredFile(_) | Node::Unseen => None,
            Node::Leaf(leaf) => {
                self.scan.scratch.release(&leaf.snapshot);
                self.found.vanished.push(leaf.stamp.id.inode);
                Some(leaf.snapshot)
            }
            Node::Folder(folder) => {
                for child in folder.children {
                    self.gone(path.join(&child.name), child.node);
                }
                Some(Snapshot::Folder { mode: folder.mode })
            }
        }
    }

    pub fn ignored(&mut self, path: &Path, node: Node) {
        if matches!(node, Node::Leaf(_) | Node::Folder(_)) {
            self.say(format!("{} is left out, since it is now ignored.", quoted(path)));
        }
        self.forget(node);
    }

    pub fn unlisted(&mut self, path: &Path, folder: &mut FolderNode, error: &io::Error) {
        let children = mem::take(&mut folder.children);
        folder.listing = Listing::Unknown;
        self.log(path, Update::of_folder(folder));
        let is_gone = error.kind() == io::ErrorKind::NotFound;
        if !is_gone {
            self.say(unreadable(path, error));
        }
        for child in children {
            if is_gone {
                self.gone(path.join(&child.name), child.node);
            } else {
                self.forget(child.node);
            }
        }
    }

    pub fn unseen(&mut self, path: &Path, node: &mut Node, error: &io::Error) {
        self.say(unreadable(path, error));
        self.forget(mem::replace(node, Node::Unseen));
    }

    pub fn forget(&self, node: Node) {
        match node {
            Node::Absent | Node::Ignored | Node::IgnoredFile(_) | Node::Unseen => {}
            Node::Leaf(leaf) => self.scan.scratch.release(&leaf.snapshot),
            Node::Folder(folder) => {
                for child in folder.children {
                    self.forget(child.node);
                }
            }
        }
    }
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    format!("{} is left out, since it could not be read: {error}.", quoted(path))
}
