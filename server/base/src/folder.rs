//! Access to files that someone else can change: no link is followed, no pipe is waited for, and reading has a limit.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags};
use rustix::io::Errno;

use crate::disk::{Disk, Stamp, about, read_at_most};

const SAFELY: OFlags = OFlags::NOFOLLOW
    .union(OFlags::NONBLOCK)
    .union(OFlags::NOCTTY)
    .union(OFlags::CLOEXEC);
const AS_FOLDER: OFlags = SAFELY.union(OFlags::DIRECTORY);

/// An open folder. Its methods take relative paths, and refuse one that has `..` in it.
pub struct Folder {
    descriptor: OwnedFd,
    path: PathBuf,
}

/// Opens a plain file to read it. Only the last part of this path must be no link.
pub fn open_file(path: &Path, _: Disk) -> io::Result<(File, Stamp)> {
    open_file_in(CWD, path.as_os_str())
}

impl Folder {
    /// Only the last part of this path must be no link.
    pub fn open(path: &Path, _: Disk) -> io::Result<Self> {
        Ok(Self {
            descriptor: rustix::fs::open(path, AS_FOLDER, Mode::empty())?,
            path: path.to_owned(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn stamp(&self) -> io::Result<Stamp> {
        Stamp::of(&self.descriptor)
    }

    /// Whether its path still leads to it.
    pub fn is_in_place(&self, disk: Disk) -> bool {
        match (self.stamp(), Stamp::at(&self.path, disk)) {
            (Ok(opened), Ok(named)) => opened.id == named.id,
            _ => false,
        }
    }

    /// Gives its owner every right to it again.
    pub fn restore_rights(&self) -> io::Result<()> {
        Ok(rustix::fs::fchmod(&self.descriptor, Mode::RWXU)?)
    }

    pub fn folder(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        let mut descriptor = self.descriptor.try_clone()?;
        for name in path.as_ref() {
            descriptor = rustix::fs::openat(&descriptor, checked(name)?, AS_FOLDER, Mode::empty())?;
        }
        Ok(Self {
            descriptor,
            path: self.path.join(path),
        })
    }

    /// Does something with the folder that holds `path`, and the name that it has there.
    fn at<T>(&self, path: &Path, act: impl FnOnce(BorrowedFd, &OsStr) -> io::Result<T>) -> io::Result<T> {
        if !path.as_os_str().as_bytes().contains(&b'/') {
            return act(self.descriptor.as_fd(), checked(path.as_os_str())?);
        }
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        act(self.folder(parent)?.descriptor.as_fd(), name)
    }

    pub fn stamp_of(&self, path: impl AsRef<Path>) -> io::Result<Stamp> {
        self.at(path.as_ref(), |parent, name| {
            Ok(rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?.into())
        })
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.stamp_of(path).is_ok()
    }

    pub fn has_folder(&self, path: impl AsRef<Path>) -> bool {
        self.folder(path).is_ok()
    }

    /// Up to `most` of the names in it, in no order.
    pub fn names(&self, most: usize) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in Dir::read_from(&self.descriptor)? {
            if names.len() == most {
                break;
            }
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(OsStr::from_bytes(name).to_owned()),
            }
        }
        Ok(names)
    }

    pub fn link_target(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        self.at(path.as_ref(), |parent, name| {
            let target = rustix::fs::readlinkat(parent, name, Vec::new())?;
            Ok(OsString::from_vec(target.into_bytes()).into())
        })
    }

    /// Opens a plain file to read it.
    pub fn file(&self, path: impl AsRef<Path>) -> io::Result<(File, Stamp)> {
        self.at(path.as_ref(), open_file_in)
    }

    /// `None` if there is no such file.
    pub fn read(&self, path: impl AsRef<Path>, limit: u64) -> io::Result<Option<Vec<u8>>> {
        match self.file(&path).and_then(|(file, _)| read_at_most(&file, limit)) {
            Ok(bytes) => Ok(Some(bytes)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(about(path.as_ref())(error)),
        }
    }

    /// Makes a folder and its parents.
    pub fn make_folder(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        let mut folder = self.folder("")?;
        for name in path.as_ref() {
            match rustix::fs::mkdirat(&folder.descriptor, checked(name)?, Mode::from_raw_mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => folder = folder.folder(name)?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(folder)
    }

    /// Makes a link and the folders above it, unless that very link is there.
    pub fn make_link(&self, path: &Path, target: &Path) -> io::Result<()> {
        if self.link_target(path).is_ok_and(|present| present == target) {
            return Ok(());
        }
        let (parent, name) = self.make_parent(path)?;
        Ok(rustix::fs::symlinkat(target, &parent.descriptor, name)?)
    }

    /// Replaces a file in one step, and makes the folders above it.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> io::Result<()> {
        self.write_from(path, content.as_ref(), None)
    }

    /// Like [`Self::write`]. The file gets the time `modified`, if there is one.
    pub fn write_from(
        &self,
        path: impl AsRef<Path>,
        content: impl Read,
        modified: Option<SystemTime>,
    ) -> io::Result<()> {
        let (parent, name) = self.make_parent(path.as_ref())?;
        let parent = parent.descriptor;
        let temporary = format!(".{}", uuid::Uuid::now_v7());
        let flags = SAFELY | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let file = rustix::fs::openat(&parent, &temporary, flags, Mode::from_raw_mode(0o666))?;
        let rename = |()| Ok(rustix::fs::renameat(&parent, &temporary, &parent, name)?);
        let written = fill(file.into(), content, modified).and_then(rename);
        if written.is_err() {
            rustix::fs::unlinkat(&parent, &temporary, AtFlags::empty())?;
        }
        written
    }

    fn make_parent<'a>(&self, path: &'a Path) -> io::Result<(Self, &'a OsStr)> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        Ok((self.make_folder(parent)?, name))
    }
}

/// Refuses the parts of a path that lead out of a folder.
fn checked(name: &OsStr) -> io::Result<&OsStr> {
    if name == ".." || name == "/" {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    Ok(name)
}

fn open_file_in(folder: BorrowedFd, name: &OsStr) -> io::Result<(File, Stamp)> {
    let file = rustix::fs::openat(folder, name, SAFELY, Mode::empty())?;
    let stamp = Stamp::of(&file)?;
    if !stamp.kind.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    Ok((file.into(), stamp))
}

fn fill(mut file: File, mut content: impl Read, modified: Option<SystemTime>) -> io::Result<()> {
    io::copy(&mut content, &mut file)?;
    if let Some(time) = modified {
        file.set_modified(time)?;
    }
    Ok(())
}

#[cfg(test)]
#[expect(clippy::disallowed_methods, reason = "a test may block")]
mod tests {
    use super::*;

    #[test]
    fn no_path_leads_out_of_a_folder() {
        let root = tempfile::tempdir().unwrap();
        let outer = Folder::open(root.path(), Disk::here()).unwrap();
        outer.write("outside/file", "mine").unwrap();
        let inner = outer.make_folder("inner").unwrap();
        inner.make_link(Path::new("link"), Path::new("../outside")).unwrap();

        let absolute = root.path().join("outside/file");
        for path in [Path::new("link/file"), Path::new("../outside/file"), &absolute] {
            assert!(inner.file(path).is_err(), "{}", path.display());
            assert!(inner.write(path, "theirs").is_err(), "{}", path.display());
        }
        assert_eq!(outer.read("outside/file", 4).unwrap().unwrap(), b"mine");
    }
}
