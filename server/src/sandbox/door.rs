//! The one way by which a runtime starts a program: `omp-acp door FOLDER TICKET` stands in for it.
//!
//! The daemon knows from the ticket what to start, and where. The door hands over its descriptors, passes on its
//! signals, and ends as the program does.

#![expect(
    clippy::disallowed_methods,
    reason = "the door serves no editor, and its listener is made with a `Disk`"
)]

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net;
use std::path::Path;
use std::process::ExitCode;

use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tokio::net::{UnixListener, UnixStream};

use super::wire;
use crate::disk::Disk;

const SOCKET: &str = "door";
/// Bun and Node name a child's channel of messages in these.
const CHANNEL_NUMBER: &str = "NODE_CHANNEL_FD";
const CHANNEL_FORMAT: &str = "NODE_CHANNEL_SERIALIZATION_MODE";
/// What a shell gives for a program that cannot be started.
const CANNOT_START: u8 = 126;

#[derive(Serialize, Deserialize)]
struct Knock {
    ticket: String,
    /// Of the descriptors that come with it.
    numbers: Vec<RawFd>,
    variables: BTreeMap<String, String>,
}

/// An exit code, or why the program was not started.
type Outcome = Result<i32, String>;

pub fn run(folder: &Path, ticket: String) -> io::Result<ExitCode> {
    // A socket's path has a low limit, which the folder's own may be over.
    std::env::set_current_dir(folder)?;
    let socket = net::UnixStream::connect(SOCKET)?;
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    knock(&socket, ticket)?;

    let for_signals = socket.try_clone()?;
    std::thread::spawn(move || {
        for signal in &mut signals {
            let _ = wire::send_blocking(&for_signals, &signal, &[]);
        }
    });
    match wire::receive_blocking::<Outcome>(&socket)?.0 {
        Ok(code) => Ok(u8::try_from(code).map_or(ExitCode::FAILURE, ExitCode::from)),
        Err(reason) => {
            eprintln!("{reason}");
            Ok(CANNOT_START.into())
        }
    }
}

fn knock(socket: &net::UnixStream, ticket: String) -> io::Result<()> {
    let mut knock = Knock {
        ticket,
        numbers: vec![0, 1, 2],
        variables: BTreeMap::new(),
    };
    for name in [CHANNEL_NUMBER, CHANNEL_FORMAT] {
        if let Ok(value) = std::env::var(name) {
            knock.variables.insert(name.to_owned(), value);
        }
    }
    if let Some(number) = knock.variables.get(CHANNEL_NUMBER) {
        knock
            .numbers
            .push(number.parse::<u8>().map_err(io::Error::other)?.into());
    }
    #[expect(
        unsafe_code,
        reason = "this process closes none of them, and the kernel refuses one that is not open"
    )]
    let borrow = |number: &RawFd| unsafe { BorrowedFd::borrow_raw(*number) };
    let descriptors: Vec<BorrowedFd> = knock.numbers.iter().map(borrow).collect();
    wire::send_blocking(socket, &knock, &descriptors)
}

/// The daemon's side, in a folder that no other account can enter.
pub fn listen(folder: &Path, _: Disk) -> io::Result<UnixListener> {
    let opened = File::open(folder)?;
    UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", opened.as_raw_fd()))
}

/// What a door has brought.
pub struct Arrival {
    pub ticket: String,
    pub descriptors: Vec<(RawFd, OwnedFd)>,
    pub variables: BTreeMap<String, String>,
}

/// One door, as the daemon sees it.
pub struct Door(pub UnixStream);

impl Door {
    pub async fn arrival(&self) -> io::Result<Arrival> {
        let (knock, descriptors) = wire::receive::<Knock>(&self.0).await?;
        Ok(Arrival {
            ticket: knock.ticket,
            descriptors: knock.numbers.into_iter().zip(descriptors).collect(),
            variables: knock.variables,
        })
    }

    /// `None` once the door has been killed.
    pub async fn next_signal(&self) -> Option<i32> {
        let (signal, _) = wire::receive(&self.0).await.ok()?;
        Some(signal)
    }

    pub async fn close(self, outcome: io::Result<i32>) {
        let outcome: Outcome = outcome.map_err(|error| error.to_string());
        let _ = wire::send(&self.0, &outcome, &[]).await;
    }
}
