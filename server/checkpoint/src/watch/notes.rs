//! Turns what leaves a tree into findings.

use std::mem;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::held::Held;
use super::node::{Folder, Leaf, Node, join};
use super::quoted;
use super::scan::{Difference, Findings, Origin, Scan};
use super::stat::birth;

pub struct Notes<'a> {
    pub scan: &'a Scan<'a>,
    pub found: &'a mut Findings,
}

impl Notes<'_> {
    pub fn say(&mut self, sentence: String) {
        if self.found.left_out.last() != Some(&sentence) {
            self.found.left_out.push(sentence);
        }
    }

    pub fn differs(&mut self, path: PathBuf, before: Held, after: Held) {
        self.found.differences.push(Difference {
            path,
            before,
            after,
            origin: None,
        });
    }

    pub fn appeared(&mut self, path: PathBuf, leaf: &Leaf) {
        let origin = Origin {
            inode: leaf.stat.inode,
            born: birth(&path).unwrap_or(leaf.stat.modified),
        };
        self.found.differences.push(Difference {
            path,
            before: Held::Absent,
            after: leaf.held.clone(),
            origin: Some(origin),
        });
    }

    pub fn gone(&mut self, path: PathBuf, node: Node) {
        match self.dissolve(&path, node) {
            Some(Held::Absent) => {}
            Some(before) => self.differs(path, before, Held::Absent),
            None => self.say(format!(
                "{} is gone. It was left out, so it has no copy.",
                quoted(&path)
            )),
        }
    }

    /// All that was below it is gone. Returns what it was itself, unless it was left out.
    pub fn dissolve(&mut self, path: &Path, node: Node) -> Option<Held> {
        match node {
            Node::Absent => Some(Held::Absent),
            Node::Ignored | Node::Unseen => None,
            Node::Leaf(leaf) => {
                self.scan.scratch.release(&leaf.held);
                self.found.vanished.push(leaf.stat.inode);
                Some(leaf.held)
            }
            Node::Folder(folder) => {
                for child in folder.children {
                    self.gone(join(path, &child.name), child.node);
                }
                Some(Held::Folder { mode: folder.mode })
            }
        }
    }

    pub fn ignored(&mut self, path: &Path, node: Node) {
        if matches!(node, Node::Leaf(_) | Node::Folder(_)) {
            self.say(format!("{} is left out, since it is now ignored.", quoted(path)));
        }
        self.forget(node);
    }

    pub fn unlisted(&mut self, path: &Path, folder: &mut Folder, error: Errno) {
        let children = mem::take(&mut folder.children);
        folder.listed = None;
        folder.is_known = false;
        if error != Errno::NOENT {
            self.say(unreadable(path, error));
        }
        for child in children {
            if error == Errno::NOENT {
                self.gone(join(path, &child.name), child.node);
            } else {
                self.forget(child.node);
            }
        }
    }

    pub fn unseen(&mut self, path: &Path, node: &mut Node, error: Errno) {
        self.say(unreadable(path, error));
        self.forget(mem::replace(node, Node::Unseen));
    }

    pub fn forget(&self, node: Node) {
        match node {
            Node::Absent | Node::Ignored | Node::Unseen => {}
            Node::Leaf(leaf) => self.scan.scratch.release(&leaf.held),
            Node::Folder(folder) => {
                for child in folder.children {
                    self.forget(child.node);
                }
            }
        }
    }
}

fn unreadable(path: &Path, error: Errno) -> String {
    format!("{} is left out, since it could not be read: {error}.", quoted(path))
}
