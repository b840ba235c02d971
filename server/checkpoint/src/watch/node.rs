//! What a tree remembers of each name.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;

use omp_acp_base::disk::Stamp;
use serde::{Deserialize, Serialize};

use super::git_rules::{IgnoreFile, OuterRules};
use super::snapshot::Snapshot;

pub enum Node {
    /// A name that is new, or has just gone.
    Absent,
    /// Remembered, so that it does not seem to be created when it stops being ignored.
    Ignored,
    /// The same, for a plain file. Its stamp tells when it is overwritten.
    IgnoredFile(Stamp),
    /// Not even its stamp could be had.
    Unseen,
    Leaf(Leaf),
    Folder(Box<FolderNode>),
}

/// Anything but a folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct Leaf {
    pub stamp: Stamp,
    /// The stamp does not prove that the bytes are the same.
    pub is_racy: bool,
    pub snapshot: Snapshot,
}

#[derive(Default)]
pub struct FolderNode {
    pub mode: u32,
    /// In the order of their names.
    pub children: Vec<Child>,
    pub listing: Listing,
    /// It is ignored, but for some tracked files.
    pub is_ignored: bool,
    pub ignore_file: Option<IgnoreFile>,
    /// Of a root, and of the top of a repository.
    pub outer_rules: Option<Arc<OuterRules>>,
}

/// How well a folder's names are known.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Listing {
    /// Not at all, so nothing that is found in it counts as created.
    #[default]
    Unknown,
    /// A name that is not among the children was absent, but it must be listed again.
    Outdated,
    /// While the folder has this stamp, it has the same names.
    AsOf(Stamp),
}

pub struct Child {
    pub name: OsString,
    pub node: Node,
}

impl FolderNode {
    pub fn has(&self, name: &str) -> bool {
        self.position(name.as_ref()).is_ok()
    }

    /// Whether a file or a link is watched at this path below the folder.
    pub fn watches(&self, path: &Path) -> bool {
        let mut names = path.iter();
        let Some(Ok(position)) = names.next().map(|name| self.position(name)) else {
            return false;
        };
        match &self.children[position].node {
            Node::Leaf(_) => true,
            Node::Folder(folder) => folder.watches(names.as_path()),
            Node::Absent | Node::Ignored | Node::IgnoredFile(_) | Node::Unseen => false,
        }
    }

    /// Adds the name if it is new.
    pub fn child(&mut self, name: &OsStr) -> &mut Child {
        let position = self.position(name).unwrap_or_else(|position| {
            self.children.insert(position, Child::new(name.to_owned()));
            position
        });
        &mut self.children[position]
    }

    /// Returns the children that are not among these names.
    pub fn set_names(&mut self, mut names: Vec<OsString>) -> Vec<Child> {
        names.sort_unstable();
        names.dedup();
        let mut gone = Vec::new();
        let children = std::mem::replace(&mut self.children, Vec::with_capacity(names.len()));
        let mut old = children.into_iter().peekable();
        for name in names {
            while let Some(child) = old.next_if(|child| child.name < name) {
                gone.push(child);
            }
            let known = old.next_if(|child| child.name == name);
            self.children.push(known.unwrap_or_else(|| Child::new(name)));
        }
        gone.extend(old);
        gone
    }

    fn position(&self, name: &OsStr) -> Result<usize, usize> {
        self.children.binary_search_by(|child| child.name.as_os_str().cmp(name))
    }
}

impl Child {
    fn new(name: OsString) -> Self {
        Self {
            name,
            node: Node::Absent,
        }
    }
}
