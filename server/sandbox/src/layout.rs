//! Turns a view into bubblewrap's arguments, and makes the folders that they name.
//!
//! bubblewrap makes a missing mount point, and an older one follows links to do so. So each is made here if it lies in
//! a folder of the sandbox's own, where an earlier sandbox may have left anything. Elsewhere none is ever made.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::ffi::{OsStr, OsString};
use std::fs::{
    File, {self},
};
use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, about};
use omp_acp_base::store::{create_private, short_name, write_whole};
use omp_acp_policy::walls::{Content, View};

use super::folder::{open_up, remove_all};
use super::messages::Identity;

#[derive(Default)]
pub struct Layout {
    pub arguments: Vec<OsString>,
    /// What must be found at the mounts that a sandbox can write, or that lie in one.
    pub expected: Vec<(OsString, Identity)>,
}

/// What holds a mount point.
enum Ground {
    /// Memory that only bubblewrap has written.
    Fresh,
    /// A folder of the sandbox's own.
    Own { folder: PathBuf, rest: PathBuf },
    /// The machine's files. The path is that of the mount point outside.
    Real(PathBuf),
}

struct Builder<'a> {
    view: &'a View,
    folder: &'a Path,
    disk: Disk,
    layout: Layout,
    /// They are made read-only last, when all that lies in them is mounted.
    read_only_at_last: Vec<&'a Path>,
}

impl Layout {
    /// No sandbox may be running in `folder`.
    pub fn prepare(view: &View, folder: &Path, disk: Disk) -> io::Result<Self> {
        let mut builder = Builder {
            view,
            folder,
            disk,
            layout: Self::default(),
            read_only_at_last: vec![Path::new("/")],
        };
        for (at, content) in &view.pieces {
            builder.add(at, content)?;
        }
        for folder in builder.read_only_at_last.clone() {
            builder.push("--remount-ro", &[folder]);
        }
        Ok(builder.layout)
    }
}

impl<'a> Builder<'a> {
    fn add(&mut self, at: &'a Path, content: &Content) -> io::Result<()> {
        match content {
            Content::Processes => self.add_processes(at),
            Content::Devices => self.push("--dev", &[at]),
            Content::ReadOnly(source) => self.bind("--ro-bind", source, at)?,
            Content::Writable(source) => self.bind("--bind", source, at)?,
            Content::Own => {
                let own = self.own_folder("own", at)?;
                self.bind("--bind", &own, at)?;
            }
            Content::Text(text) => {
                let copy = self.stored("settings", at);
                write_whole(&copy, text.as_bytes(), self.disk)?;
                self.bind("--ro-bind", &copy, at)?;
            }
            Content::Cache => self.overlay(at)?,
            Content::Link(target) => self.link(target, at)?,
            Content::Hidden => self.hide(at),
        }
        Ok(())
    }

    fn add_processes(&mut self, at: &'a Path) {
        self.push("--proc", &[at]);
        // Root needs no capability to change the kernel's settings there.
        if rustix::process::geteuid().is_root() {
            self.read_only_at_last.push(at);
        }
    }

    fn bind(&mut self, option: &str, source: &Path, at: &Path) -> io::Result<()> {
        let Some(identity) = Identity::of(source, self.disk) else {
            return Ok(());
        };
        if !self.has_mount_point(at, source.is_dir())? {
            return Ok(());
        }
        self.push(option, &[source, at]);
        let mut holders = at.ancestors().filter_map(|folder| self.view.pieces.get(folder));
        if holders.any(|content| matches!(content, Content::Writable(_))) {
            self.layout.expected.push((at.into(), identity));
        }
        Ok(())
    }

    fn overlay(&mut self, at: &Path) -> io::Result<()> {
        if self.has_mount_point(at, true)? {
            let layer = self.own_folder("layers", at)?;
            let work = self.own_folder("work", at)?;
            self.push("--overlay-src", &[at]);
            self.push("--overlay", &[&layer, &work, at]);
        }
        Ok(())
    }

    fn link(&mut self, target: &Path, at: &Path) -> io::Result<()> {
        match self.ground(at) {
            Ground::Fresh => self.push("--symlink", &[target, at]),
            Ground::Own { folder, rest } => {
                let link = self.make_way(&folder, &rest)?;
                remove_all(&link, self.disk)?;
                std::os::unix::fs::symlink(target, &link).map_err(about(&link))?;
            }
            Ground::Real(_) => {}
        }
        Ok(())
    }

    fn hide(&mut self, at: &'a Path) {
        let outside = match self.ground(at) {
            Ground::Fresh => return,
            Ground::Own { folder, rest } => folder.join(rest),
            Ground::Real(outside) => outside,
        };
        if Identity::of(&outside, self.disk).is_none() {
            return;
        }
        if outside.is_dir() {
            self.push("--tmpfs", &[at]);
            self.read_only_at_last.push(at);
        } else {
            // No device can be opened on such a mount.
            self.push("--ro-bind", &[Path::new("/dev/null"), at]);
        }
    }

    fn has_mount_point(&self, at: &Path, is_folder: bool) -> io::Result<bool> {
        match self.ground(at) {
            Ground::Fresh => Ok(true),
            Ground::Real(outside) => Ok(Identity::of(&outside, self.disk).is_some()),
            Ground::Own { folder, rest } => {
                let point = self.make_way(&folder, &rest)?;
                if is_folder {
                    self.make_folder(&point)?;
                } else if self.disk.plain_size(&point).is_none() {
                    remove_all(&point, self.disk)?;
                    File::create_new(&point).map_err(about(&point))?;
                }
                Ok(true)
            }
        }
    }

    fn ground(&self, at: &Path) -> Ground {
        let Some((holder, content)) = self.view.around(at) else {
            return Ground::Fresh;
        };
        let rest = at.strip_prefix(holder).unwrap_or(at).to_owned();
        match content {
            Content::Own => Ground::Own {
                folder: self.stored("own", holder),
                rest,
            },
            Content::Writable(source) if source.starts_with(self.folder) => Ground::Own {
                folder: source.clone(),
                rest,
            },
            Content::ReadOnly(source) | Content::Writable(source) => Ground::Real(source.join(rest)),
            Content::Cache => Ground::Real(at.to_owned()),
            _ => Ground::Fresh,
        }
    }

    /// Makes a true folder of each step to `rest` but the last.
    fn make_way(&self, folder: &Path, rest: &Path) -> io::Result<PathBuf> {
        let mut path = folder.to_owned();
        for step in rest {
            self.make_folder(&path)?;
            path.push(step);
        }
        Ok(path)
    }

    fn make_folder(&self, path: &Path) -> io::Result<()> {
        if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            return open_up(path, self.disk);
        }
        remove_all(path, self.disk)?;
        fs::create_dir(path).map_err(about(path))
    }

    fn own_folder(&self, kind: &str, at: &Path) -> io::Result<PathBuf> {
        let path = self.stored(kind, at);
        create_private(&path, self.disk)?;
        open_up(&path, self.disk)?;
        Ok(path)
    }

    /// Where the sandbox keeps what it sees at a path.
    fn stored(&self, kind: &str, at: &Path) -> PathBuf {
        if at == self.view.home {
            return self.folder.join("home");
        }
        if at == Path::new("/tmp") {
            return self.folder.join("tmp");
        }
        let name = short_name(at.as_os_str().as_encoded_bytes());
        self.folder.join(kind).join(name)
    }

    fn push(&mut self, option: &str, paths: &[&Path]) {
        self.layout.arguments.push(option.into());
        let words = paths.iter().map(|path| OsStr::new(path).to_owned());
        self.layout.arguments.extend(words);
    }
}
