//! A name in an open folder. All work on a thread's directories goes through one, so that no link is ever followed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::checkpoint::Time;
use crate::platform::inodes;

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
const OWNER_LISTS: u32 = 0o500;

/// Names one file, for as long as it exists.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity {
    pub device: u64,
    pub inode: u64,
}

/// Differs after any change of a file, or of a folder's list of names.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub identity: Identity,
    changed: (i64, i64),
}

#[derive(Clone, Copy)]
pub struct Status {
    pub kind: FileType,
    /// The permission bits.
    pub mode: u32,
    pub size: u64,
    pub has_other_names: bool,
    pub modified: (i64, i64),
    pub stamp: Stamp,
    owner: u32,
}

impl From<rustix::fs::Stat> for Status {
    #[allow(
        clippy::cast_possible_wrap,
        clippy::cast_sign_loss,
        clippy::unnecessary_cast,
        clippy::useless_conversion,
        reason = "the types of these fields differ between systems"
    )]
    fn from(raw: rustix::fs::Stat) -> Self {
        let identity = Identity {
            device: raw.st_dev as u64,
            inode: raw.st_ino,
        };
        Self {
            kind: FileType::from_raw_mode(raw.st_mode),
            mode: u32::from(raw.st_mode) & 0o777,
            size: raw.st_size.cast_unsigned(),
            has_other_names: raw.st_nlink > 1,
            modified: (raw.st_mtime, raw.st_mtime_nsec as i64),
            stamp: Stamp {
                identity,
                changed: (raw.st_ctime, raw.st_ctime_nsec as i64),
            },
            owner: raw.st_uid,
        }
    }
}

impl Status {
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Ok(rustix::fs::fstat(file)?.into())
    }

    pub fn identity(&self) -> Identity {
        self.stamp.identity
    }

    pub fn is_folder(&self) -> bool {
        self.kind == FileType::Directory
    }

    /// `None` while a further change could fall into the same tick of the clock. `started` is a time before the `stat`.
    pub fn settled_stamp(&self, started: Time) -> Option<Stamp> {
        let (seconds, nanoseconds) = self.stamp.changed;
        Time::new(seconds, nanoseconds)
            .is_surely_before(started)
            .then_some(self.stamp)
    }

    /// A folder of ours whose mode keeps us out. A sandbox can set that mode, and lift it.
    pub fn is_locked(&self) -> bool {
        self.mode & OWNER_LISTS != OWNER_LISTS && self.owner == rustix::process::geteuid().as_raw()
    }
}

#[derive(Clone, Copy)]
pub struct Spot<'a> {
    pub folder: BorrowedFd<'a>,
    pub name: &'a OsStr,
}

impl<'a> Spot<'a> {
    pub fn new(folder: &'a OwnedFd, name: &'a OsStr) -> Self {
        Self {
            folder: folder.as_fd(),
            name,
        }
    }

    /// `None` if nothing has this name.
    pub fn status(self) -> io::Result<Option<Status>> {
        match rustix::fs::statat(self.folder, self.name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(raw) => Ok(Some(raw.into())),
            Err(Errno::NOENT) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn existing(self) -> io::Result<Status> {
        self.status()?.ok_or_else(|| Errno::NOENT.into())
    }

    pub fn open_folder(self) -> io::Result<OwnedFd> {
        Ok(rustix::fs::openat(self.folder, self.name, FOLDER, Mode::empty())?)
    }

    /// Gives a folder of ours the mode that we need to list it.
    pub fn force_folder(self) -> io::Result<OwnedFd> {
        let status = self.existing()?;
        if status.is_folder() && status.is_locked() {
            inodes::add_rights(self.folder, self.name, Mode::RUSR | Mode::XUSR)?;
        }
        self.open_folder()
    }

    /// It does not wait for a pipe that has taken the file's place.
    pub fn open_file(self) -> io::Result<(File, Status)> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = rustix::fs::openat(self.folder, self.name, flags, Mode::empty())?;
        let status = Status::of(&file)?;
        if status.kind != FileType::RegularFile {
            return Err(io::Error::other("it is not a plain file"));
        }
        Ok((file.into(), status))
    }

    pub fn link_target(self) -> io::Result<OsString> {
        let target = rustix::fs::readlinkat(self.folder, self.name, Vec::new())?;
        Ok(OsStr::from_bytes(target.as_bytes()).to_owned())
    }

    pub fn make_file(self, mode: u32) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = self.with_right_to_write(|| rustix::fs::openat(self.folder, self.name, flags, Mode::RUSR))?;
        #[allow(clippy::cast_possible_truncation, reason = "a mode has 16 bits on macOS")]
        rustix::fs::fchmod(&file, Mode::from_raw_mode(mode as _))?;
        Ok(file.into())
    }

    pub fn make_link(self, target: &OsStr) -> io::Result<()> {
        self.with_right_to_write(|| rustix::fs::symlinkat(target, self.folder, self.name))
    }

    /// It may be there already.
    pub fn make_folder(self) -> io::Result<OwnedFd> {
        let mode = Mode::RWXU | Mode::RWXG | Mode::RWXO;
        match self.with_right_to_write(|| rustix::fs::mkdirat(self.folder, self.name, mode)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => self.force_folder(),
        }
    }

    pub fn rename(self, to: Spot) -> io::Result<()> {
        self.with_right_to_write(|| rustix::fs::renameat(self.folder, self.name, to.folder, to.name))
    }

    pub fn unlink(self, flags: AtFlags) -> io::Result<()> {
        self.with_right_to_write(|| rustix::fs::unlinkat(self.folder, self.name, flags))
    }

    /// A sandbox may have made the folder read-only.
    fn with_right_to_write<T>(self, change: impl Fn() -> rustix::io::Result<T>) -> io::Result<T> {
        match change() {
            Err(Errno::ACCESS) => {}
            result => return Ok(result?),
        }
        let mode = Mode::from_raw_mode(rustix::fs::fstat(self.folder)?.st_mode);
        rustix::fs::fchmod(self.folder, mode | Mode::RWXU)?;
        let result = change();
        rustix::fs::fchmod(self.folder, mode)?;
        Ok(result?)
    }
}

pub struct Entry {
    pub name: OsString,
    pub kind: FileType,
    pub inode: u64,
}

pub fn list(folder: &OwnedFd) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name == "." || name == ".." {
            continue;
        }
        let mut kind = entry.file_type();
        if kind == FileType::Unknown {
            let Some(status) = Spot::new(folder, name).status()? else {
                continue;
            };
            kind = status.kind;
        }
        entries.push(Entry {
            name: name.to_owned(),
            kind,
            inode: entry.ino(),
        });
    }
    Ok(entries)
}

pub fn is_socket_or_pipe(kind: FileType) -> bool {
    matches!(kind, FileType::Socket | FileType::Fifo)
}

/// Whether a folder was removed, or replaced by something else.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
    )
}

/// For a path whose parents no sandbox can change.
pub fn open_trusted(folder: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(folder, FOLDER, Mode::empty())?)
}

#[derive(Clone, Copy)]
pub enum MissingParent {
    Fails,
    IsMade,
}

/// A [`Spot`] that owns its folder.
pub struct Place {
    pub folder: OwnedFd,
    pub name: OsString,
}

impl Place {
    pub fn spot(&self) -> Spot<'_> {
        Spot::new(&self.folder, &self.name)
    }

    /// Goes down from `folder`, through each parent in `relative`.
    pub fn under(mut folder: OwnedFd, relative: &Path, missing: MissingParent) -> io::Result<Self> {
        for name in relative.parent().unwrap_or(relative) {
            let parent = Spot::new(&folder, name);
            folder = match missing {
                MissingParent::Fails => parent.force_folder()?,
                MissingParent::IsMade => parent.make_folder()?,
            };
        }
        let name = relative.file_name().unwrap_or(".".as_ref()).to_owned();
        Ok(Self { folder, name })
    }
}

/// The part of the file system that a sandbox can change.
pub struct Ground {
    pub directories: Vec<PathBuf>,
    pub covered: Vec<PathBuf>,
}

impl Ground {
    /// The outermost directory that holds the path, and the rest of the path.
    pub fn split<'a>(&self, path: &'a Path) -> io::Result<(&Path, &'a Path)> {
        let holding = self.directories.iter().filter(|directory| path.starts_with(directory));
        let outermost = holding.min().ok_or(io::ErrorKind::NotFound)?;
        Ok((outermost, path.strip_prefix(outermost).map_err(io::Error::other)?))
    }

    /// Whether the path lies below one of the directories, and within a sandbox's reach.
    pub fn holds(&self, path: &Path) -> bool {
        let is_below = self.split(path).is_ok_and(|(directory, _)| directory != path);
        is_below && !self.covers(path)
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.covered.iter().any(|covered| path.starts_with(covered))
    }

    pub fn find(&self, path: &Path) -> io::Result<Place> {
        let (directory, relative) = self.split(path)?;
        Place::under(open_directory(directory)?, relative, MissingParent::Fails)
    }

    pub fn make_parents(&self, path: &Path) -> io::Result<Place> {
        let (directory, relative) = self.split(path)?;
        Place::under(open_directory(directory)?, relative, MissingParent::IsMade)
    }
}

/// A sandbox cannot replace one of its directories, but it can change its mode.
pub fn open_directory(directory: &Path) -> io::Result<OwnedFd> {
    let spot = Spot {
        folder: rustix::fs::CWD,
        name: directory.as_os_str(),
    };
    spot.force_folder()
}
