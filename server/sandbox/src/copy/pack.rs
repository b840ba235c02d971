//! One file with the bytes of every version that the copy knows. A merge needs them after both sides have moved on.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::fs::{File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use omp_acp_base::disk::{Disk, Stamp};
use omp_acp_base::folder::Folder;
use omp_acp_checkpoint::{Content, Ledger, Version};
use omp_acp_policy::limits;
use serde::{Deserialize, Serialize};

/// The permissions of folders are not compared.
pub const FOLDER: Version = Version::Folder { mode: 0o755 };
/// Without those that let a program run as its owner.
pub const PLAIN_BITS: u32 = 0o777;

/// A version, and where its bytes are if it has any.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Packed {
    pub version: Version,
    offset: u64,
}

pub struct Pack {
    file: File,
    end: AtomicU64,
}

/// The pack from one place on.
struct Cursor<'a> {
    file: &'a File,
    offset: u64,
}

struct Both<A, B>(A, B);

impl Packed {
    pub const ABSENT: Self = Self::without_bytes(Version::Absent);

    pub const fn without_bytes(version: Version) -> Self {
        Self { version, offset: 0 }
    }
}

impl Pack {
    pub fn open(path: &Path, _: Disk) -> io::Result<Self> {
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).truncate(false).open(path)?;
        let end = AtomicU64::new(file.metadata()?.len());
        Ok(Self { file, end })
    }

    /// Keeps up to `size` bytes as a file with this mode, and passes them on to `also`.
    pub fn keep(&self, bytes: impl Read, size: u64, mode: u32, also: impl Write) -> io::Result<Packed> {
        let grow = |end: u64| end.checked_add(size).filter(|end| *end <= limits::COPIED_BYTES);
        let Ok(offset) = self.end.try_update(Ordering::Relaxed, Ordering::Relaxed, grow) else {
            let most = limits::COPIED_BYTES >> 30;
            return Err(io::Error::other(format!(
                "the files that git does not ignore are over {most} GiB"
            )));
        };
        let file = &self.file;
        let content = Content::of(bytes.take(size), Both(Cursor { file, offset }, also))?;
        let mode = mode & PLAIN_BITS;
        let version = Version::File { content, mode };
        Ok(Packed { version, offset })
    }

    /// What is at a path, which has this stamp or none. Bytes that one of `known` has are not kept again.
    pub fn read_in(&self, folder: &Folder, path: &Path, stamp: Option<Stamp>, known: &[&Packed]) -> io::Result<Packed> {
        let version = match stamp {
            Some(stamp) if stamp.kind.is_file() => return self.read_file_in(folder, path, known),
            Some(stamp) if stamp.kind.is_dir() => FOLDER,
            Some(stamp) if stamp.kind.is_symlink() => Version::Link {
                target: folder.link_target(path)?,
            },
            // An overlay marks a deleted file with a device.
            Some(_) | None => Version::Absent,
        };
        Ok(Packed::without_bytes(version))
    }

    fn read_file_in(&self, folder: &Folder, path: &Path, known: &[&Packed]) -> io::Result<Packed> {
        let (mut file, stamp) = folder.file(path)?;
        let has_same_size = |old: &&Packed| old.version.content().is_some_and(|content| content.size == stamp.size);
        if known.iter().any(has_same_size) {
            let content = Content::of((&file).take(stamp.size), io::sink())?;
            if let Some(same) = known.iter().find(|old| old.version.content() == Some(&content)) {
                let mode = stamp.mode & PLAIN_BITS;
                return Ok(Packed {
                    version: Version::File { content, mode },
                    offset: same.offset,
                });
            }
            file.rewind()?;
        }
        self.keep(file, stamp.size, stamp.mode, io::sink())
    }

    pub fn bytes(&self, packed: &Packed) -> impl Read {
        let size = packed.version.content().map_or(0, |content| content.size);
        let cursor = Cursor {
            file: &self.file,
            offset: packed.offset,
        };
        cursor.take(size)
    }

    /// Has the ledger keep the bytes too, and returns the version.
    pub fn lend(&self, packed: &Packed, ledger: &Ledger, disk: Disk) -> io::Result<Version> {
        if packed
            .version
            .content()
            .is_some_and(|content| !ledger.has(content, disk))
        {
            ledger.keep(self.bytes(packed), disk)?;
        }
        Ok(packed.version.clone())
    }

    pub fn take_from(&self, ledger: &Ledger, version: &Version, disk: Disk) -> io::Result<Packed> {
        match version {
            Version::File { content, mode } => self.keep(ledger.open(content, disk)?, content.size, *mode, io::sink()),
            Version::Folder { .. } => Ok(Packed::without_bytes(FOLDER)),
            other => Ok(Packed::without_bytes(other.clone())),
        }
    }

    /// Writes a version into the copy. A folder that is not empty stays, which is an error.
    pub fn put(&self, packed: &Packed, view: &Folder, path: &Path) -> io::Result<()> {
        if view.has_folder(path) != packed.version.is_folder() {
            view.remove(path)?;
        }
        match &packed.version {
            Version::Absent => view.remove(path),
            Version::Link { target } => view.make_link(path, target),
            Version::File { mode, .. } => view.write_with(path, |file| {
                io::copy(&mut self.bytes(packed), file)?;
                file.set_permissions(Permissions::from_mode(*mode))
            }),
            Version::Folder { .. } => {
                // One that only shows through an overlay is stored once it is changed.
                let folder = view.make_folder(path)?;
                folder.set_mode(folder.stamp()?.mode)
            }
            Version::Uncopied(reason) => Err(io::Error::other(*reason)),
        }
    }
}

impl Read for Cursor<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(bytes, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}

impl<W: Write> Write for Both<Cursor<'_>, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.file.write_all_at(bytes, self.0.offset)?;
        self.0.offset += bytes.len() as u64;
        self.1.write_all(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}
