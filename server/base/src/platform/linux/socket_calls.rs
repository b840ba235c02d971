//! Shows a sandbox's first process each `connect` and `listen` of the others. See seccomp_unotify(2).
//!
//! A caller can change what we read of it, so nothing here is a guard. The network namespace is.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread;

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::seccomp;

/// A `connect` that waits. Dropping it lets the kernel carry it out.
pub struct PendingConnect(PendingSyscall);

struct PendingSyscall {
    notices: Arc<OwnedFd>,
    notice: libc::seccomp_notif,
    /// What the call returns in place of being carried out: 0, or the number of an error.
    outcome: Option<i32>,
}

/// Covers the calling thread and all that it starts afterwards. The functions run on a thread that is not covered.
pub fn watch_socket_calls(
    on_listen: impl Fn() + Send + 'static,
    on_connect: impl Fn(PendingConnect) + Send + 'static,
) -> io::Result<()> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let Ok(notices) = receiver.recv() else {
            return;
        };
        while let Ok(call) = next_call(&notices) {
            if libc::c_long::from(call.notice.data.nr) == libc::SYS_listen {
                drop(call);
                on_listen();
            } else {
                on_connect(PendingConnect(call));
            }
        }
    })?;
    let notices = seccomp::hold(&[libc::SYS_connect, libc::SYS_listen])?;
    sender.send(Arc::new(notices)).map_err(io::Error::other)
}

/// It fails once nothing is left under the filter.
fn next_call(notices: &Arc<OwnedFd>) -> io::Result<PendingSyscall> {
    loop {
        let mut waiting = [PollFd::new(notices, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut waiting, None))?;
        if waiting[0].revents().contains(PollFlags::HUP) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        #[expect(unsafe_code, reason = "it holds only numbers, and the kernel wants them zero")]
        let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        #[expect(unsafe_code, reason = "the request writes one value of this type")]
        let result = unsafe { libc::ioctl(notices.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notice) };
        // It fails when the caller has been interrupted meanwhile.
        if result == 0 {
            return Ok(PendingSyscall {
                notices: notices.clone(),
                notice,
                outcome: None,
            });
        }
    }
}

impl Drop for PendingSyscall {
    fn drop(&mut self) {
        const CARRY_OUT: u32 = 1;
        let mut response = libc::seccomp_notif_resp {
            id: self.notice.id,
            val: 0,
            error: -self.outcome.unwrap_or(0),
            flags: if self.outcome.is_none() { CARRY_OUT } else { 0 },
        };
        let notices = self.notices.as_raw_fd();
        #[expect(unsafe_code, reason = "the request reads one value of this type")]
        let send = || match unsafe { libc::ioctl(notices, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response) } {
            0 => Ok(()),
            _ => Err(rustix::io::Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(rustix::io::Errno::IO)),
        };
        // Any other failure means that the caller has gone.
        let _ = rustix::io::retry_on_intr(send);
    }
}

impl PendingConnect {
    /// `None` unless it is an internet address.
    pub fn address(&self) -> Option<SocketAddr> {
        let [_, pointer, length, ..] = self.0.notice.data.args;
        let mut bytes = [0; size_of::<libc::sockaddr_in6>()];
        let length = usize::try_from(length).ok()?.min(bytes.len());
        let memory = File::open(self.about_caller("mem")).ok()?;
        memory.read_exact_at(&mut bytes[..length], pointer).ok()?;

        let family = u16::from_ne_bytes([bytes[0], bytes[1]]);
        let port = u16::from_be_bytes([bytes[2], bytes[3]]);
        match i32::from(family) {
            libc::AF_INET => Some((Ipv4Addr::from_octets(*bytes[4..].first_chunk()?), port).into()),
            libc::AF_INET6 => Some((Ipv6Addr::from_octets(*bytes[8..].first_chunk()?), port).into()),
            _ => None,
        }
    }

    /// The caller's own socket. `None` if the caller has made a network of its own, or is closed to us.
    pub fn socket(&self) -> Option<OwnedFd> {
        if fs::read_link(self.about_caller("ns/net")).ok()? != fs::read_link("/proc/self/ns/net").ok()? {
            return None;
        }
        // The notice names a thread, and a descriptor is taken from a process.
        let status = fs::read(self.about_caller("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let process = status.lines().find_map(|line| line.strip_prefix("Tgid:"))?;
        let process = Pid::from_raw(process.trim().parse().ok()?)?;
        let process = rustix::process::pidfd_open(process, PidfdFlags::empty()).ok()?;
        let descriptor = RawFd::try_from(self.0.notice.data.args[0]).ok()?;
        rustix::process::pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty()).ok()
    }

    pub fn is_waiting(&self) -> bool {
        let notices = self.0.notices.as_raw_fd();
        let mut id = self.0.notice.id;
        #[expect(unsafe_code, reason = "the request reads one number of this type")]
        let result = unsafe { libc::ioctl(notices, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw mut id) };
        result == 0
    }

    /// Makes the call return this, and do nothing.
    pub fn finish(mut self, result: rustix::io::Result<()>) {
        self.0.outcome = Some(match result {
            Ok(()) => 0,
            Err(error) => error.raw_os_error(),
        });
    }

    fn about_caller(&self, file: &str) -> PathBuf {
        format!("/proc/{}/{file}", self.0.notice.pid).into()
    }
}
