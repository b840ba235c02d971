//! Where a tree has the bytes of its files: in a scratch file of its own, or in git's objects.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use omp_acp_base::disk::Disk;
use omp_acp_base::store::Store;
use omp_acp_policy::limits;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::held_file;
use super::index::Blob;
use crate::{Ledger, Uncopied, Version};

const CHUNK: u64 = 64 * 1024;

/// A [`Version`] that is in no ledger yet.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Snapshot {
    Absent,
    File { bytes: Bytes, mode: u32 },
    Link(#[serde(with = "crate::any_path")] PathBuf),
    Folder { mode: u32 },
    Uncopied(Uncopied),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Bytes {
    Copied { offset: u64, size: u64, checksum: u32 },
    Borrowed(Blob),
}

impl Snapshot {
    /// Where its bytes are in the scratch file.
    pub fn offset(&self) -> Option<u64> {
        match self {
            Self::File {
                bytes: Bytes::Copied { offset, .. },
                ..
            } => Some(*offset),
            _ => None,
        }
    }

    pub fn keep(&self, scratch: &Scratch, ledger: &Ledger, disk: Disk) -> Version {
        match self {
            Self::Absent => Version::Absent,
            Self::File { bytes, mode } => match bytes.open(scratch).and_then(|bytes| ledger.keep(bytes, disk)) {
                Ok(content) => Version::File { content, mode: *mode },
                Err(_) => Version::Uncopied(Uncopied::Lost),
            },
            Self::Link(target) => Version::Link { target: target.clone() },
            Self::Folder { mode } => Version::Folder { mode: *mode },
            Self::Uncopied(why) => Version::Uncopied(*why),
        }
    }
}

impl Bytes {
    fn size(&self) -> u64 {
        match self {
            Self::Copied { size, .. } => *size,
            Self::Borrowed(blob) => blob.size,
        }
    }

    fn open<'a>(&self, scratch: &'a Scratch) -> io::Result<Box<dyn Read + 'a>> {
        match self {
            Self::Copied { offset, size, checksum } => {
                let mut part = Part {
                    file: scratch.file.as_file(),
                    offset: *offset,
                    left: *size,
                };
                if !scratch.may_be_damaged {
                    return Ok(Box::new(part));
                }
                let mut bytes = Vec::new();
                part.read_to_end(&mut bytes)?;
                if crc32fast::hash(&bytes) != *checksum {
                    return Err(io::Error::other("a crash has damaged the copy"));
                }
                Ok(Box::new(Cursor::new(bytes)))
            }
            Self::Borrowed(blob) => Ok(Box::new(Cursor::new(blob.read()?))),
        }
    }

    /// Whether these are the bytes of `file`, which has this size.
    pub fn equals(&self, file: &File, size: u64, scratch: &Scratch) -> io::Result<bool> {
        if size != self.size() {
            return Ok(false);
        }
        let mut snapshot = self.open(scratch)?;
        let mut ours = chunk(size);
        let mut theirs = chunk(size);
        let mut offset = 0;
        while offset < size {
            let length = chunk_length(size - offset);
            snapshot.read_exact(&mut ours[..length])?;
            file.read_exact_at(&mut theirs[..length], offset)?;
            if ours[..length] != theirs[..length] {
                return Ok(false);
            }
            offset += length as u64;
        }
        Ok(true)
    }
}

/// It is only added to, and by several threads at once.
pub struct Scratch {
    file: NamedTempFile,
    end: AtomicU64,
    /// How much of it some entry still refers to.
    live: AtomicU64,
    /// It is never synced, and the machine may have gone down with its process.
    may_be_damaged: bool,
}

impl Scratch {
    pub fn new(store: &Store, disk: Disk) -> io::Result<Self> {
        Ok(Self {
            file: held_file::create(store, ".bytes", disk)?,
            end: AtomicU64::new(0),
            live: AtomicU64::new(0),
            may_be_damaged: false,
        })
    }

    pub fn left_by_kill(file: NamedTempFile) -> io::Result<Self> {
        let length = file.as_file().metadata()?.len();
        Ok(Self {
            file,
            end: AtomicU64::new(length),
            live: AtomicU64::new(0),
            may_be_damaged: true,
        })
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Large files get only half of the room, so that data does not crowd out source code.
    pub fn has_room(&self, size: u64) -> bool {
        let room = if size > limits::SMALL_FILE_BYTES {
            limits::WATCHED_BYTES / 2
        } else {
            limits::WATCHED_BYTES
        };
        self.live.load(Relaxed) + size <= room && self.end.load(Relaxed) + size <= limits::SCRATCH_BYTES
    }

    pub fn copy(&self, file: &File, size: u64) -> io::Result<Bytes> {
        let offset = self.end.fetch_add(size, Relaxed);
        let mut buffer = chunk(size);
        let mut copied = 0;
        let mut checksum = crc32fast::Hasher::new();
        while copied < size {
            let length = file.read_at(&mut buffer[..chunk_length(size - copied)], copied)?;
            if length == 0 {
                break;
            }
            checksum.update(&buffer[..length]);
            self.file.as_file().write_all_at(&buffer[..length], offset + copied)?;
            copied += length as u64;
        }
        self.live.fetch_add(copied, Relaxed);
        Ok(Bytes::Copied {
            offset,
            size: copied,
            checksum: checksum.finalize(),
        })
    }

    /// The bytes can still be read afterwards.
    pub fn release(&self, snapshot: &Snapshot) {
        if let Snapshot::File {
            bytes: Bytes::Copied { size, .. },
            ..
        } = snapshot
            && !self.may_be_damaged
        {
            self.live.fetch_sub(*size, Relaxed);
        }
    }

    pub fn is_mostly_dead(&self) -> bool {
        let live = self.live.load(Relaxed);
        let dead = self.end.load(Relaxed) - live;
        dead > live.max(limits::CHECKPOINT_FILE_BYTES)
    }
}

struct Part<'a> {
    file: &'a File,
    offset: u64,
    left: u64,
}

impl Read for Part<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = chunk_length(self.left).min(buffer.len());
        self.file.read_exact_at(&mut buffer[..length], self.offset)?;
        self.offset += length as u64;
        self.left -= length as u64;
        Ok(length)
    }
}

fn chunk(size: u64) -> Vec<u8> {
    vec![0; chunk_length(size)]
}

fn chunk_length(left: u64) -> usize {
    usize::try_from(left.min(CHUNK)).unwrap_or_default()
}
