//! The right to have a thread's history open, which one runtime has at a time, in any of our processes.
//!
//! Later releases of OMP go on in a copy of a history that another process has written and still has open.
//! The holder reads a named pipe. Another runtime asks for the thread by writing to that pipe, and takes the
//! thread once the pipe has no reader.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::disk::{Disk, about, blocking};
use crate::store::{self, Store};

/// A holder that has not let go by then is frozen, and is passed over.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(1);

pub struct Hold {
    path: PathBuf,
    inode: u64,
    requests: pipe::Receiver,
}

impl Hold {
    /// Asks the present holder to let go, and waits for that. The caller must hold the lock on the thread's turn.
    pub async fn take(store: &Store, thread: &str) -> io::Result<Self> {
        let store = store.clone();
        let name = format!("{}.open", store::short_name(thread));
        let (path, reader) = blocking(move |disk| {
            let path = store.folder("locks", disk)?.join(name);
            await_release(&path, disk);
            let reader = create_pipe(&path, disk).map_err(about(&path))?;
            io::Result::Ok((path, reader))
        })
        .await?;
        let inode = rustix::fs::fstat(&reader)?.st_ino;
        Ok(Self {
            path,
            inode,
            requests: pipe::Receiver::from_owned_fd(reader)?,
        })
    }

    /// Returns when another runtime asks for the thread.
    pub async fn wanted(&mut self) {
        if self.requests.read_u8().await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    #[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
    pub async fn release(self) {
        blocking(move |_| {
            // If we were passed over, the pipe at this path is the next holder's.
            if self.path.metadata().is_ok_and(|pipe| pipe.ino() == self.inode) {
                let _ = fs::remove_file(&self.path);
            }
            drop(self);
        })
        .await;
    }
}

#[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
fn await_release(path: &Path, _: Disk) {
    let deadline = Instant::now() + PATIENCE;
    // This fails unless the pipe is there and has a reader.
    let open = || rustix::fs::open(path, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
    let Ok(holder) = open() else { return };
    let _ = rustix::io::write(&holder, b"?");
    while open().is_ok() && Instant::now() < deadline {
        std::thread::sleep(POLL);
    }
}

fn create_pipe(path: &Path, _: Disk) -> io::Result<OwnedFd> {
    match rustix::fs::unlink(path) {
        Ok(()) | Err(Errno::NOENT) => {}
        Err(error) => return Err(error.into()),
    }
    nix::unistd::mkfifo(path, nix::sys::stat::Mode::S_IRUSR | nix::sys::stat::Mode::S_IWUSR)?;
    // It is opened for writing too. Otherwise a read would report the end of the file whenever nobody is writing.
    Ok(rustix::fs::open(
        path,
        OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    )?)
}
