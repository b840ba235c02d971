//! Turns a view into bubblewrap's arguments, and makes the folders that they name.
//!
//! bubblewrap makes a missing mount point, and an older one follows links to do so. So each is made here if it lies in
//! a folder of the sandbox's own. Elsewhere none is ever made.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, FileId};
use omp_acp_base::folder::Folder;
use omp_acp_base::store::{create_private, write_whole};
use omp_acp_policy::mounts::{Content, View};

use super::own_files::OwnFiles;

#[derive(Default)]
pub struct Layout {
    pub arguments: Vec<OsString>,
}

/// What holds a mount point.
enum Backing {
    /// Memory that only bubblewrap has written.
    Fresh,
    /// A folder of the sandbox's own.
    Own { folder: PathBuf, rest: PathBuf },
    /// The machine's files. The path is that of the mount point outside.
    Real(PathBuf),
}

struct Builder<'a> {
    view: &'a View,
    files: &'a OwnFiles,
    has_overlays: bool,
    disk: Disk,
    layout: Layout,
    /// They are made read-only last, when all that lies in them is mounted.
    read_only_at_last: Vec<&'a Path>,
}

impl Layout {
    /// No sandbox may be running on these files.
    pub fn prepare(view: &View, files: &OwnFiles, has_overlays: bool, disk: Disk) -> io::Result<Self> {
        let mut builder = Builder {
            view,
            files,
            has_overlays,
            disk,
            layout: Self::default(),
            read_only_at_last: vec![Path::new("/")],
        };
        for (at, content) in &view.mounts {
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
            Content::Copy if self.has_overlays && at.is_dir() => self.overlay(&self.files.in_tree(at), at)?,
            Content::Copy => self.bind("--bind", &self.files.in_tree(at), at)?,
            Content::Own => {
                let own = self.own_folder("own", at)?;
                self.bind("--bind", &own, at)?;
            }
            Content::Text(text) => {
                let copy = self.stored("settings", at);
                write_whole(&copy, text.as_bytes(), self.disk)?;
                self.bind("--ro-bind", &copy, at)?;
            }
            Content::Cache => self.overlay(&self.own_folder("layers", at)?, at)?,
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
        if FileId::at_real_path(source, self.disk).is_some() && self.has_mount_point(at, source.is_dir())? {
            self.push(option, &[source, at]);
        }
        Ok(())
    }

    fn overlay(&mut self, layer: &Path, at: &Path) -> io::Result<()> {
        if self.has_mount_point(at, true)? {
            let work = self.own_folder("work", at)?;
            self.push("--overlay-src", &[at]);
            self.push("--overlay", &[layer, &work, at]);
        }
        Ok(())
    }

    fn link(&mut self, target: &Path, at: &Path) -> io::Result<()> {
        match self.backing(at) {
            Backing::Fresh => self.push("--symlink", &[target, at]),
            Backing::Own { folder, rest } => {
                Folder::open(&folder, self.disk)?.make_link(&rest, target)?;
            }
            Backing::Real(_) => {}
        }
        Ok(())
    }

    fn hide(&mut self, at: &'a Path) {
        let outside = match self.backing(at) {
            Backing::Fresh => return,
            Backing::Own { folder, rest } => folder.join(rest),
            Backing::Real(outside) => outside,
        };
        if FileId::at_real_path(&outside, self.disk).is_none() {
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
        match self.backing(at) {
            Backing::Fresh => Ok(true),
            Backing::Real(outside) => Ok(FileId::at_real_path(&outside, self.disk).is_some()),
            Backing::Own { folder, rest } => {
                let folder = Folder::open(&folder, self.disk)?;
                if is_folder {
                    folder.make_folder(rest)?;
                } else if folder.file(&rest).is_err() {
                    folder.write(rest, "")?;
                }
                Ok(true)
            }
        }
    }

    fn backing(&self, at: &Path) -> Backing {
        let Some((holder, content)) = self.view.around(at) else {
            return Backing::Fresh;
        };
        let rest = at.strip_prefix(holder).unwrap_or(at).to_owned();
        match content {
            Content::Own => Backing::Own {
                folder: self.stored("own", holder),
                rest,
            },
            Content::Copy => Backing::Own {
                folder: self.files.in_tree(holder),
                rest,
            },
            Content::ReadOnly(source) => Backing::Real(source.join(rest)),
            Content::Cache => Backing::Real(at.to_owned()),
            _ => Backing::Fresh,
        }
    }

    fn own_folder(&self, kind: &str, at: &Path) -> io::Result<PathBuf> {
        let path = self.stored(kind, at);
        create_private(&path, self.disk)?;
        Ok(path)
    }

    /// Where the sandbox keeps what it sees at a path.
    fn stored(&self, kind: &str, at: &Path) -> PathBuf {
        if at == self.view.home {
            return self.files.home();
        }
        self.files.for_mount(kind, at)
    }

    fn push(&mut self, option: &str, paths: &[&Path]) {
        self.layout.arguments.push(option.into());
        let words = paths.iter().map(|path| OsStr::new(path).to_owned());
        self.layout.arguments.extend(words);
    }
}
