//! What a tree remembers of each name.

use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::held::Held;
use super::rules::{IgnoreFile, Surroundings};
use super::stat::Stat;

pub enum Node {
    /// A name that is new, or has just gone.
    Absent,
    /// Remembered, so that it does not seem to be created when it stops being ignored.
    Ignored,
    /// Not even its stat could be had.
    Unseen,
    Leaf(Leaf),
    Folder(Box<Folder>),
}

/// Anything but a folder.
pub struct Leaf {
    pub stat: Stat,
    /// The stat does not prove that the bytes are the same.
    pub is_racy: bool,
    pub held: Held,
}

#[derive(Default)]
pub struct Folder {
    pub mode: u32,
    /// In the order of their names.
    pub children: Vec<Child>,
    /// Whether a name that is not among the children was absent. Until then nothing in it counts as created.
    pub is_known: bool,
    /// While the folder has this stat, it has the same names.
    pub listed: Option<Stat>,
    /// It is ignored, but for some tracked files.
    pub is_ignored: bool,
    pub ignore_file: Option<IgnoreFile>,
    /// Of a root, and of the top of a repository.
    pub surroundings: Option<Arc<Surroundings>>,
}

pub struct Child {
    pub name: CString,
    pub node: Node,
}

impl Folder {
    pub fn has(&self, name: &CStr) -> bool {
        self.position(name).is_ok()
    }

    /// Whether a file or a link is watched at this path below the folder.
    pub fn watches(&self, path: &Path) -> bool {
        let mut names = path.iter();
        let Some(Ok(name)) = names.next().map(|name| CString::new(name.as_bytes())) else {
            return false;
        };
        let Ok(position) = self.position(&name) else {
            return false;
        };
        match &self.children[position].node {
            Node::Leaf(_) => true,
            Node::Folder(folder) => folder.watches(names.as_path()),
            Node::Absent | Node::Ignored | Node::Unseen => false,
        }
    }

    /// Adds the name if it is new.
    pub fn child(&mut self, name: &CStr) -> &mut Child {
        let position = self.position(name).unwrap_or_else(|position| {
            self.children.insert(position, Child::new(name.to_owned()));
            position
        });
        &mut self.children[position]
    }

    /// Returns the children that are not among these names.
    pub fn set_names(&mut self, mut names: Vec<CString>) -> Vec<Child> {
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

    fn position(&self, name: &CStr) -> Result<usize, usize> {
        self.children.binary_search_by(|child| child.name.as_c_str().cmp(name))
    }
}

impl Child {
    fn new(name: CString) -> Self {
        Self {
            name,
            node: Node::Absent,
        }
    }
}

pub fn join(folder: &Path, name: &CStr) -> PathBuf {
    folder.join(OsStr::from_bytes(name.to_bytes()))
}
