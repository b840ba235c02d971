//! The system calls of a sandbox's first process.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::DumpableBehavior;

/// Keeps the programs that this process starts from its memory and its descriptors, and closes all that it has
/// inherited but the first three. It must be called before anything is opened.
pub fn close_to_others() -> io::Result<()> {
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    #[expect(unsafe_code, reason = "nothing in this process owns one of these descriptors yet")]
    let result = unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    if result != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

/// The program will lead a session, with its input as its terminal if that is one that no other session has.
pub fn in_own_session(command: &mut Command) {
    #[expect(unsafe_code, reason = "these calls allocate nothing and take no lock")]
    unsafe {
        command.pre_exec(|| {
            rustix::process::setsid()?;
            libc::ioctl(libc::STDIN_FILENO, libc::TIOCSCTTY, 0);
            // The daemon may have been started with these ignored, which a program would inherit.
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
                libc::signal(signal, libc::SIG_DFL);
            }
            Ok(())
        });
    }
}
