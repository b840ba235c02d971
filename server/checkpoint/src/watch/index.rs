//! What a repository tracks, and which files it has the bytes of already. Nothing in it is written.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use git2::{IndexEntry, IndexTime, Odb, Oid, Repository};
use omp_acp_base::disk::{FileTime, Stamp};
use omp_acp_policy::limits;
use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};

/// The bytes of a file, in git's objects.
#[derive(Clone, Serialize, Deserialize)]
pub struct Blob {
    #[serde(skip)]
    pub objects: Arc<Objects>,
    #[serde(with = "As::<DisplayFromStr>")]
    id: Oid,
    /// The file's.
    pub size: u64,
}

/// Apart from their repository, which cannot be shared between threads.
#[derive(Default)]
pub struct Objects {
    pub folder: PathBuf,
    /// `None` if they cannot be read.
    database: Option<Odb<'static>>,
}

impl Blob {
    pub fn read(&self) -> io::Result<Vec<u8>> {
        let Some(database) = self.objects.database.as_ref().filter(|_| self.has_its_size()) else {
            return Err(io::Error::other("git does not have the file's bytes"));
        };
        let object = database.read(self.id).map_err(io::Error::other)?;
        Ok(object.data().to_vec())
    }

    pub fn has_its_size(&self) -> bool {
        self.objects.size_of(self.id) == Some(self.size)
    }
}

impl Objects {
    pub fn open(folder: PathBuf) -> Self {
        let open = || {
            let database = Odb::new().ok()?;
            database.add_disk_alternate(folder.to_str()?).ok()?;
            Some(database)
        };
        let database = open();
        Self { folder, database }
    }

    fn size_of(&self, id: Oid) -> Option<u64> {
        let (size, _) = self.database.as_ref()?.read_header(id).ok()?;
        Some(size as u64)
    }
}

pub struct Index {
    top: PathBuf,
    /// In the order of their paths' bytes.
    entries: Vec<IndexEntry>,
    written: FileTime,
    /// `None` where nothing is borrowed.
    objects: Option<Arc<Objects>>,
}

impl Index {
    /// `written` is from before this call, so that a newer index only makes more entries count as racy.
    pub fn read(repository: &Repository, top: &Path, written: FileTime) -> Option<Self> {
        let mut entries: Vec<IndexEntry> = repository.index().ok()?.iter().collect();
        entries.sort_by(|one, other| one.path.cmp(&other.path));
        let mut objects = None;
        if entries.len() > limits::ENTRIES_TO_BORROW {
            objects = open_objects(repository, &entries);
        }
        Some(Self {
            top: top.to_owned(),
            entries,
            written,
            objects,
        })
    }

    pub fn lends(&self) -> bool {
        self.objects.is_some()
    }

    /// Whether this path is tracked, or anything below it.
    pub fn tracks(&self, path: &Path) -> bool {
        let Some(relative) = self.relative(path) else {
            return false;
        };
        let folder = [relative, b"/"].concat();
        let below = self.first_from(&folder);
        self.entry(path).is_some() || below.is_some_and(|entry| entry.path.starts_with(&folder))
    }

    pub fn files_named(&self, name: &str) -> Vec<PathBuf> {
        let entries = self.entries.iter();
        let named = entries.filter(|entry| entry.path.ends_with(name.as_bytes()));
        let paths = named.map(|entry| self.top.join(OsStr::from_bytes(&entry.path)));
        paths.filter(|path| path.ends_with(name)).collect()
    }

    /// What git has stored of a file, if the file has certainly not changed since.
    pub fn blob(&self, path: &Path, stamp: &Stamp) -> Option<Blob> {
        let objects = self.objects.as_ref()?;
        let entry = self.entry(path)?;
        let is_unchanged = u64::from(entry.file_size) == stamp.size
            && u64::from(entry.ino) == stamp.id.inode & u64::from(u32::MAX)
            && time(entry.mtime) == stamp.modified_at
            && time(entry.ctime) == stamp.changed_at;
        let is_racy = stamp.modified_at.max(stamp.changed_at) >= self.written;
        // Git marks an entry that it has found to be racy with the size 0.
        let has_fit_size = (1..=limits::SMALL_FILE_BYTES).contains(&stamp.size);
        if !is_unchanged || is_racy || !has_fit_size {
            return None;
        }
        Some(Blob {
            objects: Arc::clone(objects),
            id: entry.id,
            size: stamp.size,
        })
    }

    fn entry(&self, path: &Path) -> Option<&IndexEntry> {
        let relative = self.relative(path)?;
        self.first_from(relative).filter(|entry| entry.path == relative)
    }

    fn first_from(&self, relative: &[u8]) -> Option<&IndexEntry> {
        let position = self.entries.partition_point(|entry| entry.path.as_slice() < relative);
        self.entries.get(position)
    }

    fn relative<'a>(&self, path: &'a Path) -> Option<&'a [u8]> {
        let rest = path
            .as_os_str()
            .as_bytes()
            .strip_prefix(self.top.as_os_str().as_bytes())?;
        rest.strip_prefix(b"/")
    }
}

/// `None` unless they can be read.
fn open_objects(repository: &Repository, entries: &[IndexEntry]) -> Option<Arc<Objects>> {
    const SAMPLE: usize = 16;
    let objects = Objects::open(repository.commondir().join("objects"));
    let mut sample = entries.iter().take(SAMPLE);
    if !sample.any(|entry| objects.size_of(entry.id).is_some()) {
        return None;
    }
    Some(Arc::new(objects))
}

fn time(time: IndexTime) -> FileTime {
    FileTime::new(time.seconds().into(), time.nanoseconds().into())
}
