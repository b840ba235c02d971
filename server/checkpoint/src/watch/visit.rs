//! Compares one folder with what the tree has of it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, mem};

use omp_acp_base::disk::{Disk, Stamp};
use omp_acp_base::folder::Folder;
use omp_acp_base::repository::is_git_directory;
use omp_acp_policy::limits;
use rustix::fs::FileType;

use super::git_rules::{GitRules, IgnoreFile, OuterRules};
use super::node::{Child, FolderNode, Leaf, Listing, Node};
use super::recorder::Recorder;
use super::scan::{Findings, Pending, Scan};
use super::snapshot::{Bytes, Snapshot};
use super::tree_log::{Outline, Update};
use super::{mebibytes, quoted};
use crate::Uncopied;

/// Returns the folders below it.
pub fn visit<'a>(scan: &Scan, pending: Pending<'a>, found: &mut Findings, disk: Disk) -> Vec<Pending<'a>> {
    let folder = pending.folder;
    let mut recorder = Recorder { scan, found, disk };
    let opened = match Folder::open(&pending.path, disk) {
        Ok(opened) => opened,
        Err(error) => {
            recorder.unlisted(&pending.path, folder, &error);
            return Vec::new();
        }
    };
    let mut visit = Visit {
        scan,
        recorder,
        path: &pending.path,
        opened,
        disk,
        rules: pending.rules,
        have_rules_changed: pending.have_rules_changed,
        have_names_changed: false,
        is_known: folder.listing != Listing::Unknown,
        is_ignored: folder.is_ignored,
    };
    if let Some(only) = scan.only {
        return visit.toward(only, folder).into_iter().collect();
    }
    if let Err(error) = visit.list(folder) {
        visit.recorder.unlisted(&pending.path, folder, &error);
        return Vec::new();
    }
    visit.refresh_rules(folder);
    visit.take_rules(folder);
    for child in &mut folder.children {
        visit.update(child);
    }
    let children = folder.children.iter_mut();
    children.filter_map(|child| visit.below(child)).collect()
}

#[expect(clippy::struct_excessive_bools, reason = "each holds or not, whatever the others do")]
struct Visit<'a> {
    scan: &'a Scan<'a>,
    recorder: Recorder<'a>,
    path: &'a Path,
    opened: Folder,
    disk: Disk,
    rules: GitRules,
    have_rules_changed: bool,
    have_names_changed: bool,
    is_known: bool,
    is_ignored: bool,
}

impl Visit<'_> {
    /// Looks only at the child that leads to `path`, by the rules of the last whole scan.
    fn toward<'a>(&mut self, path: &Path, folder: &'a mut FolderNode) -> Option<Pending<'a>> {
        let name = path.strip_prefix(self.path).ok()?.iter().next()?;
        self.take_rules(folder);
        self.have_names_changed = true;
        let child = folder.child(name);
        self.update(child);
        self.below(child)
    }

    fn below<'a>(&self, child: &'a mut Child) -> Option<Pending<'a>> {
        let Node::Folder(folder) = &mut child.node else {
            return None;
        };
        Some(Pending {
            path: self.path.join(&child.name),
            folder,
            rules: self.rules.clone(),
            have_rules_changed: self.have_rules_changed,
        })
    }

    fn list(&mut self, folder: &mut FolderNode) -> io::Result<()> {
        let stamp = self.opened.stamp()?;
        if folder.listing != Listing::AsOf(stamp) {
            let names = self.opened.names(limits::WATCHED_ENTRIES + 1)?;
            for child in folder.set_names(names) {
                let path = self.path.join(&child.name);
                self.recorder.log(&path, Update::Absent);
                self.recorder.gone(path, child.node);
            }
            self.have_names_changed = true;
            folder.listing = if stamp.is_racy(self.scan.began) {
                Listing::Outdated
            } else {
                Listing::AsOf(stamp)
            };
            if !self.is_known {
                self.recorder.log(self.path, Update::of_folder(folder));
            }
        }
        self.scan.entries.fetch_add(folder.children.len(), Relaxed);
        Ok(())
    }

    fn refresh_rules(&mut self, folder: &mut FolderNode) {
        if self.path == self.scan.root || folder.has(".git") {
            let known = folder.outer_rules.as_ref();
            if !known.is_some_and(|known| known.is_current(self.path, self.scan.home, self.disk)) {
                folder.outer_rules = Some(Arc::new(OuterRules::read(self.path, self.scan.home, self.disk)));
                self.have_rules_changed = true;
            }
        } else if folder.outer_rules.take().is_some() {
            self.have_rules_changed = true;
        }
        if folder.has(".gitignore") {
            if !folder
                .ignore_file
                .as_ref()
                .is_some_and(|file| file.is_current(self.disk))
            {
                folder.ignore_file = Some(IgnoreFile::read(self.path, self.disk));
                self.have_rules_changed = true;
            }
        } else if folder.ignore_file.take().is_some() {
            self.have_rules_changed = true;
        }
    }

    fn take_rules(&mut self, folder: &FolderNode) {
        if let Some(outer_rules) = &folder.outer_rules {
            self.rules = GitRules::new(outer_rules);
        }
        if let Some(file) = &folder.ignore_file {
            self.rules.add(file);
        }
    }

    fn update(&mut self, child: &mut Child) {
        let outline = Outline::of(&child.node);
        self.compare(child);
        if Outline::of(&child.node) != outline {
            self.recorder.log(&self.path.join(&child.name), Update::of(&child.node));
        }
    }

    fn compare(&mut self, child: &mut Child) {
        let is_in_doubt = self.have_rules_changed || self.have_names_changed;
        if matches!(child.node, Node::Ignored) && !is_in_doubt {
            return;
        }
        let name = child.name.as_os_str();
        let stamp = match self.opened.stamp_of(name) {
            Ok(stamp) => stamp,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let node = mem::replace(&mut child.node, Node::Absent);
                return self.recorder.gone(self.path.join(name), node);
            }
            Err(error) => return self.recorder.unseen(&self.path.join(name), &mut child.node, &error),
        };
        // Nearly every file ends here.
        if !self.have_rules_changed && matches!(&child.node, Node::Leaf(leaf) if is_settled(leaf, &stamp)) {
            return;
        }
        if !is_in_doubt && matches!(child.node, Node::IgnoredFile(known) if known == stamp) {
            return;
        }
        let path = self.path.join(name);
        let is_ignored = match &child.node {
            Node::Folder(folder) if !is_in_doubt => folder.is_ignored,
            _ => self.ignores(&path, &stamp),
        };
        let is_foreign = name == ".git" || path == self.scan.store;
        if is_foreign || (is_ignored && !self.rules.tracks(&path)) {
            let is_file = !is_foreign && stamp.kind == FileType::RegularFile;
            let node = mem::replace(
                &mut child.node,
                if is_file {
                    Node::IgnoredFile(stamp)
                } else {
                    Node::Ignored
                },
            );
            if matches!(node, Node::IgnoredFile(known) if known.modified_at != stamp.modified_at || known.size != stamp.size)
            {
                self.recorder.found.overwritten.push(path.clone());
            }
            return self.recorder.ignored(&path, node);
        }
        if stamp.kind == FileType::Directory
            && may_be_git_directory(&child.node, &stamp)
            && is_git_directory(&path, self.disk)
        {
            let node = mem::replace(&mut child.node, Node::Ignored);
            if self.is_known && !matches!(node, Node::Ignored) {
                self.recorder
                    .say(format!("{} is left out, since it is a git directory.", quoted(&path)));
            }
            return self.recorder.forget(node);
        }
        if stamp.kind == FileType::Directory {
            self.update_folder(path, &mut child.node, stamp.mode, is_ignored);
        } else {
            self.update_leaf(name, path, &mut child.node, stamp);
        }
    }

    fn ignores(&self, path: &Path, stamp: &Stamp) -> bool {
        let is_folder = stamp.kind == FileType::Directory;
        if self.is_ignored || self.rules.ignores(path, is_folder) {
            return true;
        }
        is_folder && (path.ends_with("node_modules") || Stamp::at(&path.join("CACHEDIR.TAG"), self.disk).is_ok())
    }

    fn update_folder(&mut self, path: PathBuf, node: &mut Node, mode: u32, is_ignored: bool) {
        let after = Snapshot::Folder { mode };
        if let Node::Folder(folder) = node {
            if folder.mode != mode {
                self.recorder
                    .differs(path, Snapshot::Folder { mode: folder.mode }, after);
                folder.mode = mode;
            }
            self.have_rules_changed |= folder.is_ignored != is_ignored;
            folder.is_ignored = is_ignored;
            return;
        }
        let before = self.take(&path, node);
        let listing = match before {
            Some(_) => Listing::Outdated,
            None => Listing::Unknown,
        };
        *node = Node::Folder(Box::new(FolderNode {
            mode,
            listing,
            is_ignored,
            ..FolderNode::default()
        }));
        if let Some(before) = before {
            self.recorder.differs(path, before, after);
        }
    }

    fn update_leaf(&mut self, name: &OsStr, path: PathBuf, node: &mut Node, stamp: Stamp) {
        let mut is_same = false;
        if let Node::Leaf(leaf) = node {
            is_same = self.is_same(name, leaf, &stamp);
            if is_same && !needs_copy(&leaf.snapshot) {
                leaf.stamp = stamp;
                leaf.is_racy = stamp.is_racy(self.scan.began);
                return;
            }
        }
        let before = self.take(&path, node);
        let leaf = self.read_leaf(name, &path, stamp);
        let is_change = !is_same || leaf.stamp != stamp;
        match before {
            Some(Snapshot::Absent) => self.recorder.appeared(path, &leaf),
            Some(before) if is_change => self.recorder.differs(path, before, leaf.snapshot.clone()),
            _ => {}
        }
        *node = Node::Leaf(leaf);
    }

    /// What was at a path, or `None` if that is not known.
    fn take(&mut self, path: &Path, node: &mut Node) -> Option<Snapshot> {
        match mem::replace(node, Node::Absent) {
            Node::Absent if !self.is_known => None,
            node => self.recorder.gone_below(path, node),
        }
    }

    fn is_same(&self, name: &OsStr, leaf: &Leaf, stamp: &Stamp) -> bool {
        let has_same_stamp = leaf.stamp == *stamp;
        if has_same_stamp && !leaf.is_racy {
            return true;
        }
        match &leaf.snapshot {
            Snapshot::File { bytes, mode } if stamp.kind == FileType::RegularFile && *mode == stamp.mode => {
                let opened = self.opened.file(name);
                let equals = opened.and_then(|(file, stamp)| bytes.equals(&file, stamp.size, self.scan.scratch));
                equals.unwrap_or(false)
            }
            Snapshot::Link(target) => self.opened.link_target(name).is_ok_and(|now| now == *target),
            Snapshot::Uncopied(Uncopied::Special) => leaf.stamp.kind == stamp.kind,
            Snapshot::Uncopied(_) => has_same_stamp,
            _ => false,
        }
    }

    fn read_leaf(&mut self, name: &OsStr, path: &Path, mut stamp: Stamp) -> Leaf {
        let snapshot = match stamp.kind {
            FileType::RegularFile => match self.read_file(name, path, &mut stamp) {
                Ok(bytes) => Snapshot::File {
                    bytes,
                    mode: stamp.mode,
                },
                Err(why) => Snapshot::Uncopied(why),
            },
            FileType::Symlink => match self.opened.link_target(name) {
                Ok(target) => Snapshot::Link(target),
                Err(_) => Snapshot::Uncopied(Uncopied::Unreadable),
            },
            _ => Snapshot::Uncopied(Uncopied::Special),
        };
        Leaf {
            stamp,
            is_racy: stamp.is_racy(self.scan.began),
            snapshot,
        }
    }

    /// `stamp` becomes that of the file that was read.
    fn read_file(&mut self, name: &OsStr, path: &Path, stamp: &mut Stamp) -> Result<Bytes, Uncopied> {
        if let Some(blob) = self.rules.borrow(path, stamp) {
            return Ok(Bytes::Borrowed(blob));
        }
        let (file, opened) = self.opened.file(name).map_err(|_| Uncopied::Unreadable)?;
        *stamp = opened;
        if stamp.size > limits::CHECKPOINT_FILE_BYTES {
            return Err(Uncopied::TooLarge);
        }
        if !self.scan.scratch.has_room(stamp.size) {
            self.recorder.say(format!(
                "Some files in {} have no copy: there is room for {}, and half of that for large files.",
                quoted(self.scan.root),
                mebibytes(limits::WATCHED_BYTES)
            ));
            return Err(Uncopied::Lost);
        }
        self.scan.scratch.copy(&file, stamp.size).map_err(|error| {
            let root = quoted(self.scan.root);
            self.recorder
                .say(format!("Some files in {root} have no copy: {error}."));
            Uncopied::Lost
        })
    }
}

/// Spares nearly every folder a look.
fn may_be_git_directory(node: &Node, stamp: &Stamp) -> bool {
    match node {
        Node::Folder(folder) => folder.listing != Listing::AsOf(*stamp) || folder.has("HEAD"),
        _ => true,
    }
}

fn is_settled(leaf: &Leaf, stamp: &Stamp) -> bool {
    leaf.stamp == *stamp && !leaf.is_racy && !has_failed(&leaf.snapshot)
}

/// Git may prune a blob once its index has let go of it.
fn needs_copy(snapshot: &Snapshot) -> bool {
    match snapshot {
        Snapshot::File { bytes, .. } => matches!(bytes, Bytes::Borrowed(_)),
        _ => has_failed(snapshot),
    }
}

fn has_failed(snapshot: &Snapshot) -> bool {
    matches!(snapshot, Snapshot::Uncopied(Uncopied::Lost | Uncopied::Unreadable))
}
