//! Access to files that someone else can change: no link is followed, no pipe is waited for, and reading has a limit.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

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

    /// For a folder that another process has opened. `path` is where that one sees it.
    pub fn of_descriptor(descriptor: OwnedFd, path: PathBuf) -> Self {
        Self { descriptor, path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn stamp(&self) -> io::Result<Stamp> {
        Stamp::of(&self.descriptor)
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        File::from(self.descriptor.try_clone()?).set_permissions(Permissions::from_mode(mode))
    }

    /// Removes a file, a link or an empty folder. It is no error if that is gone already.
    pub fn remove(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let removed = self.at(path.as_ref(), |parent, name| {
            let is_folder = Stamp::from(rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?)
                .kind
                .is_dir();
            let flags = if is_folder {
                AtFlags::REMOVEDIR
            } else {
                AtFlags::empty()
            };
            Ok(rustix::fs::unlinkat(parent, name, flags)?)
        });
        match removed {
            Err(error) if is_absent(&error) => Ok(()),
            removed => removed,
        }
    }

    /// Like [`Self::remove`], with all that is in a folder.
    pub fn remove_all(&self, path: impl AsRef<Path>) -> io::Result<()> {
        if let Ok(folder) = self.folder(&path) {
            for name in folder.names(usize::MAX)? {
                folder.remove_all(name)?;
            }
        }
        self.remove(path)
    }

    /// Gives a file of this folder the same name in another, as a hard link.
    pub fn link_into(&self, name: &OsStr, other: &Self) -> io::Result<()> {
        Ok(rustix::fs::linkat(
            &self.descriptor,
            checked(name)?,
            &other.descriptor,
            name,
            AtFlags::empty(),
        )?)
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

    /// Puts a link in a file's place in one step, and makes the folders above it.
    pub fn make_link(&self, path: &Path, target: &Path) -> io::Result<()> {
        self.replace(path, |parent, name| Ok(rustix::fs::symlinkat(target, parent, name)?))
    }

    /// Replaces a file in one step, and makes the folders above it.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> io::Result<()> {
        self.write_with(path, |file| file.write_all(content.as_ref()))
    }

    /// Like [`Self::write`]. `fill` gets the new file while it is empty.
    pub fn write_with(
        &self,
        path: impl AsRef<Path>,
        write: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        self.replace(path.as_ref(), |parent, name| {
            let flags = SAFELY | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
            let file = rustix::fs::openat(parent, name, flags, Mode::from_raw_mode(0o666))?;
            write(&mut file.into())
        })
    }

    /// `make` gets a folder and a name that is free in it.
    fn replace(&self, path: &Path, make: impl FnOnce(BorrowedFd, &str) -> io::Result<()>) -> io::Result<()> {
        let (parent, name) = self.make_parent(path)?;
        let folder = parent.descriptor.as_fd();
        let temporary = format!(".{}", uuid::Uuid::now_v7());
        let rename = |()| Ok(rustix::fs::renameat(folder, &temporary, folder, name)?);
        let outcome = make(folder, &temporary).and_then(rename);
        if outcome.is_err() {
            parent.remove(&temporary)?;
        }
        outcome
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

/// Whether the error says that nothing is at a path. Behind a file or a link, nothing is.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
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
