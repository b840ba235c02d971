//! An open git directory. No link in it is followed, no pipe is waited for, and what is read has a limit.

use std::fs::File;
use std::io::{
    Read, {self},
};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use omp_acp_base::disk::{Disk, about};
use omp_acp_policy::limits;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

const SAFELY: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);
const AS_FOLDER: OFlags = SAFELY.union(OFlags::DIRECTORY);

/// Its methods take relative paths with no `..` in them.
pub struct Folder {
    descriptor: OwnedFd,
    path: PathBuf,
}

/// Git's way to replace a file: `NAME.lock` is made, written and renamed. Dropping it changes nothing.
pub struct Lock<'a> {
    folder: &'a Folder,
    path: String,
    is_held: bool,
}

impl Folder {
    pub fn open(path: &Path, _: Disk) -> io::Result<Self> {
        let opened = rustix::fs::open(path, AS_FOLDER, Mode::empty());
        Ok(Self {
            descriptor: opened.map_err(io::Error::from).map_err(about(path))?,
            path: path.to_owned(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether its path still leads to it.
    pub fn is_in_place(&self) -> bool {
        match (rustix::fs::fstat(&self.descriptor), rustix::fs::stat(&self.path)) {
            (Ok(held), Ok(named)) => held.st_dev == named.st_dev && held.st_ino == named.st_ino,
            _ => false,
        }
    }

    /// Gives its owner every right to it again.
    pub fn reclaim(&self) -> io::Result<()> {
        let mode = Mode::from_raw_mode(rustix::fs::fstat(&self.descriptor)?.st_mode);
        if !mode.contains(Mode::RWXU) {
            rustix::fs::fchmod(&self.descriptor, Mode::RWXU)?;
        }
        Ok(())
    }

    fn folder(&self, path: &str) -> io::Result<OwnedFd> {
        let mut folder = rustix::fs::openat(&self.descriptor, ".", AS_FOLDER, Mode::empty())?;
        for name in path.split_terminator('/') {
            folder = rustix::fs::openat(&folder, name, AS_FOLDER, Mode::empty())?;
        }
        Ok(folder)
    }

    fn parent<'a>(&self, path: &'a str) -> io::Result<(OwnedFd, &'a str)> {
        let (parent, name) = split(path);
        Ok((self.folder(parent)?, name))
    }

    pub fn has(&self, path: &str) -> bool {
        let Ok((parent, name)) = self.parent(path) else {
            return false;
        };
        rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    pub fn has_folder(&self, path: &str) -> bool {
        self.folder(path).is_ok()
    }

    /// The names in a folder that are UTF-8. There are none if it is missing or is no folder.
    pub fn names(&self, path: &str) -> io::Result<Vec<String>> {
        let Ok(folder) = self.folder(path) else {
            return Ok(Vec::new());
        };
        let mut names = Vec::new();
        for (count, entry) in Dir::new(folder)?.enumerate() {
            if count > limits::GIT_ENTRIES {
                return Err(too_many(path, limits::GIT_ENTRIES));
            }
            if let Ok(name) = entry?.file_name().to_str()
                && !matches!(name, "." | "..")
            {
                names.push(name.to_owned());
            }
        }
        Ok(names)
    }

    pub fn file(&self, path: &str) -> io::Result<File> {
        let (parent, name) = self.parent(path)?;
        let file = File::from(rustix::fs::openat(
            parent,
            name,
            SAFELY | OFlags::NOCTTY,
            Mode::empty(),
        )?);
        if !file.metadata()?.is_file() {
            return Err(io::Error::other(format!("{path} is not a plain file")));
        }
        Ok(file)
    }

    /// `None` if there is no such file.
    pub fn read(&self, path: &str, limit: u64) -> io::Result<Option<Vec<u8>>> {
        match self.file(path) {
            Ok(file) => read_all(&file, limit).map(Some).map_err(about(Path::new(path))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(about(Path::new(path))(error)),
        }
    }

    /// A small file without its last line break. `None` unless it can be read.
    pub fn text(&self, path: &str) -> Option<String> {
        let bytes = self.read(path, limits::GIT_FILE_BYTES).ok()??;
        Some(
            String::from_utf8_lossy(&bytes)
                .trim_end_matches(['\n', '\r'])
                .to_owned(),
        )
    }

    /// Makes a folder and its parents.
    pub fn make(&self, path: &str) -> io::Result<()> {
        let mut folder = self.folder("")?;
        for name in path.split_terminator('/') {
            match rustix::fs::mkdirat(&folder, name, Mode::from_raw_mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
            folder = rustix::fs::openat(&folder, name, AS_FOLDER, Mode::empty())?;
        }
        Ok(())
    }

    /// Makes a folder and its parents, and removes what is in their way.
    pub fn make_anyway(&self, path: &str) -> io::Result<()> {
        let is_usable = self.folder(path).is_ok_and(|folder| {
            rustix::fs::fstat(folder).is_ok_and(|found| Mode::from_raw_mode(found.st_mode).contains(Mode::RWXU))
        });
        if is_usable || path.is_empty() {
            return Ok(());
        }
        self.make_anyway(split(path).0)?;
        self.remove(path)?;
        self.make(path)
    }

    fn create(&self, path: &str, flags: OFlags) -> io::Result<File> {
        self.make(split(path).0)?;
        let (parent, name) = self.parent(path)?;
        let flags = SAFELY | OFlags::WRONLY | OFlags::CREATE | flags;
        Ok(rustix::fs::openat(parent, name, flags, Mode::from_raw_mode(0o666))?.into())
    }

    /// In one step, and with no regard for a lock.
    pub fn write(&self, path: &str, content: &[u8]) -> io::Result<()> {
        self.write_from(path, content, None)
    }

    pub fn write_from(&self, path: &str, mut content: impl Read, modified: Option<SystemTime>) -> io::Result<()> {
        let temporary = unused_name(path);
        let mut file = self.create(&temporary, OFlags::EXCL)?;
        let mut finish = || {
            io::copy(&mut content, &mut file)?;
            if let Some(time) = modified {
                file.set_modified(time)?;
            }
            if self.has_folder(path) {
                self.remove(path)?;
            }
            self.rename(&temporary, path)
        };
        let result = finish();
        if result.is_err() {
            self.remove(&temporary)?;
        }
        result
    }

    /// Makes the file hold this, or removes it. It is left untouched if it is so already.
    pub fn set(&self, path: &str, content: Option<&[u8]>) -> io::Result<()> {
        let Some(content) = content else {
            return self.remove(path);
        };
        let present = self.read(path, content.len() as u64).unwrap_or_default();
        if present.as_deref() == Some(content) {
            return Ok(());
        }
        self.write(path, content)
    }

    /// Within one folder.
    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let (parent, name) = self.parent(from)?;
        Ok(rustix::fs::renameat(&parent, name, &parent, split(to).1)?)
    }

    /// A folder that is not empty is only given a name that git ignores.
    pub fn remove(&self, path: &str) -> io::Result<()> {
        let Ok((parent, name)) = self.parent(path) else {
            return Ok(());
        };
        let Ok(found) = rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW) else {
            return Ok(());
        };
        if FileType::from_raw_mode(found.st_mode) != FileType::Directory {
            return Ok(rustix::fs::unlinkat(&parent, name, AtFlags::empty())?);
        }
        if rustix::fs::unlinkat(&parent, name, AtFlags::REMOVEDIR).is_ok() {
            return Ok(());
        }
        self.rename(path, &unused_name(path))
    }

    /// Fails with [`io::ErrorKind::ResourceBusy`] if another has it.
    pub fn lock(&self, path: &str) -> io::Result<Lock<'_>> {
        match self.create(&format!("{path}.lock"), OFlags::EXCL) {
            Ok(_) => Ok(Lock {
                folder: self,
                path: path.to_owned(),
                is_held: true,
            }),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(busy(path)),
            Err(error) => Err(about(Path::new(path))(error)),
        }
    }
}

impl Lock<'_> {
    pub fn commit(mut self, content: &[u8], modified: Option<SystemTime>) -> io::Result<()> {
        let lock_file = format!("{}.lock", self.path);
        self.folder.write_from(&lock_file, content, modified)?;
        if self.folder.file(&self.path).is_err() {
            self.folder.remove(&self.path)?;
        }
        self.folder.rename(&lock_file, &self.path)?;
        self.is_held = false;
        Ok(())
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        if self.is_held {
            let _ = self.folder.remove(&format!("{}.lock", self.path));
        }
    }
}

pub fn read_all(file: &File, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("it is larger than {limit} bytes")));
    }
    Ok(bytes)
}

/// Also for a file that has changed between reading and locking it.
pub fn busy(path: &str) -> io::Error {
    let cause = format!("another git is changing {path}, or has left {path}.lock behind");
    io::Error::new(io::ErrorKind::ResourceBusy, cause)
}

pub fn too_many(path: &str, limit: usize) -> io::Error {
    io::Error::other(format!("{path} has more than {limit} entries"))
}

/// Its folder and its name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

fn unused_name(beside: &str) -> String {
    let name = format!(".{}", uuid::Uuid::now_v7());
    match split(beside).0 {
        "" => name,
        parent => format!("{parent}/{name}"),
    }
}
