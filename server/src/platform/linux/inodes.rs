//! Holding, opening up and watching files that another process may swap at any moment.

use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::platform::NameEvent;

/// More than the kernel queues, so that only a writer who never pauses reaches it.
const MOST_EVENTS: usize = 100_000;

/// While this is open, no other file gets the same inode number. It needs no right to the file.
pub fn pin(folder: BorrowedFd, name: &OsStr) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, Mode::empty())?)
}

/// Adds permission bits, and follows no link.
pub fn add_rights(folder: BorrowedFd, name: &OsStr, rights: Mode) -> io::Result<()> {
    let file = pin(folder, name)?;
    let mode = rustix::fs::fstat(&file)?.st_mode;
    if FileType::from_raw_mode(mode) == FileType::Symlink {
        return Err(Errno::LOOP.into());
    }
    Ok(rustix::fs::chmod(
        path_of(file.as_fd()),
        Mode::from_raw_mode(mode) | rights,
    )?)
}

fn path_of(descriptor: BorrowedFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

/// Learns in which order things happen to the names in some folders.
pub struct Notifier(OwnedFd);

impl Notifier {
    pub fn new() -> io::Result<Self> {
        Ok(Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?))
    }

    /// The same folder always gets the same number, wherever it is moved.
    pub fn watch(&self, folder: BorrowedFd) -> io::Result<i32> {
        let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        Ok(inotify::add_watch(
            &self.0,
            path_of(folder),
            writes | names | WatchFlags::EXCL_UNLINK,
        )?)
    }

    /// Passes on each new event with its folder's number and its name. It fails if any was lost.
    pub fn drain(&self, mut each: impl FnMut((i32, OsString), NameEvent)) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.0, &mut buffer);
        for _ in 0..MOST_EVENTS {
            let event = match reader.next() {
                Err(Errno::AGAIN) => return Ok(()),
                event => event?,
            };
            let flags = event.events();
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                break;
            }
            let Some(name) = event.file_name() else {
                continue;
            };
            let what = if flags.contains(ReadFlags::MOVED_TO) {
                NameEvent::RenamedTo
            } else if flags.intersects(ReadFlags::MODIFY | ReadFlags::CLOSE_WRITE) {
                NameEvent::Written
            } else {
                NameEvent::MadeOrRemoved
            };
            each((event.wd(), OsStr::from_bytes(name.to_bytes()).to_owned()), what);
        }
        Err(io::Error::other("too much has happened"))
    }
}
