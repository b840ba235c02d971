//! A program on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex};

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::eventually;

const CURSOR_QUESTION: &[u8] = b"\x1b[6n";

pub struct Terminal {
    process: Child,
    keyboard: File,
    shown: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    pub fn run(command: Command) -> Self {
        Self::start(command, "\u{1b}[40;1R")
    }

    /// One that never says where its cursor is.
    pub fn run_mute(command: Command) -> Self {
        Self::start(command, "")
    }

    fn start(mut command: Command, cursor_report: &'static str) -> Self {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC).unwrap();
        pty::grantpt(&master).and_then(|()| pty::unlockpt(&master)).unwrap();
        let name = pty::ptsname(&master, Vec::new()).unwrap();
        let open = || {
            File::options()
                .read(true)
                .write(true)
                .open(name.to_str().unwrap())
                .unwrap()
        };
        command.stdin(open()).stdout(open()).stderr(open()).env("TERM", "xterm");
        tcsetwinsize(
            &master,
            Winsize {
                ws_row: 40,
                ws_col: 120,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
        )
        .unwrap();
        #[expect(unsafe_code, reason = "both are plain system calls")]
        unsafe {
            command.pre_exec(|| {
                Ok(rustix::process::setsid().and_then(|_| rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()))?)
            });
        }
        let terminal = Self {
            process: command.spawn().unwrap(),
            keyboard: master.into(),
            shown: Arc::default(),
        };
        let (mut screen, shown, mut piece) = (
            terminal.keyboard.try_clone().unwrap(),
            terminal.shown.clone(),
            [0; 4096],
        );
        std::thread::spawn(move || {
            while let Ok(length @ 1..) = screen.read(&mut piece) {
                let mut shown = shown.lock().unwrap();
                let start = shown.len().saturating_sub(CURSOR_QUESTION.len() - 1);
                shown.extend(&piece[..length]);
                let windows = shown[start..].windows(CURSOR_QUESTION.len());
                let asked = windows.filter(|window| *window == CURSOR_QUESTION).count();
                drop(shown);
                let _ = screen.write_all(cursor_report.repeat(asked).as_bytes());
            }
        });
        terminal
    }

    /// All that it has written, escape sequences too.
    pub fn shown(&self) -> String {
        String::from_utf8_lossy(&self.shown.lock().unwrap()).into_owned()
    }

    #[track_caller]
    pub fn sees(&mut self, text: &str) -> &mut Self {
        eventually(&format!("the terminal shows {text:?}"), || {
            self.shown().contains(text).then_some(())
        });
        self
    }

    pub fn types(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn exit(&mut self) -> ExitStatus {
        eventually("it exits", || self.process.try_wait().unwrap())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
        if std::thread::panicking() {
            eprintln!("--- the terminal ---\n{:?}", self.shown());
        }
    }
}
