//! Compares one folder with what the tree has of it.

use std::ffi::{CStr, CString, OsString};
use std::mem;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use omp_acp_policy::limits;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::held::{Bytes, Held};
use super::node::{Child, Folder, Leaf, Node, join};
use super::notes::Notes;
use super::rules::{IgnoreFile, Rules, Surroundings, is_git_directory};
use super::scan::{Findings, Pending, Scan};
use super::stat::{Stat, open_file};
use super::{mebibytes, quoted};
use crate::Uncopied;

/// Returns the folders below it.
pub fn visit<'a>(scan: &Scan, pending: Pending<'a>, found: &mut Findings) -> Vec<Pending<'a>> {
    let folder = pending.folder;
    let mut notes = Notes { scan, found };
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let descriptor = match rustix::fs::open(&pending.path, flags, Mode::empty()) {
        Ok(descriptor) => descriptor,
        Err(error) => {
            notes.unlisted(&pending.path, folder, error);
            return Vec::new();
        }
    };
    let mut visit = Visit {
        scan,
        notes,
        path: &pending.path,
        descriptor,
        rules: pending.rules,
        have_rules_changed: pending.have_rules_changed,
        have_names_changed: false,
        is_known: folder.is_known,
        is_ignored: folder.is_ignored,
    };
    if let Some(only) = scan.only {
        return visit.toward(only, folder).into_iter().collect();
    }
    if let Err(error) = visit.list(folder) {
        visit.notes.unlisted(&pending.path, folder, error);
        return Vec::new();
    }
    visit.refresh_rules(folder);
    visit.take_rules(folder);
    for child in &mut folder.children {
        visit.update(child);
    }
    folder.is_known = true;
    let children = folder.children.iter_mut();
    children.filter_map(|child| visit.below(child)).collect()
}

#[expect(clippy::struct_excessive_bools, reason = "each holds or not, whatever the others do")]
struct Visit<'a> {
    scan: &'a Scan<'a>,
    notes: Notes<'a>,
    path: &'a Path,
    descriptor: OwnedFd,
    rules: Rules,
    have_rules_changed: bool,
    have_names_changed: bool,
    is_known: bool,
    is_ignored: bool,
}

impl Visit<'_> {
    /// Looks only at the child that leads to `path`, by the rules of the last whole scan.
    fn toward<'a>(&mut self, path: &Path, folder: &'a mut Folder) -> Option<Pending<'a>> {
        let name = path.strip_prefix(self.path).ok()?.iter().next()?;
        let name = CString::new(name.as_bytes()).ok()?;
        self.take_rules(folder);
        self.have_names_changed = true;
        let child = folder.child(&name);
        self.update(child);
        self.below(child)
    }

    fn below<'a>(&self, child: &'a mut Child) -> Option<Pending<'a>> {
        let Node::Folder(folder) = &mut child.node else {
            return None;
        };
        Some(Pending {
            path: join(self.path, &child.name),
            folder,
            rules: self.rules.clone(),
            have_rules_changed: self.have_rules_changed,
        })
    }

    fn list(&mut self, folder: &mut Folder) -> Result<(), Errno> {
        let stat = Stat::from(rustix::fs::fstat(&self.descriptor)?);
        if folder.listed != Some(stat) {
            let mut names = Vec::new();
            for entry in Dir::read_from(&self.descriptor)?.take(limits::WATCHED_ENTRIES + 3) {
                let entry = entry?;
                if entry.file_name() != c"." && entry.file_name() != c".." {
                    names.push(entry.file_name().to_owned());
                }
            }
            for child in folder.set_names(names) {
                self.notes.gone(join(self.path, &child.name), child.node);
            }
            self.have_names_changed = true;
            folder.listed = if stat.is_racy(self.scan.began) {
                None
            } else {
                Some(stat)
            };
        }
        self.scan.entries.fetch_add(folder.children.len(), Relaxed);
        Ok(())
    }

    fn refresh_rules(&mut self, folder: &mut Folder) {
        if self.path == self.scan.root || folder.has(c".git") {
            let known = folder.surroundings.as_ref();
            if !known.is_some_and(|known| known.is_current(self.path)) {
                folder.surroundings = Some(Arc::new(Surroundings::read(self.path, self.scan.home)));
                self.have_rules_changed = true;
            }
        } else if folder.surroundings.take().is_some() {
            self.have_rules_changed = true;
        }
        if folder.has(c".gitignore") {
            if !folder.ignore_file.as_ref().is_some_and(IgnoreFile::is_current) {
                folder.ignore_file = Some(IgnoreFile::read(self.path));
                self.have_rules_changed = true;
            }
        } else if folder.ignore_file.take().is_some() {
            self.have_rules_changed = true;
        }
    }

    fn take_rules(&mut self, folder: &Folder) {
        if let Some(surroundings) = &folder.surroundings {
            self.rules = Rules::new(surroundings);
        }
        if let Some(file) = &folder.ignore_file {
            self.rules.add(file);
        }
    }

    fn update(&mut self, child: &mut Child) {
        let is_in_doubt = self.have_rules_changed || self.have_names_changed;
        if matches!(child.node, Node::Ignored) && !is_in_doubt {
            return;
        }
        let name = child.name.as_c_str();
        let stat = match rustix::fs::statat(&self.descriptor, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) => Stat::from(stat),
            Err(Errno::NOENT) => {
                let node = mem::replace(&mut child.node, Node::Absent);
                return self.notes.gone(join(self.path, name), node);
            }
            Err(error) => return self.notes.unseen(&join(self.path, name), &mut child.node, error),
        };
        // Nearly every file ends here.
        if !self.have_rules_changed && matches!(&child.node, Node::Leaf(leaf) if is_settled(leaf, &stat)) {
            return;
        }
        let path = join(self.path, name);
        let is_ignored = match &child.node {
            Node::Folder(folder) if !is_in_doubt => folder.is_ignored,
            _ => self.ignores(&path, &stat),
        };
        let is_foreign = name == c".git" || path == self.scan.store;
        if is_foreign || (is_ignored && !self.rules.tracks(&path)) {
            let node = mem::replace(&mut child.node, Node::Ignored);
            return self.notes.ignored(&path, node);
        }
        if stat.kind == FileType::Directory && may_be_git_directory(&child.node, &stat) && is_git_directory(&path) {
            let node = mem::replace(&mut child.node, Node::Ignored);
            if self.is_known && !matches!(node, Node::Ignored) {
                self.notes
                    .say(format!("{} is left out, since it is a git directory.", quoted(&path)));
            }
            return self.notes.forget(node);
        }
        if stat.kind == FileType::Directory {
            self.update_folder(path, &mut child.node, stat.mode, is_ignored);
        } else {
            self.update_leaf(name, path, &mut child.node, stat);
        }
    }

    fn ignores(&self, path: &Path, stat: &Stat) -> bool {
        let is_folder = stat.kind == FileType::Directory;
        if self.is_ignored || self.rules.ignores(path, is_folder) {
            return true;
        }
        is_folder && (path.ends_with("node_modules") || rustix::fs::lstat(path.join("CACHEDIR.TAG")).is_ok())
    }

    fn update_folder(&mut self, path: PathBuf, node: &mut Node, mode: u32, is_ignored: bool) {
        let after = Held::Folder { mode };
        if let Node::Folder(folder) = node {
            if folder.mode != mode {
                self.notes.differs(path, Held::Folder { mode: folder.mode }, after);
                folder.mode = mode;
            }
            self.have_rules_changed |= folder.is_ignored != is_ignored;
            folder.is_ignored = is_ignored;
            return;
        }
        let before = self.take(&path, node);
        *node = Node::Folder(Box::new(Folder {
            mode,
            is_ignored,
            is_known: before.is_some(),
            ..Folder::default()
        }));
        if let Some(before) = before {
            self.notes.differs(path, before, after);
        }
    }

    fn update_leaf(&mut self, name: &CStr, path: PathBuf, node: &mut Node, stat: Stat) {
        let mut is_same = false;
        if let Node::Leaf(leaf) = node {
            is_same = self.is_same(name, leaf, &stat);
            if is_same && !needs_copy(&leaf.held) {
                leaf.stat = stat;
                leaf.is_racy = stat.is_racy(self.scan.began);
                return;
            }
        }
        let before = self.take(&path, node);
        let leaf = self.read_leaf(name, &path, stat);
        let is_change = !is_same || leaf.stat != stat;
        match before {
            Some(Held::Absent) => self.notes.appeared(path, &leaf),
            Some(before) if is_change => self.notes.differs(path, before, leaf.held.clone()),
            _ => {}
        }
        *node = Node::Leaf(leaf);
    }

    /// What was at a path, or `None` if that is not known.
    fn take(&mut self, path: &Path, node: &mut Node) -> Option<Held> {
        match mem::replace(node, Node::Absent) {
            Node::Absent if !self.is_known => None,
            node => self.notes.dissolve(path, node),
        }
    }

    fn is_same(&self, name: &CStr, leaf: &Leaf, stat: &Stat) -> bool {
        let has_same_stat = leaf.stat == *stat;
        if has_same_stat && !leaf.is_racy {
            return true;
        }
        match &leaf.held {
            Held::File { bytes, mode } if stat.kind == FileType::RegularFile && *mode == stat.mode => {
                let opened = open_file(&self.descriptor, name);
                let equals = opened.and_then(|(file, stat)| bytes.equals(&file, stat.size, self.scan.scratch));
                equals.unwrap_or(false)
            }
            Held::Link(target) => self.link_target(name).is_some_and(|now| now == *target),
            Held::Uncopied(Uncopied::Special) => leaf.stat.kind == stat.kind,
            Held::Uncopied(_) => has_same_stat,
            _ => false,
        }
    }

    fn read_leaf(&mut self, name: &CStr, path: &Path, mut stat: Stat) -> Leaf {
        let held = match stat.kind {
            FileType::RegularFile => match self.read_file(name, path, &mut stat) {
                Ok(bytes) => Held::File { bytes, mode: stat.mode },
                Err(why) => Held::Uncopied(why),
            },
            FileType::Symlink => match self.link_target(name) {
                Some(target) => Held::Link(target),
                None => Held::Uncopied(Uncopied::Unreadable),
            },
            _ => Held::Uncopied(Uncopied::Special),
        };
        Leaf {
            stat,
            is_racy: stat.is_racy(self.scan.began),
            held,
        }
    }

    /// `stat` becomes that of the file that was read.
    fn read_file(&mut self, name: &CStr, path: &Path, stat: &mut Stat) -> Result<Bytes, Uncopied> {
        if let Some(blob) = self.rules.borrow(path, stat) {
            return Ok(Bytes::Borrowed(blob));
        }
        let (file, opened) = open_file(&self.descriptor, name).map_err(|_| Uncopied::Unreadable)?;
        *stat = opened;
        if stat.size > limits::CHECKPOINT_FILE_BYTES {
            return Err(Uncopied::TooLarge);
        }
        if !self.scan.scratch.has_room(stat.size) {
            self.notes.say(format!(
                "Some files in {} have no copy: there is room for {}, and half of that for large files.",
                quoted(self.scan.root),
                mebibytes(limits::WATCHED_BYTES)
            ));
            return Err(Uncopied::Lost);
        }
        self.scan.scratch.copy(&file, stat.size).map_err(|error| {
            let root = quoted(self.scan.root);
            self.notes.say(format!("Some files in {root} have no copy: {error}."));
            Uncopied::Lost
        })
    }

    fn link_target(&self, name: &CStr) -> Option<PathBuf> {
        let target = rustix::fs::readlinkat(&self.descriptor, name, Vec::new()).ok()?;
        Some(OsString::from_vec(target.into_bytes()).into())
    }
}

/// Spares nearly every folder a look.
fn may_be_git_directory(node: &Node, stat: &Stat) -> bool {
    match node {
        Node::Folder(folder) => folder.listed != Some(*stat) || folder.has(c"HEAD"),
        _ => true,
    }
}

fn is_settled(leaf: &Leaf, stat: &Stat) -> bool {
    leaf.stat == *stat && !leaf.is_racy && !has_failed(&leaf.held)
}

/// Git may prune a blob once its index has let go of it.
fn needs_copy(held: &Held) -> bool {
    match held {
        Held::File { bytes, .. } => matches!(bytes, Bytes::Borrowed(_)),
        _ => has_failed(held),
    }
}

fn has_failed(held: &Held) -> bool {
    matches!(held, Held::Uncopied(Uncopied::Lost | Uncopied::Unreadable))
}
